"""Normalizations. Each is decomposed in the order that compilers recognize and fuse into one layer again."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import along, rectangle, reduced_axes
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.numeric import FLOAT16_TINY, cast, uniform
from rkpatch_ops.helpers.sigmoid_sums import ROUGH, inverse_power

LARGEST_ROW = 1e8  # the mean size of its elements, for a normalization without a root
MAX_BAND = 1024  # channels that LRN may mix with a square matrix

SPREAD = "Sqrt(Add(power := ReduceMean({}, ...), epsilon))"
SQUARES = ("Pow({0}, 2)", "Mul({0}, {0})")
DECOMPOSED = [
    quotient.format(value, SPREAD.format(square.format(name)))
    for value, name in (("d := Sub(x, mean := ReduceMean(x, ...))", "d"), ("x", "x"))
    for square in SQUARES
    for quotient in ("Div({}, {})", "Mul({}, Div(1, {}))")
]
ROOTED = [
    quotient.format(f"Add(power := ReduceMean({square.format('x')}, ...), epsilon)")
    for square in SQUARES
    for quotient in (
        "Div(x, Sqrt({}))",
        "Mul(x, Div(1, Sqrt({})))",
        "Mul(x, Reciprocal(Sqrt({})))",
        "Mul(x, Pow({}, -0.5))",
    )
]


@rule("LayerNormalization", "LpNormalization")
def rows_as_batch(op: Builder, node: Node) -> Value | None:
    """The same normalization of the last axis, with each row as a sample of its own."""
    x, *weights = filter(None, node.inputs)
    if x.rank < 3 or along(node) != [x.rank - 1] or len(node.outputs) > 1 or op.needs_respelling(node):
        return None
    require(all(weight.rank == 1 for weight in weights), "its weights differ from row to row")
    return reshape(op, op.like(node, _rows(op, x), axis=-1), x.shape)


@rule(*DECOMPOSED)
def written_out_rows_as_batch(
    op: Builder, node: Node, x: Value, power: Value, epsilon: Value, mean: Value | None = None, d: Value | None = None
) -> Value | None:
    """A decomposed layer or RMS normalization, with each row as a sample of its own."""
    means = [value.node for value in (mean, power) if value]
    is_by_row = all(reduced_axes(item) == [x.rank - 1] and item.arg("keepdims") for item in means)
    if x.rank < 3 or not is_by_row or (number := uniform(epsilon)) is None or node.output.shape != x.shape:
        return None
    rows = _rows(op, x)
    centred = rows - op.ReduceMean(rows, [-1]) if d else rows
    return reshape(op, centred / _root_mean_square(op, centred, [-1], number), x.shape)


@rule(*ROOTED, tolerance=5e-4, last_resort=True)
def normalization_without_root(op: Builder, node: Node, x: Value, power: Value, epsilon: Value) -> Value | None:
    """u / sqrt(mean(u^2) + epsilon r^2) for u = r x, with sums of Sigmoids for the root and for r = 1 / mean(|x|).

    Any r gives the same result, so it may be rough. It brings all rows to one size, whose squares integers can hold.
    """
    axes, number = reduced_axes(power.node), uniform(epsilon)
    if not power.node.arg("keepdims") or not number or number < 0 or node.output.shape != x.shape:
        return None
    floor, count = math.sqrt(number), x.size // power.size
    rough = inverse_power(op, op.ReduceMean(op.Abs(x), axes) + floor, 1, floor, LARGEST_ROW, ROUGH)
    even, rest = x * rough, rough * floor
    # A row's mean square is at least that of its mean size, and at most `count` times that.
    return even * inverse_power(op, op.ReduceMean(even * even, axes) + rest * rest, 0.5, 1 / 5, 2 * count)


@rule("LayerNormalization")
def layer_normalization(op: Builder, node: Node) -> list[Value]:
    """(x - mean(x)) / sqrt(variance(x) + epsilon) * scale + bias"""
    x, scale, *bias = filter(None, node.inputs)
    wide, axes = _widened(op, x), _from_end(x, along(node))
    mean = op.ReduceMean(wide, axes)
    centred = wide - mean
    spread = _root_mean_square(op, centred, axes, node.arg("epsilon"))
    y = functools.reduce(op.Add, bias, cast(op, centred / spread, x.dtype) * scale)
    statistics = zip((mean, op.Reciprocal(spread)), node.outputs[1:])
    return [y, *(cast(op, new, old.dtype) if old else new for new, old in statistics)]


@rule("RMSNormalization")
def rms_normalization(op: Builder, node: Node) -> Value:
    """x / sqrt(mean(x^2) + epsilon) * scale"""
    x, scale = node.inputs
    wide = _widened(op, x)
    normal = wide / _root_mean_square(op, wide, _from_end(x, along(node)), node.arg("epsilon"))
    return cast(op, normal, scale.dtype) * scale


@rule("InstanceNormalization")
def instances_as_batch(op: Builder, node: Node) -> Value | None:
    """The same normalization with each channel as a sample of its own, and then the scale and the bias."""
    x, scale, bias = node.inputs
    batch, channels, *space = x.shape
    if batch == 1 or channels == 1:
        return None
    samples = reshape(op, x, [batch * channels, 1, *rectangle(math.prod(space))])
    normal = reshape(op, op.like(node, samples, [1.0], [0.0]), x.shape)
    return normal * _by_channel(op, scale, x) + _by_channel(op, bias, x)


@rule("InstanceNormalization")
def instance_normalization(op: Builder, node: Node) -> Value:
    """(x - mean(x)) / sqrt(variance(x) + epsilon) * scale + bias, over each channel of each sample"""
    x, scale, bias = node.inputs
    wide, axes = _widened(op, x), _from_end(x, range(2, x.rank))
    centred = wide - op.ReduceMean(wide, axes)
    normal = cast(op, centred / _root_mean_square(op, centred, axes, node.arg("epsilon")), x.dtype)
    return normal * _by_channel(op, scale, x) + _by_channel(op, bias, x)


@rule("GroupNormalization")
def group_normalization(op: Builder, node: Node) -> Value:
    """An InstanceNormalization with a channel for each group. Opset 18 scales each group, and 21 each channel."""
    x, scale, bias = node.inputs
    (batch, channels, *space), groups = x.shape, node.arg("num_groups")
    plane = channels // groups * math.prod(space[:-1]), math.prod(space[-1:])
    grouped = reshape(op, x, [batch, groups, *(rectangle(math.prod(plane)) if plane[1] > LONG_AXIS else plane)])
    if scale.size == groups:
        return reshape(op, op.InstanceNormalization(grouped, scale, bias, epsilon=node.arg("epsilon")), x.shape)
    normal = op.InstanceNormalization(grouped, np.ones(groups), np.zeros(groups), epsilon=node.arg("epsilon"))
    return reshape(op, normal, x.shape) * _by_channel(op, scale, x) + _by_channel(op, bias, x)


@rule("BatchNormalization")
def batch_normalization(op: Builder, node: Node) -> Value:
    """x * gain + (bias - mean * gain), where gain = scale / sqrt(variance + epsilon)"""
    require(not node.arg("training_mode") and len(node.writes) == 1, "it is in training mode")
    require(node.arg("spatial", 1) == 1, "it has statistics for each element (spatial=0)")
    x = node.inputs[0]
    scale, bias, mean, variance = (_by_channel(op, cast(op, value, x.dtype), x) for value in node.inputs[1:])
    gain = scale / op.Sqrt(variance + node.arg("epsilon"))
    return x * gain + (bias - mean * gain)


@rule("MeanVarianceNormalization")
def mean_variance_normalization(op: Builder, node: Node) -> Value:
    """(x - mean(x)) / (sqrt(variance(x)) + epsilon)"""
    (x,), axes = node.inputs, reduced_axes(node)
    wide = _widened(op, x)
    centred = wide - op.ReduceMean(wide, axes)
    spread = op.Sqrt(op.ReduceMean(centred * centred, axes)) + node.arg("epsilon", 1e-9)
    return cast(op, _over_norm(op, centred, spread), x.dtype)


@rule("LpNormalization")
def lp_normalization(op: Builder, node: Node) -> Value:
    """x / norm(x), and 0 where the norm is 0"""
    (x,) = node.inputs
    return _over_norm(op, x, op.call(f"ReduceL{node.arg('p')}", x, along(node)))


@rule("LRN")
def lrn(op: Builder, node: Node) -> Value:
    """x * (bias + alpha * mean(x^2)) ^ -beta, with a 1x1 Conv for the mean over neighbouring channels"""
    (x,), size = node.inputs, node.arg("size")
    channels, alpha = x.shape[1], node.arg("alpha")
    require(channels <= MAX_BAND and alpha >= 0, f"it has more than {MAX_BAND} channels, or a negative alpha")
    band = np.tri(channels, k=size // 2) - np.tri(channels, k=-((size + 1) // 2))
    small = x * math.sqrt(alpha / size)  # before the square, which would overflow
    weights = band.reshape(channels, channels, *[1] * (x.rank - 2))
    total = op.Conv(small * small, weights, np.full(channels, node.arg("bias")), kernel_shape=weights.shape[2:])
    return x * op.Pow(total, -node.arg("beta"))


def _widened(op: Builder, x: Value) -> Value:
    """ONNX takes the statistics of a narrow type in float32."""
    return cast(op, x, np.float32) if x.dtype.itemsize < 4 else x


def _rows(op: Builder, x: Value) -> Value:
    return reshape(op, x, [math.prod(x.shape[:-1]), x.shape[-1]])


def _from_end(x: Value, axes: Sequence[int]) -> list[int]:
    return [axis - x.rank for axis in axes]


def _root_mean_square(op: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return op.Sqrt(op.ReduceMean(op.Pow(x, 2.0), axes) + epsilon)


def _over_norm(op: Builder, x: Value, norm: Value) -> Value:
    """x / norm, and 0 for zeros. A norm of 0 is raised to the least float16, and none above 2^-39 is changed."""
    return x / (norm + op.Relu(op.Clip(norm, None, FLOAT16_TINY) * -(2.0**15) + FLOAT16_TINY))


def _by_channel(op: Builder, values: Value, x: Value) -> Value:
    return reshape(op, values, [values.size, *[1] * (x.rank - 2)])
