"""What is refused at once, because the work would take all the memory or never end."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence

import onnx

from rkpatch.errors import UsageError
from rkpatch.ir import protos
from rkpatch.ir.graph import Graph
from rkpatch.ir.tensors import MAX_TENSOR_BYTES

MAX_NODES = 200_000  # with those of subgraphs, and of functions for each call
MAX_CALL_DEPTH = 32
MAX_ITERATIONS = 100_000  # of a loop with no condition, times those of the loops around it


def check_nodes(model: onnx.ModelProto) -> None:
    def key(node: onnx.NodeProto) -> tuple[str, str, str]:
        return node.domain, node.op_type, node.overload

    bodies = {(f.domain, f.name, f.overload): list(map(key, protos.all_nodes(f.node))) for f in model.functions}
    calls = {name: [call for call in body if call in bodies] for name, body in bodies.items()}
    sizes: dict[tuple[str, str, str], int] = {}
    depths: dict[tuple[str, str, str], int] = {}
    try:
        for name in graphlib.TopologicalSorter(calls).static_order():
            sizes[name] = sum(sizes.get(call, 1) for call in bodies[name])
            depths[name] = 1 + max((depths[call] for call in calls[name]), default=0)
    except graphlib.CycleError as cycle:
        raise UsageError(f"The function {cycle.args[1][0][1]} calls itself. Export the model again.") from None
    if (depth := max(depths.values(), default=0)) > MAX_CALL_DEPTH:
        raise UsageError(f"Functions are nested {depth} deep; the limit is {MAX_CALL_DEPTH}. Export them inlined.")
    count = len(model.graph.node)
    if count <= MAX_NODES:
        count = sum(sizes.get(key(node), 1) for node in protos.all_nodes(model.graph.node))
    if count > MAX_NODES:
        raise UsageError(f"The model has {count:,} nodes; the limit is {MAX_NODES:,}. Export a part of it.")


def check_sizes(graph: Graph) -> None:
    """Check the tensors and loops whose sizes are known so far."""
    for value in graph.values():
        if value.is_static and value.known_dtype is not None and value.nbytes > MAX_TENSOR_BYTES:
            raise UsageError(
                f"The tensor {value!r} takes {value.nbytes / 2**30:,.0f} GiB; the limit is "
                f"{MAX_TENSOR_BYTES // 2**30} GiB. Give the model a smaller --input-shape."
            )
    for node in (node for node in graph.nodes if node.bodies):
        numbers = {v.name: v.values.item() for v in node.reads if v.is_constant and v.size == 1 and v.dtype.kind == "i"}
        if (count := _iterations([protos.from_node(node)], numbers)) > MAX_ITERATIONS:
            raise UsageError(
                f"{node} loops {count:,} times; the limit is {MAX_ITERATIONS:,}. Export one iteration as the model."
            )


def _iterations(nodes: Sequence[onnx.NodeProto], numbers: Mapping[str, int]) -> int:
    """The largest number of times that one of these nodes is sure to run."""
    most = 1
    for node in nodes:
        is_counted = node.op_type == "Loop" and not any(node.input[1:2])
        for body in protos.subgraphs(node):
            tensors = {t.name: t for t in body.initializer} | {n.output[0]: protos.constant_of(n) for n in body.node}
            scalars = {name: t for name, t in tensors.items() if t and not t.dims and t.data_type == t.INT64}
            inner = {**numbers, **{name: onnx.numpy_helper.to_array(t).item() for name, t in scalars.items()}}
            most = max(most, (numbers.get(node.input[0], 1) if is_counted else 1) * _iterations(body.node, inner))
    return most
