"""What each operator is, tile by tile."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from rkpatch import ELEMENTWISE, RESHAPES, Builder, Decline, Node, Value, require
from rkpatch_ops.elementwise.exponentials import written_out_softmax
from rkpatch_ops.helpers.axes import SOFTMAXES, along, around, reduced_axes
from rkpatch_ops.helpers.indexing import sliced
from rkpatch_ops.helpers.layout import join, reshape, resized
from rkpatch_ops.helpers.parts import LONGEST_PART, stretches
from rkpatch_ops.helpers.sliding_window import spans
from rkpatch_ops.linalg.matmul import gemm_as_matmul
from rkpatch_ops.nn.normalization import (
    instance_normalization,
    layer_normalization,
    lp_normalization,
    rms_normalization,
)
from rkpatch_ops.reduction.reduce import reduce_l1, reduce_l2, reduce_sum_square
from rkpatch_ops.tensor.padding import padded_like
from rkpatch_ops.tiling.tiles import cut, edges, long_axis, tiles

Results = Value | list[Value]
ALONG_AN_AXIS = (*SOFTMAXES, "LayerNormalization", "RMSNormalization", "LpNormalization", "CumSum", "ArgMax", "ArgMin")


def tiled(op: Builder, node: Node) -> Results:
    """The node's results from its operands' tiles, or in simpler operators that can be tiled in turn."""
    if node.kind in ELEMENTWISE:
        return _broadcast(op, node)
    if node.kind in RESHAPES:
        return _reshaped(op, node)
    if node.kind in ("MatMul", "Gemm"):
        return _product(op, node) if node.op == "MatMul" else gemm_as_matmul(op, node)
    if (axis := long_axis(node.inputs[0])) is None or node.inputs[0].is_constant:
        raise Decline
    if axis not in _mixed_axes(node):
        return _each(op, node, dict.fromkeys(range(len(node.inputs) if node.op == "Concat" else 1), axis))
    require(node.op in ALONG_THE_TILES, "it mixes its tiles")
    return ALONG_THE_TILES[node.op](op, node)


def _mixed_axes(node: Node) -> list[int]:
    """The axes of the first input along which an operator moves or combines elements."""
    x, y = node.inputs[0], node.outputs[0]
    match node.kind:
        case "Transpose":
            return []
        case "BatchNormalization":
            return [1]
        case "Concat" | "Split" | "Gather":
            return [node.arg("axis") % x.rank]
        case "Slice":
            return [axis for axis, kept in sliced(node).items() if kept != range(x.shape[axis])]
        case "Pad" if not node.input("axes"):
            return [index % x.rank for index, amount in enumerate(node.arg("pads")) if amount]
        case "Tile":
            return [axis for axis in range(x.rank) if x.shape[axis] != y.shape[axis]]
        case "Resize" if node.arg("scales") and not node.arg("roi") and not node.arg("axes"):
            return [axis for axis, scale in enumerate(node.arg("scales")) if scale != 1]
        case "Conv" if len(tiles(x, x.rank - 1)) > 1:  # a whole line it takes at any length
            return [1, *(axis for axis, span in enumerate(spans(node), 2) if not span.is_identity)]
        case kind if kind in ALONG_AN_AXIS:
            return along(node)
        case kind if kind.startswith("Reduce"):
            return reduced_axes(node)
    return list(range(x.rank))


def _each(op: Builder, node: Node, axes: dict[int, int]) -> list[Value]:
    """The node for each tile. `axes` has the axis of each input that is cut, by the input's place."""
    at = edges(*((node.inputs[index], axis) for index, axis in axes.items()))
    require(all(y and y.shape.count(at[-1]) == 1 for y in node.outputs), "an output lacks the long axis")
    operands = [
        cut(op, x, axes[index], at) if index in axes else itertools.repeat(x) for index, x in enumerate(node.inputs)
    ]
    results = [op.like_all(node, *each) for each in zip(*operands)]
    return [join(op, parts, y.shape.index(at[-1])) for y, parts in zip(node.outputs, zip(*results))]


def _broadcast(op: Builder, node: Node) -> list[Value]:
    y = node.outputs[0]
    if (axis := long_axis(y)) is None or node.opset < 7:
        raise Decline
    places = ((index, axis - y.rank + x.rank) for index, x in enumerate(node.inputs) if x)
    axes = {index: own for index, own in places if own >= 0 and node.inputs[index].shape[own] > 1}
    is_activation = all(node.inputs[index].shape == y.shape and not node.inputs[index].is_constant for index in axes)
    is_activation &= all(x.size == 1 for index, x in enumerate(node.inputs) if x and index not in axes)
    require(not is_activation or any(len(tiles(node.inputs[i], own)) > 1 for i, own in axes.items()), "it fuses")
    return _each(op, node, axes)


