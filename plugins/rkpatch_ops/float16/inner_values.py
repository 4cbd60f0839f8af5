"""Values inside an operator that overflow although its inputs and its result fit.

Rockchip's compiler stores the squares of a ReduceL2, and the parts of a long sum, in float16. Inside a fused
normalization, a Softmax or a short sum, nothing overflows.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import rkpatch
from rkpatch import Builder, Graph, Node, Sample, Value
from rkpatch_ops.float16.fixed_scale import SCALED_PEAK, Scaled, at
from rkpatch_ops.float16.survey import peak
from rkpatch_ops.helpers.axes import reduced_axes
from rkpatch_ops.helpers.numeric import FLOAT16_MAX

LONGEST_WHOLE_SUM = 1024  # terms; a longer sum is cut into parts
LONGEST_WHOLE_MEAN = 64
MEAN_GROWTH = 8  # how much larger than its elements the parts of a mean over an area can be


def large_norms(graph: Graph) -> list[Node]:
    """The ReduceL2 nodes whose sum of squares overflows."""
    return [node for node in graph.nodes if node.kind == "ReduceL2" and peak(node.output) > math.sqrt(FLOAT16_MAX)]


def write_out_norms(graph: Graph) -> None:
    """Make their squares tensors of the graph, to be measured and rescaled like any other."""
    for node in large_norms(graph):
        op, x, axes = Builder(graph, node), node.inputs[0], reduced_axes(node)
        squares = op.Mul(x, x)
        total = op.ReduceSum(squares, axes, keepdims=node.arg("keepdims")) if axes else squares
        rkpatch.replace(node, op.Sqrt(total), op)
    graph.sort()


def large_sums(graph: Graph, samples: Iterable[Sample]) -> dict[Node, float]:
    """The nodes in which a part of a sum may overflow, and how large it may be."""
    fitting = [node for node in graph.nodes if _is_static(node) and peak(node.output) <= FLOAT16_MAX]
    means = {node: MEAN_GROWTH * peak(node.inputs[0]) for node in fitting if _is_long_mean(node)}
    suspects = [
        node
        for node in fitting
        if (terms := _terms(node)) > LONGEST_WHOLE_SUM and terms * math.prod(map(peak, _factors(node))) > FLOAT16_MAX
    ]
    sizes = means | _sums_of_magnitudes(graph, suspects, samples)
    return {node: size for node, size in sizes.items() if FLOAT16_MAX < size < math.inf}


def shrink_sum(graph: Graph, node: Node, size: float) -> None:
    """Add up smaller terms, and scale the result back."""
    op, exponent = Builder(graph, node), math.ceil(math.log2(size / SCALED_PEAK))
    inputs = [at(op, Scaled(x), exponent) if index in (0, 2) else x for index, x in enumerate(node.inputs)]
    small = op.like(node, *inputs)
    # The compiler would fold a plain factor back into the weights.
    rkpatch.replace(node, at(op, Scaled(op.Add(small, small), exponent - 1), 0), op)


def _is_static(node: Node) -> bool:
    return bool(node.inputs) and all(value.is_static for value in (*node.reads, *node.writes))


def _is_long_mean(node: Node) -> bool:
    """Whether it averages over a whole area, and a large one."""
    if node.kind not in ("AveragePool", "GlobalAveragePool", "ReduceMean"):
        return False
    x, y = node.inputs[0], node.output
    is_area = node.op != "ReduceMean" or len(reduced_axes(node)) > 1
    return is_area and y.size == math.prod(x.shape[:2]) and x.size > LONGEST_WHOLE_MEAN * y.size


def _terms(node: Node) -> int:
    """How many numbers it adds up for one element of its result."""
    match node.kind:
        case "MatMul":
            return node.inputs[0].shape[-1]
        case "Gemm":
            return node.inputs[0].shape[1 - node.arg("transA")]
        case "Conv":
            return math.prod(node.inputs[1].shape[1:])
        case "ReduceSum":
            return node.inputs[0].size // max(node.output.size, 1)
    return 0


def _factors(node: Node) -> list[Value]:
    return node.inputs[: 1 if node.op == "ReduceSum" else 2]


def _sums_of_magnitudes(graph: Graph, nodes: list[Node], samples: Iterable[Sample]) -> dict[Node, float]:
    """The largest result of each node if no terms cancel. No part of its sum is larger, in whichever order."""
    if not nodes:
        return {}
    gauges = {}
    for node in nodes:
        op = Builder(graph, node)
        gauges[op.like(node, *map(op.Abs, _factors(node)))] = node
    sizes = dict.fromkeys(nodes, 0.0)
    try:
        for sample in samples:
            for gauge, array in rkpatch.stream(list(gauges), {value: sample[value.name] for value in graph.inputs}):
                sizes[gauges[gauge]] = max(sizes[gauges[gauge]], float(array.max(initial=0)))
    finally:
        graph.sort()  # takes the gauges out again
    return sizes
