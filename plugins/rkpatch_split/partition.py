"""Choose the nodes for the NPU: the most work that has no host node in its midst."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import rkpatch
from rkpatch import Graph, Node, Value

# The inputs whose values, and not only whose shapes, decide an operator's output shape.
SHAPING_INPUTS = {
    **dict.fromkeys(("ConstantOfShape", "Range", "NonZero", "Unique", "Compress", "NonMaxSuppression"), slice(None)),
    **dict.fromkeys(("Expand", "Reshape", "Resize", "Slice", "Split", "Tile", "TopK"), slice(1, None)),
    **dict.fromkeys(("OneHot", "Pad"), slice(1, 2)),
}
MEASURES = ("Shape", "Size")

Shapes = Mapping[Value, tuple[int, ...]]


class Partition(NamedTuple):
    inputs: list[Value]  # of the NPU's part
    outputs: list[Value]
    frozen: list[Value]  # sizes that it reads, which are constants once its inputs' shapes are fixed
    share: float  # of the model's multiplications


def host_nodes(graph: Graph, blocked: Container[str]) -> set[Node]:
    """Those that the target refuses, and those whose output's shape depends on the data."""
    data = _data_values(graph)
    return {
        node
        for node in graph.nodes
        if not data.isdisjoint(node.inputs[SHAPING_INPUTS.get(node.op, slice(0))])
        or (node.origin in blocked and not data.isdisjoint(node.writes))
    }


def partition(graph: Graph, host: set[Node], shapes: Shapes) -> Partition | None:
    # Nodes with equally many host nodes on their longest way from the inputs can run together.
    level: dict[Node, int] = {}
    for node in graph.nodes:
        level[node] = max((level[value.producer] for value in node.reads if value.producer), default=0) + (node in host)
    work = {node: _multiplications(node, shapes) for node in graph.nodes if node not in host}
    by_level = Counter[int]()
    for node, amount in work.items():
        by_level[level[node]] += amount
    if not by_level:
        return None
    ((best, most),) = by_level.most_common(1)

    data = _data_values(graph)
    candidates = [node for node in work if level[node] == best and not data.isdisjoint(node.writes)]
    # It ends in floats that something else reads; what only leads to sizes or indices is the host's.
    inside = set(candidates)
    outputs = [
        value
        for node in candidates
        for value in node.writes
        if _is_float(value)
        and (value.is_output or any(r not in inside and r.op not in MEASURES for r in value.readers))
    ]
    outputs += [value for value in graph.outputs if value.producer in inside and value not in outputs]
    # Arithmetic on sizes goes along, to be folded; the size of a tensor that the part never sees is frozen.
    seen = {value for node in candidates for value in (*node.reads, *node.writes)}
    outer = {value for value in data if value.producer and value.producer not in inside}
    outer |= {node.output for node in graph.nodes if node.op in MEASURES and node.inputs[0] not in seen}
    read = dict.fromkeys(value for node in rkpatch.upstream(outputs, outer) for value in node.reads)
    ends = [value for value in (*graph.inputs, *(v for v in read if v in outer)) if value in read]
    inputs, frozen = ([value for value in ends if (value in data) == is_data] for is_data in (True, False))
    return Partition(inputs, outputs, frozen, most / max(sum(work.values()), 1)) if outputs else None


def excerpt(graph: Graph, known: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """A model of its own that computes `outputs`. Its inputs are those of `known` that it needs."""
    part = graph.copy()
    twins = {value.name: value for value in part.values()}
    starts = [twins[value.name] for value in known]
    part.set_outputs([twins[value.name] for value in outputs])
    for value in starts:
        if node := value.producer:  # its other outputs may still be needed
            node.outputs[node.outputs.index(value)] = rkpatch.Variable(part.names.fresh(f"{value.name}_unused"))
    part.sort()
    part.inputs = [value for value in starts if value.readers or value.is_output]
    return part


def _data_values(graph: Graph) -> set[Value]:
    """Those that depend on what the inputs hold, or on chance, and not only on their shapes."""
    data = set(graph.inputs)
    for node in graph.nodes:
        if node.op.startswith("Random") or (node.op not in MEASURES and not data.isdisjoint(node.reads)):
            data.update(node.writes)
    return data


def _multiplications(node: Node, shapes: Shapes) -> int:
    def sizes() -> Iterator[tuple[int, ...]]:
        return (
            value.shape if value.is_constant else shapes.get(value, ()) for value in (*node.inputs[:2], node.output)
        )

    if node.op not in ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU"):
        return math.prod(shapes.get(node.output, (0,)))
    x, w, y = sizes()
    if node.op in ("Conv", "ConvTranspose"):
        return math.prod(y if node.op == "Conv" else x) * math.prod(w[1:])
    return math.prod(y) * (x[-1] if x else 1)


def _is_float(value: Value) -> bool:
    return value.known_dtype is not None and value.dtype.kind == "f"
