"""Reductions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import four_dimensions, kept_shape, neighbour_groups, rectangle, reduced_axes
from rkpatch_ops.helpers.infinities import keeping_infinity, saturated
from rkpatch_ops.helpers.layout import narrow, reshape, transpose
from rkpatch_ops.helpers.npu_sizes import POOL_SIDE
from rkpatch_ops.helpers.numeric import cast, is_float, require_float, require_signed

# These reductions can be done in stages.
PLAIN = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
SIDE = 4096  # the longest axis that every NPU supports


def _reduce(op: Builder, node: Node, kind: str, x: Value) -> Value:
    """Another reduction, over the node's axes."""
    axes = reduced_axes(node)
    return op.call(kind, x, axes, keepdims=node.arg("keepdims")) if axes else x


@rule(*PLAIN)
def reduce_nothing(op: Builder, node: Node) -> Value | None:
    """Over no axes, or axes of size 1, only the shape changes."""
    x, axes = node.inputs[0], reduced_axes(node)
    if not axes:
        return x
    return reshape(op, x, node.output.shape) if x.shape == kept_shape(x, axes) else None


@rule("ReduceL1")
def reduce_l1(op: Builder, node: Node) -> Value:
    """sum(|x|)"""
    return _reduce(op, node, "ReduceSum", op.Abs(node.inputs[0]))


@rule("ReduceSumSquare")
def reduce_sum_square(op: Builder, node: Node) -> Value:
    """sum(x * x)"""
    x = node.inputs[0]
    return _reduce(op, node, "ReduceSum", x * x)


@rule("ReduceL2")
def reduce_l2(op: Builder, node: Node) -> Value:
    """sqrt(sum(x * x))"""
    require_float(node.inputs[0])
    return op.Sqrt(reduce_sum_square(op, node))


@rule("ReduceLogSum")
def reduce_log_sum(op: Builder, node: Node) -> Value:
    """log(sum(x))"""
    require_float(node.inputs[0])
    return op.Log(_reduce(op, node, "ReduceSum", node.inputs[0]))


@rule("ReduceLogSumExp")
def reduce_log_sum_exp(op: Builder, node: Node) -> Value:
    """max(x) + log(sum(exp(x - max(x))))"""
    x, axes = node.inputs[0], reduced_axes(node)
    require_float(x)
    if not axes:
        return x
    peak = saturated(op, op.ReduceMax(x, axes))  # infinity less infinity would be NaN
    return reshape(op, op.Log(op.ReduceSum(op.Exp(x - peak), axes)) + peak, node.output.shape)


@rule("ReduceMax", "ReduceMin")
def reduce_flags(op: Builder, node: Node) -> Value | None:
    """The maximum or minimum of booleans, computed on floats."""
    x = node.inputs[0]
    return cast(op, _reduce(op, node, node.op, cast(op, x, np.float32)), bool) if x.dtype == bool else None


@rule("ReduceMin")
def reduce_min_as_max(op: Builder, node: Node) -> Value:
    """-max(-x)"""
    require_signed(node.inputs[0])
    return -_reduce(op, node, "ReduceMax", -node.inputs[0])


@rule("ReduceMax")
def reduce_max_as_pools(op: Builder, node: Node) -> Value:
    """MaxPools with small windows, one after another, on a view that has the axes as its height or width."""
    x, axes = node.inputs[0], reduced_axes(node)
    require_float(x)
    require(x.size > 0, "its input is empty")
    return keeping_infinity(lambda x: _pools(op, node, x, axes), x)


def _pools(op: Builder, node: Node, x: Value, axes: Sequence[int]) -> Value:
    if x.rank == 4 and set(axes) <= {2, 3} and max(x.shape) <= SIDE:
        return reshape(op, _pool(op, x, axes), node.output.shape)
    for run in neighbour_groups(axes):
        x = reshape(op, _pool_run(op, x, run), node.output.shape if axes[-1] in run else kept_shape(x, run))
    return x


def _pool_run(op: Builder, x: Value, run: Sequence[int]) -> Value:
    """The maxima over neighbouring axes, in their order but in any shape."""
    (batch, channels, height, width), axis = four_dimensions(x, run)
    axes = [axis]
    if axis == 2 and channels == 1:  # with one channel, most of an NPU would be idle
        require(width <= SIDE, f"it would transpose planes of more than {SIDE} elements")
        sides = x.shape[2:] if x.rank == 4 and run == [1] else rectangle(width)
        view = transpose(op, reshape(op, x, [batch, height, *sides]), [0, 2, 1, 3])
    elif axis == 3 and width > SIDE:
        view, axes = reshape(op, x, [batch, channels * height, *rectangle(width)]), [2, 3]
    elif axis == 3 and max(channels, height) > SIDE:
        view = reshape(op, x, [batch, *rectangle(channels * height), width])
    else:
        view = reshape(op, x, [batch, channels, height, width])
    require(max(view.shape[1:]) <= SIDE, f"an axis would be longer than {SIDE}")
    return _pool(op, view, axes)


def _pool(op: Builder, x: Value, axes: Sequence[int]) -> Value:
    while any(x.shape[axis] > 1 for axis in axes):
        window = [_window(x.shape[axis]) if axis in axes else 1 for axis in (2, 3)]
        ends = [-size % step for size, step in zip(x.shape[2:], window)]
        x = op.MaxPool(x, kernel_shape=window, strides=window, pads=[0, 0, *ends])
    return x


def _window(size: int) -> int:
    """A large window that needs little padding."""
    return size if size <= POOL_SIDE else min(range(POOL_SIDE, 3, -1), key=lambda window: -size % window)


@rule("ReduceProd", "ReduceMax")
def reduce_by_halving(op: Builder, node: Node) -> Value:
    """Combine one half of an axis with the other, until one element is left."""
    x, combine = node.inputs[0], op.Mul if node.op == "ReduceProd" else op.Max
    require(x.size > 0 and x.dtype != bool, "its input is empty or boolean")
    axes = reduced_axes(node)
    if x.rank == 3 and 2 not in axes:  # a detector's anchors are too many for one row
        x = reshape(op, x, [*x.shape[:2], *rectangle(x.shape[2])])
    for axis in axes:
        odd_ones = []
        while (size := x.shape[axis]) > 1:
            odd_ones += [narrow(op, x, axis, size - 1, size)] if size % 2 else []
            x = combine(narrow(op, x, axis, 0, size // 2), narrow(op, x, axis, size // 2, size // 2 * 2))
        for odd_one in odd_ones:
            x = combine(x, odd_one)
    return reshape(op, x, node.output.shape)


@rule(*PLAIN)
def reduce_in_four_dimensions(op: Builder, node: Node) -> Value | None:
    """The same reduction, for each run of neighbouring axes along one axis of a view with four dimensions."""
    x, axes = node.inputs[0], reduced_axes(node)
    if not axes or (x.rank == 4 and axes in ([2], [3]) and node.arg("keepdims")):
        return None
    require(x.size > 0, "its input is empty")
    require(is_float(x) or node.op != "ReduceMean", "a mean of integers would be rounded twice")
    for run in neighbour_groups(axes):
        shape, axis = four_dimensions(x, run)
        reduced = op.call(node.op, reshape(op, x, shape), [axis])
        x = reshape(op, reduced, node.output.shape if axes[-1] in run else kept_shape(x, run))
    return x
