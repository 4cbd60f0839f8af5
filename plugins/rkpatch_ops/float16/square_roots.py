"""Compute a sum of squares by its square root, which needs only half of the exponent's range.

As in BLAS's `nrm2`, each sum first divides its terms by the largest. So no scale is fitted to the samples, and an
epsilon or a floor keeps its place.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

import rkpatch
from rkpatch import Builder, Decline, Graph, Node, Pattern, Value, require
from rkpatch_ops.float16.emulation import FLOAT16_NORMAL
from rkpatch_ops.float16.survey import overflows
from rkpatch_ops.helpers.axes import reduced_axes
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.numeric import FLOAT16_TINY, scaled, uniform
from rkpatch_ops.nn import normalization

LARGEST_SUM = 2.0**12  # of scaled squares; it leaves room for the partial sums of a mean
NO_CEILING = 1e38

SQUARES = [Pattern(square.format("x")) for square in normalization.SQUARES]
VARIANCES = [
    Pattern(f"Sub(power := ReduceMean({first.format('x')}, ...), {second})")
    for first in normalization.SQUARES
    for second in ("Pow(mean := ReduceMean(x, ...), 2)", "Mul(mean := ReduceMean(x, ...), mean)")
]
# sqrt(f(x)) = f(sqrt(x)), in the first input, or in all of them.
COMMUTING = {
    **dict.fromkeys(rkpatch.RESHAPES | {"Expand", "Gather", "Identity", "Slice", "Tile", "Transpose"}, slice(1)),
    **dict.fromkeys(("GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "Relu"), slice(1)),
    **dict.fromkeys(("Concat", "Div", "Max", "Min", "Mul"), slice(None)),
}
REDUCTIONS = {"ReduceMean", "ReduceSum", "ReduceSumSquare"}
WINDOWS = {"AveragePool", "Conv", "GlobalAveragePool"}
HAVE_ROOTS = {*COMMUTING, *REDUCTIONS, *WINDOWS, "Add", "Clip", "MatMul", "Sum"}

Root = Callable[[Value], Value]


def use_square_roots(graph: Graph) -> bool:
    """Let each Sqrt, Log, Pow or Div that makes a large sum of squares small again read its root instead."""
    squares = {node.output for node in graph.nodes if _match(SQUARES, node) or node.kind == "ReduceSumSquare"}
    large = _with_results(graph, set(filter(overflows, _with_results(graph, squares))))

    @functools.cache
    def root(value: Value) -> Value:
        if value.is_constant:
            require(rkpatch.bounds(value).low >= 0, "a term is negative")
            return rkpatch.Constant(graph.names.fresh(f"{value.name}_root"), np.asarray(np.sqrt(value.values)))
        with Builder(graph, value.node).active() as op:
            return _root_of(op, value.node, root)

    has_changed = False
    for node in graph.nodes:
        if node.is_linked and not large.isdisjoint(node.inputs[node.op == "Div" :]):
            with contextlib.suppress(Decline, RecursionError), Builder(graph, node).active() as op:
                rkpatch.replace(node, _from_roots(op, node, root), op)
                has_changed = True
    graph.sort()
    return has_changed


def _with_results(graph: Graph, values: set[Value]) -> set[Value]:
    """These values, and those that operators with a rule for the root make of them."""
    nodes = (node for node in graph.nodes if node.kind in HAVE_ROOTS or _match(VARIANCES, node))
    return values | {node.output for node in rkpatch.downstream(nodes, values)}


def _match(patterns: Sequence[Pattern], node: Node) -> dict[str, Value]:
    return next((match.names for pattern in patterns if (match := pattern.at(node))), {})


def _from_roots(op: Builder, node: Node, root: Root) -> Value:
    a, b = node.inputs[0], node.inputs[-1]
    match node.kind:
        case "Sqrt":
            return root(a)
        case "Log":
            return op.Log(root(a)) * 2
        case "Reciprocal":
            return op.Pow(root(a), -2.0)
        case "Pow" if (power := uniform(b)) is not None and power < 1 and a.shape == node.output.shape:
            return root(a) if power == 0.5 else op.Pow(root(a), 2.0 * power)
        case "Div" if overflows(a):
            return _square(root(a) / root(b))
        case "Div":
            return a / root(b) / root(b)
    raise Decline(f"{node.op} does not make a value small")


def _root_of(op: Builder, node: Node, root: Root) -> Value:
    """The square root of the node's output."""
    if names := _match(SQUARES, node):
        return op.Abs(names["x"])
    if names := _match(VARIANCES, node):
        mean, power = names["mean"].node, names["power"].node
        require(mean.output.shape == power.output.shape and mean.arg("keepdims"), "its means are over other axes")
        x = names["x"]
        centred = next((n.output for n in x.readers if n.kind == "Sub" and list(n.inputs) == [x, mean.output]), None)
        return _root_of_sum(op, power, op.Abs(centred or x - mean.output))
    if node.kind not in HAVE_ROOTS or len(node.outputs) > 1:
        require(rkpatch.bounds(node.output).low >= 0 and len(node.outputs) == 1, "a term may be negative")
        return op.Sqrt(node.output)
    if node.op in COMMUTING:
        return op.like(node, *map(root, node.inputs[COMMUTING[node.op]]))
    if node.op in ("Add", "Sum"):
        return functools.reduce(functools.partial(_hypot, op), map(root, node.inputs))
    if node.op == "Clip":
        low, high = node.arg("min", 0), node.arg("max", NO_CEILING)
        require(high >= 0, "its result is negative")
        return op.Clip(root(node.inputs[0]), math.sqrt(max(low, 0)), math.sqrt(high) if high < NO_CEILING else None)
    terms = node.inputs[_terms_index(node)]
    return _root_of_sum(op, node, op.Abs(terms) if node.op == "ReduceSumSquare" else root(terms))