def _product(op: Builder, node: Node) -> Results:
    a, b = node.inputs
    require(min(a.rank, b.rank) > 1, "an operand is a vector")
    match long_axis(a), long_axis(b):
        case int(axis), None if axis == a.rank - 2 or b.rank == 2:
            return _each(op, node, {0: axis})
        case None, int(axis) if axis == b.rank - 1:
            return _each(op, node, {1: axis})
        case int(last), int(inner) if (last, inner) == (a.rank - 1, b.rank - 2):
            at = edges((a, last), (b, inner))
            return functools.reduce(op.Add, map(op.MatMul, cut(op, a, last, at), cut(op, b, inner, at)))
    raise Decline


def _reshaped(op: Builder, node: Node) -> Value:
    """Cut both shapes along axes that have the same elements before them."""
    x, y = node.inputs[0], node.output
    for source, goal in itertools.product(range(x.rank), range(y.rank)):
        (outer, length, inner), (new_outer, new_length, new_inner) = around(x, source), around(y, goal)
        is_long = long_axis(x) in (source, None) and long_axis(y) in (goal, None)
        if is_long and outer == new_outer and min(length, new_length) > 1:
            break
    else:
        raise Decline("it mixes the long axis with those before it")
    unit = math.lcm(inner, new_inner) // inner
    at = edges((x, source))
    longest = min(LONGEST_PART, LONGEST_PART * new_inner // inner)
    if any(stop % unit or stop - start > longest for start, stop in itertools.pairwise(at)):
        at = [0, *(stop * unit for _, stop in stretches(length // unit, longest // unit))]
    parts = cut(op, x, source, at)
    return join(op, [reshape(op, part, resized(y, goal, part.size // outer // new_inner)) for part in parts], goal)


def _ranges(op: Builder, node: Node) -> list[Value]:
    """A Split or a Slice only groups the tiles in another way."""
    x, (axis, *others) = node.inputs[0], _mixed_axes(node)
    require(not others and len(tiles(x, axis)) > 1, "it is the cut that makes the tiles")
    if node.op == "Split":
        return cut(op, x, axis, [0, *itertools.accumulate(y.shape[axis] for y in node.outputs)])
    require((kept := sliced(node)[axis]).step == 1, "it has a step")
    return cut(op, x, axis, [kept.start, kept.stop])


def _padded(op: Builder, node: Node) -> Value:
    """The first tile takes the pad before the axis, and the last tile the one after it."""
    x, pads = node.inputs[0], node.arg("pads")
    axis = x.shape.index(max(x.shape))
    parts = cut(op, x, axis, edges((x, axis)))
    fits = all(0 <= pads[axis + side] < part.shape[axis] for side, part in ((0, parts[0]), (x.rank, parts[-1])))
    require(fits and node.arg("mode") != "wrap" and not node.input("axes"), "its pads come from other tiles")
    results = []
    for part in parts:
        own = list(pads)
        own[axis] *= part is parts[0]
        own[axis + x.rank] *= part is parts[-1]
        results.append(padded_like(op, node, part, np.reshape(own, (2, -1)).T))
    return join(op, results, axis)


def _reduced(op: Builder, node: Node) -> Value:
    """The reduction of the tiles' reductions."""
    x, kind = node.inputs[0], node.op.replace("GlobalMaxPool", "ReduceMax")
    axis = x.shape.index(max(x.shape))
    require(x.dtype.kind == "f" and (kind == node.op or axis > 1), "it is no reduction of floats")
    require(axis < x.rank - 1 or kind in ("ReduceMax", "ReduceMin"), "a pool adds up a line of any length")
    parts = cut(op, x, axis, edges((x, axis)))
    results = [op.like(node, part) for part in parts]
    if kind == "ReduceMean":
        results = [mean * (part.size / x.size) for mean, part in zip(results, parts)]
    return functools.reduce({"ReduceMax": op.Max, "ReduceMin": op.Min}.get(kind, op.Add), results)


ALONG_THE_TILES: dict[str, Callable[[Builder, Node], Results]] = {
    **dict.fromkeys(("Split", "Slice"), _ranges),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "GlobalMaxPool"), _reduced),
    **dict.fromkeys(("Softmax", "LogSoftmax"), written_out_softmax),
    "Pad": _padded,
    "ReduceL1": reduce_l1,
    "ReduceL2": reduce_l2,
    "ReduceSumSquare": reduce_sum_square,
    "LayerNormalization": layer_normalization,
    "RMSNormalization": rms_normalization,
    "InstanceNormalization": instance_normalization,
    "LpNormalization": lp_normalization,
}
