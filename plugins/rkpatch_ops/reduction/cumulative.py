"""Running sums and products."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import along, kept_shape
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import narrow, reshape, transpose
from rkpatch_ops.helpers.numeric import FLOAT16_MAX, require_float

MAX_MATRIX = 512  # rows of a triangular matrix: half a megabyte in float16


@rule("CumSum")
def cumsum_as_matmul(op: Builder, node: Node) -> Value:
    """x @ a triangular matrix of ones"""
    x, (axis,) = node.inputs[0], along(node)
    require_float(x)
    require(x.shape[axis] <= MAX_MATRIX, f"the axis is longer than {MAX_MATRIX}")
    require_finite(node, x)
    ones = np.tri(x.shape[axis], k=-node.arg("exclusive"))
    order = [*range(axis), *range(axis + 1, x.rank), axis]
    rows = transpose(op, x, order) if x.rank > 1 else reshape(op, x, [1, x.size])
    sums = rows @ (ones if node.arg("reverse") else ones.T)
    return transpose(op, sums, np.argsort(order).tolist()) if x.rank > 1 else reshape(op, sums, x.shape)


@rule("CumSum", "CumProd")
def cumulate_by_doubling(op: Builder, node: Node) -> Value:
    """Combine each element with the one 1, 2, 4, ... places before it (Hillis and Steele's scan)."""
    x, (axis,), is_reversed = node.inputs[0], along(node), bool(node.arg("reverse"))
    combine, neutral = (op.Add, 0) if node.op == "CumSum" else (op.Mul, 1)
    if node.arg("exclusive"):
        start, size = op.Expand(op.constant(neutral, x.dtype), kept_shape(x, [axis])), x.shape[axis]
        if size == 1:
            return start
        parts = [narrow(op, x, axis, 1, size), start] if is_reversed else [start, narrow(op, x, axis, 0, size - 1)]
        x = op.Concat(*parts, axis=axis)
    return _scan(op, x, axis, combine, is_reversed)


@rule("LogCumSumExp")
def log_cumsum_exp(op: Builder, node: Node) -> Value:
    """A scan with log(exp(a) + exp(b)) = max(a, b) + softplus(-|a - b|), which holds over any range."""

    def log_add_exp(a: Value, b: Value) -> Value:
        larger = op.Max(a, b)
        return larger + op.Softplus(op.Min(a, b) - op.Clip(larger, -FLOAT16_MAX))  # -inf less -inf would be NaN

    return _scan(op, node.inputs[0], along(node)[0], log_add_exp)


def _scan(op: Builder, x: Value, axis: int, combine: Callable[..., Value], is_reversed: bool = False) -> Value:
    size, step = x.shape[axis], 1
    while step < size:
        combined = combine(narrow(op, x, axis, 0, size - step), narrow(op, x, axis, step, size))
        done = narrow(op, x, axis, size - step, size) if is_reversed else narrow(op, x, axis, 0, step)
        x = op.Concat(*([combined, done] if is_reversed else [done, combined]), axis=axis)
        step *= 2
    return x
