"""Operators that work along a whole axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import rkpatch
from rkpatch import Builder, Node, Value, require
from rkpatch_sequence.padding.padder import HIDDEN, Axes, Padded, Padder, PaddingRule

FAR = 6e4  # beyond any value that float16 holds
NEUTRAL = {"ReduceL1": 0, "ReduceL2": 0, "ReduceLogSum": 0, "ReduceProd": 1, "ReduceSum": 0, "ReduceSumSquare": 0}


def _along(p: Padder, x: Padded, axes: Sequence[int]) -> list[int]:
    """Those of the axes that are open."""
    found = [axis for axis in (axis % x.value.rank for axis in axes) if axis in x.axes]
    p.is_local &= not found
    return found


def extreme(x: Value, sign: int) -> float:
    """The least value that x can have, or with a sign of 1 the largest. A tight one suits quantization."""
    if x.dtype.kind != "f":
        return sign > 0 if x.dtype == bool else (np.iinfo(x.dtype).max if sign > 0 else np.iinfo(x.dtype).min)
    held = rkpatch.bounds(x)
    return min(held.high, FAR) if sign > 0 else max(held.low, -FAR)


def softmax(p: Padder, op: Builder, node: Node) -> Padded:
    x = p[node.inputs[0]]
    first = node.arg("axis") % x.value.rank
    axes = _along(p, x, range(first, x.value.rank) if node.opset < 13 else [first])
    (result,) = p.same(node, p.filled(op, x, axes, HIDDEN))
    return Padded(result, x.axes, zeroed=frozenset(axes if node.op == "Softmax" else ()))


def _without(axes: Axes, reduced: Sequence[int], keeps_dims: bool) -> Axes:
    kept = {axis: layout for axis, layout in axes.items() if axis not in reduced}
    return kept if keeps_dims else {a - sum(other < a for other in reduced): layout for a, layout in kept.items()}


def _share(p: Padder, op: Builder, x: Padded, axes: Sequence[int]) -> Value:
    """What turns a mean over padded axes, with zeros in the padding, into the original's."""
    shares = [x.value.shape[axis] / op.Cast(p.books.size(x.axes[axis]), to=x.value.dtype) for axis in axes]
    return op.Reshape(math.prod(shares[1:], start=shares[0]), [])


def reduction(p: Padder, op: Builder, node: Node) -> Padded:
    x = p[node.inputs[0]]
    rank, is_pool = x.value.rank, node.op.startswith("Global")
    given = range(2, rank) if is_pool else [node.arg("axis")] if "Arg" in node.op else p.argument(node, "axes")
    reduced = [axis % rank for axis in given or (() if node.arg("noop_with_empty_axes") else range(rank))]
    axes = _along(p, x, reduced)
    if node.op.endswith(("Max", "Min", "MaxPool")):
        x = p.without_gaps(op, x, axes) if "Arg" in node.op else x
        require(not (axes and node.arg("select_last_index")), "it may choose an element of the padding")
        fill = extreme(x.value, 1 if node.op.endswith("Min") else -1)
    else:
        fill = HIDDEN if node.op == "ReduceLogSumExp" else NEUTRAL.get(node.op, 0)
    (result,) = p.same(node, p.filled(op, x, axes, fill))
    if axes and node.op in ("GlobalAveragePool", "ReduceMean"):
        require(result.dtype.kind == "f", "it is a mean of integers")
        result = result * _share(p, op, x, axes)
    return Padded(result, _without(x.axes, reduced, is_pool or node.arg("keepdims")))


def cumsum(p: Padder, op: Builder, node: Node) -> Padded:
    x = p[node.inputs[0]]
    axes = _along(p, x, np.ravel(p.argument(node, "axis")).tolist())
    meets_padding = [axis for axis in axes if node.arg("reverse") or len(x.axes[axis]) > 1]
    return Padded(p.same(node, p.filled(op, x, meets_padding))[0], x.axes)


def normalization(p: Padder, op: Builder, node: Node) -> Padded:
    x = p[node.inputs[0]]
    rank, is_instance = x.value.rank, node.op == "InstanceNormalization"
    over = list(range(2 if is_instance else node.arg("axis") % rank, rank))
    require(not any(value.is_used for value in node.outputs[1:]), "its statistics are used")
    if not (axes := _along(p, x, over)):
        return Padded(p.same(node)[0], x.axes)
    share = _share(p, op, x, axes)
    centred = p.filled(op, x, axes)
    if node.op != "RMSNormalization":
        centred = p.filled(op, Padded(centred - op.ReduceMean(centred, axes=over) * share, x.axes), axes)
    result = centred / op.Sqrt(op.ReduceMean(centred * centred, axes=over) * share + node.arg("epsilon"))
    for combine, value in zip((op.Mul, op.Add), filter(None, node.inputs[1:])):
        parameter = p[value].value
        result = combine(result, op.Reshape(parameter, [-1] + [1] * (rank - 2)) if is_instance else parameter)
    return Padded(result, x.axes)


def top_k(p: Padder, op: Builder, node: Node) -> list[Padded]:
    x = p[node.inputs[0]]
    require(node.arg("axis") % x.value.rank not in x.axes, "it ranks along an open axis")
    return [Padded(value, x.axes) for value in p.same(node)]


def lp_normalization(p: Padder, op: Builder, node: Node) -> Padded:
    x = p[node.inputs[0]]
    return Padded(p.same(node, p.filled(op, x, _along(p, x, [node.arg("axis")])))[0], x.axes)


def recurrence(p: Padder, op: Builder, node: Node) -> list[Padded]:
    """Going forward, the padding comes too late to matter, except for the last state."""
    require(not node.arg("layout"), "it has its batch first")
    x, p.is_local = p.without_gaps(op, p[node.inputs[0]], [0]), False
    require(x.axes.keys() == {0}, "its batch is an open axis")
    inputs = [x.value, *(p[value].value for value in node.inputs[1:])]
    needs_length = node.arg("direction") != "forward" or any(value.is_used for value in node.outputs[1:])
    if needs_length and not node.input("sequence_lens"):
        lengths = op.Expand(op.Cast(p.books.size(x.axes[0]), to=np.int32), [x.value.shape[1]])
        inputs = [*inputs, rkpatch.Variable(), rkpatch.Variable()][: max(len(inputs), 5)]
        inputs[4] = lengths
    return [Padded(value, x.axes if value.name == node.outputs[0].name else {}) for value in p.same(node, *inputs)]


RULES: dict[str, PaddingRule] = {
    **dict.fromkeys(("LogSoftmax", "Softmax"), softmax),
    **dict.fromkeys((*NEUTRAL, "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin"), reduction),
    **dict.fromkeys(("ArgMax", "ArgMin", "GlobalAveragePool", "GlobalMaxPool"), reduction),
    **dict.fromkeys(("InstanceNormalization", "LayerNormalization", "RMSNormalization"), normalization),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), recurrence),
    "CumSum": cumsum,
    "LpNormalization": lp_normalization,
    "TopK": top_k,
}