def _hypot(op: Builder, a: Value, b: Value) -> Value:
    """sqrt(a^2 + b^2), for a and b that are not negative."""
    a, b = (b, a) if a.is_constant else (a, b)
    if b.is_constant and rkpatch.bounds(b).low >= FLOAT16_TINY:
        scale = a + b
        first = a / scale
        second = first - 1  # for b / scale, since NPUs divide no constant
    else:
        scale = a + b + FLOAT16_NORMAL
        first, second = a / scale, b / scale
    return op.Sqrt(_square(first) + _square(second)) * scale


def _root_of_sum(op: Builder, node: Node, x: Value) -> Value:
    """sqrt(f(x^2)) = s * sqrt(f((x / s)^2)), for a sum f with weights that are not negative."""
    position = _terms_index(node)
    axes, gain = _summed_axes(node, position), _gain(node, position)
    require(bool(axes), "it adds nothing up")
    # The terms are made as large as their sum allows, so that the small ones stay above float16's least.
    largest = 2.0 ** math.floor(math.log2(LARGEST_SUM / max(gain, 1)) / 2)
    scale = scaled(op.ReduceMax(x, axes), 1 / largest) + FLOAT16_NORMAL
    small = x / scale if node.op == "ReduceSumSquare" else _square(x / scale)
    total = op.like(node, *node.inputs[:position], small)
    return op.Sqrt(total) * (scale if total.rank == scale.rank else reshape(op, scale, total.shape))


def _terms_index(node: Node) -> int:
    return int(node.op == "MatMul" and node.inputs[0].is_constant)


def _summed_axes(node: Node, position: int) -> Sequence[int]:
    x = node.inputs[position]
    if node.op in REDUCTIONS:
        return reduced_axes(node)
    if node.op == "MatMul":
        require(x.rank >= node.inputs[1 - position].rank == 2, "its weights are no matrix")
        return [x.rank - 1 - position]
    kernel = node.inputs[1].shape[2:] if node.op == "Conv" else node.arg("kernel_shape", x.shape[2:])
    moved = [axis for axis, size in enumerate(kernel, 2) if size > 1 or x.shape[axis] != node.output.shape[axis]]
    mixes_channels = node.op == "Conv" and node.inputs[1].shape[1::-1] != (1, x.shape[1])
    return [1, *moved] if mixes_channels else moved


def _gain(node: Node, position: int) -> float:
    """The largest sum of terms that are 1."""
    if node.op not in ("Conv", "MatMul"):
        return node.inputs[0].size / max(node.output.size, 1) if "Sum" in node.op else 1
    weights, bias = node.inputs[1 - position].values, node.input("B") if node.op == "Conv" else None
    require(bool((weights >= 0).all()) and (bias is None or uniform(bias) == 0), "it has a bias or negative weights")
    rows = weights.T if node.op == "MatMul" and not position else weights
    return float(rows.reshape(len(rows), -1).sum(1).max())


def _square(x: Value) -> Value:
    return x * x
