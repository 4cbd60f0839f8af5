"""Exponentials, logarithms and softmaxes."""

from __future__ import annotations

import math

from rkpatch import Builder, Node, Value, absorbs_nan, require, rule
from rkpatch_ops.helpers.axes import along, kept_shape, reduced_axes
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.numeric import is_float

# A reduction keeps its axes, or an exporter puts them back. JAX also gives its maximum a start, and expands both.
KEPT = ("{}", "(Reshape | Unsqueeze)({}, ...)", "Expand((Reshape | Unsqueeze)({}, ...), _)")
PEAKS = [kept.format(peak) for kept in KEPT for peak in ("ReduceMax(x, ...)", "Max(ReduceMax(x, ...), _)")]
LOGITS = [*(f"Sub(x, shift := {peak})" for peak in PEAKS), "x"]
TOTALS = [kept.format("(total := ReduceSum(e, ...))") for kept in KEPT]


@rule(*(f"Div(e := Exp({logits}), divisor := {total})" for logits in LOGITS for total in TOTALS))
def softmax_from_parts(
    op: Builder, node: Node, x: Value, e: Value, total: Value, divisor: Value, shift: Value | None = None
) -> Value:
    """exp(x - max(x)) / sum(exp(x - max(x))) is one Softmax, with or without the maximum."""
    axes = reduced_axes(total.node)
    require(bool(axes) and axes == list(range(axes[0], axes[-1] + 1)), "the sum is not over neighbouring axes")
    is_shared = all(_unexpanded(v).shape == kept_shape(x, axes) for v in (divisor, shift) if v)
    require(is_shared and node.output.shape == x.shape, "the sum or the maximum does not line up with its rows")
    require(shift or not absorbs_nan(node.output), "a guard may wait for the 0 / 0 of a row of low scores")
    rows = reshape(op, x, [*x.shape[: axes[0]], math.prod(x.shape[axis] for axis in axes), *x.shape[axes[-1] + 1 :]])
    return reshape(op, op.Softmax(rows, axis=axes[0]), x.shape)


def _unexpanded(x: Value) -> Value:
    return x.producer.inputs[0] if x.producer and x.producer.op == "Expand" else x


@rule("Softmax", "LogSoftmax")
def softmax_in_parts(op: Builder, node: Node) -> Value | None:
    """exp(x - max(x)) / sum(exp(x - max(x))), or its logarithm"""
    if op.needs_respelling(node):
        return None
    x, axes = node.inputs[0], along(node)
    # A longer softmax in parts is dozens of layers.
    require(math.prod(x.shape[axis] for axis in axes) <= LONG_AXIS, f"its rows are longer than {LONG_AXIS}")
    return written_out_softmax(op, node)


def written_out_softmax(op: Builder, node: Node) -> Value:
    x, axes = node.inputs[0], along(node)
    shifted = x - op.ReduceMax(x, axes)
    powers = op.Exp(shifted)
    total = op.ReduceSum(powers, axes)
    # The Clip changes nothing. It proves the range, which a chip without Log needs.
    return powers / total if node.op == "Softmax" else shifted - op.Log(op.Clip(total, 1, x.size // total.size))


@rule("Exp", needs_float=True)
def exp_as_sigmoids(op: Builder, node: Node) -> Value:
    """(sigmoid(x/4) / sigmoid(-x/4)) ^ 4

    A quarter of any x whose exponential float16 can hold is where a sigmoid's table is still accurate.
    """
    (x,) = node.inputs
    root = op.Sigmoid(x * 0.25) / op.Sigmoid(x * -0.25)
    square = root * root
    return square * square


@rule("Pow(base, x)")
def power_of_constant(op: Builder, node: Node, base: Value, x: Value) -> Value | None:
    """k^x = exp(x * log(k))"""
    if not base.is_constant or not is_float(base) or x.dtype != base.dtype:
        return None
    require(bool((base.values > 0).all()), "the base is not positive")
    return op.Exp(x * op.Log(base))


@rule("Expm1")
def expm1(op: Builder, node: Node) -> Value:
    """tanh(x / 2) * (exp(x) + 1), in which nothing cancels near 0"""
    (x,) = node.inputs
    return op.Tanh(x * 0.5) * (op.Exp(x) + 1)


@rule("Log1p")
def log1p(op: Builder, node: Node) -> Value:
    """log(1 + x), plus what rounding 1 + x took from a small x"""
    (x,) = node.inputs
    small = op.Clip(x, -0.5, 0.5)
    return op.Log(x + 1) + (small - (small + 1 - 1))
