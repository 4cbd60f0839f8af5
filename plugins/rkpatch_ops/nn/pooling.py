"""Pools, as smaller pools, as depthwise convolutions, or tap by tap."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import rectangle
from rkpatch_ops.helpers.indexing import pick, runs
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import on_axis, reshape, resized
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS, POOL_SIDE
from rkpatch_ops.helpers.polyphase import in_blocks, strided_tap
from rkpatch_ops.helpers.sliding_window import Span, attributes, padded_spans, require_planar, spans

MAX_TAPS = 64
LEAST_SCALE = 2**-10


@rule("MaxPool", "AveragePool")
def pool_by_blocks(op: Builder, node: Node) -> Value | None:
    """Lay the windows of a long stride out as the rows of a table, and pool each whole row."""
    require_planar(node)
    y, window = node.inputs[0], spans(node)
    if max(span.stride for span in window) <= POOL_SIDE or len(node.writes) > 1:
        return None
    require(node.op == "MaxPool" or not any(span.before or span.after for span in window), "it averages over pads")
    for axis, span in enumerate(window, 2):
        if span.stride > POOL_SIDE:
            table, row = in_blocks(op, pick(op, y, _taps(span), axis), axis, span.kernel)
            pooled = op.call(node.op, table, kernel_shape=[span.kernel if row == other else 1 for other in (2, 3)])
            y = reshape(op, pooled, resized(y, axis, span.count))
            window[axis - 2] = Span(span.count)
    return y if all(span.is_identity for span in window) else op.call(node.op, y, **attributes(window))


@rule("MaxPool")
def max_pool_in_stages(op: Builder, node: Node) -> Value | None:
    """The maximum over a long window is the maximum of maxima over short ones."""
    require_planar(node)
    y, rest = node.inputs[0], spans(node)
    is_short = all(span.kernel <= POOL_SIDE for span in rest)
    if is_short or any(span.dilation > 1 for span in rest) or len(node.writes) > 1:
        return None
    require(all(span.kernel <= POOL_SIDE * MAX_TAPS or span.count == 1 for span in rest), "the kernel is too long")
    while max(span.kernel for span in rest) > POOL_SIDE:
        stage, rest = map(list, zip(*map(_first_stage, rest)))
        y = op.MaxPool(y, **attributes(stage))
    return op.MaxPool(y, **attributes(rest))


def _first_stage(span: Span) -> tuple[Span, Span]:
    """A short window, and the one that is left to do after it."""
    if span.kernel <= POOL_SIDE:
        return Span(span.size), span
    if span.count == 1 and span.kernel == span.size and not span.before:  # the whole axis, so blocks need not overlap
        stage = Span(span.size, POOL_SIDE, POOL_SIDE, after=-span.size % POOL_SIDE)
        return stage, Span(stage.count, stage.count)
    stage = Span(span.size, POOL_SIDE, before=min(span.before, POOL_SIDE - 1), after=min(span.after, POOL_SIDE - 1))
    before, after = span.before - stage.before, span.after - stage.after
    return stage, Span(stage.count, span.kernel - POOL_SIDE + 1, span.stride, 1, before, after)


@rule("MaxPool")
def max_pool_by_convolutions(op: Builder, node: Node) -> Value | None:
    """Axis by axis, the elementwise maximum of a one-hot Conv for each tap. It needs no Slice and no Gather."""
    require_planar(node)
    y, window = node.inputs[0], spans(node)
    if len(node.writes) > 1 or y.dtype.kind != "f" or y.dtype.itemsize > 4:
        return None
    require(not any(span.before or span.after for span in window), "a Conv pads with zeros")
    require(max(span.reach for span in window) <= 2 * POOL_SIDE + 1, "the kernel is long")
    require_finite(node, y)
    for span, axis in zip(window, np.eye(len(window), dtype=int)):
        kernel, strides = (np.where(axis, size, 1).tolist() for size in (span.reach, span.stride))
        taps = (axis * tap for tap in range(0, span.reach, span.dilation))
        y = (
            y
            if span.is_identity
            else functools.reduce(op.Max, [strided_tap(op, y, tap.tolist(), kernel, strides) for tap in taps])
        )
    return y


@rule("MaxPool")
def max_pool_by_taps(op: Builder, node: Node) -> Value | None:
    """Axis by axis, the elementwise maximum of what each tap reads."""
    require_planar(node)
    if len(node.writes) > 1:
        return None
    y = node.inputs[0]
    for axis, span in enumerate(spans(node), 2):
        require(span.kernel <= MAX_TAPS, f"the kernel has more than {MAX_TAPS} taps")
        y = functools.reduce(op.Max, [_read(op, y, tap, axis) for tap in _taps(span).T])
    return y


@rule("MaxPool")
def max_pool_indices(op: Builder, node: Node) -> list[Value] | Value | None:
    """A MaxPool without indices, and the position of the first tap that equals the maximum."""
    if len(node.writes) == 1:
        return None
    (x,), indices, window = node.inputs, node.outputs[1], spans(node)
    y = op.at(node.opset).MaxPool(x, **(node.attrs | {"storage_order": None}))
    if not indices.is_used:
        return y
    require(math.prod(span.kernel for span in window) <= MAX_TAPS, f"the kernel has more than {MAX_TAPS} taps")
    sizes, order = x.shape[2:], "F" if node.arg("storage_order") else "C"
    found = None
    for tap in itertools.product(*(_taps(span).T[::-1] for span in window)):
        read = x
        for axis, positions in enumerate(tap, 2):
            read = _read(op, read, positions, axis)
        place = op.constant(np.ravel_multi_index(np.ix_(*tap), sizes, order=order), np.int64)  # type: ignore[call-overload]
        found = op.Where(op.Less(read, y), found or place, place)
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(sizes))
    return [y, op.Add(found, planes * math.prod(sizes))]


def _read(op: Builder, x: Value, positions: np.ndarray, axis: int) -> Value:
    """One Slice or one Gather. The many small slices that taps would share can hang a compiler."""
    return pick(op, x, positions, axis) if len(runs(positions)) == 1 else op.Gather(x, positions, axis=axis)


def _taps(span: Span) -> np.ndarray:
    """A window's positions, with its nearest real tap in the place of each pad. That leaves a maximum as it is."""
    positions = span.positions
    is_real = (positions >= 0) & (positions < span.size)
    require(is_real.any(1).all(), "a window holds only padding")
    real = np.ma.masked_array(positions, ~is_real)
    return np.clip(positions, real.min(1).data[:, None], real.max(1).data[:, None])


@rule("AveragePool")
def average_pool_as_convolution(op: Builder, node: Node) -> Value:
    """A depthwise Conv of equal weights, times a constant that makes up for the taps that do not count."""
    require_planar(node)
    (x,), window = node.inputs, spans(node)
    y, factor = _mean(op, x, window), np.ones(())
    for axis, (span, padded) in enumerate(zip(window, padded_spans(node)), 2):
        low, high = (-padded.before, span.size + padded.after) if node.arg("count_include_pad") else (0, span.size)
        is_disputed = node.arg("count_include_pad") and span.dilation > 1 and span.after > padded.after
        require(not is_disputed, "ONNX and ONNX Runtime disagree on the divisor of a dilated window past the pads")
        counted = ((span.positions >= low) & (span.positions < high)).sum(1)
        factor = factor * on_axis(span.kernel / np.maximum(counted, 1), axis, x.rank)
    return y if (factor == 1).all() else y * factor.reshape(1, 1, *y.shape[2:])


def _mean(op: Builder, x: Value, window: list[Span]) -> Value:
    """The mean of each window, with zeros for pads."""
    channels, kernel = x.shape[1], [span.kernel for span in window]
    return op.Conv(x, np.full([channels, 1, *kernel], 1 / math.prod(kernel)), group=channels, **attributes(window))


@rule("LpPool", "GlobalLpPool")
def lp_pool_as_mean(op: Builder, node: Node) -> Value:
    """m * (n * mean((|x| / m) ** p)) ** (1 / p) over n taps, where the channel's peak m keeps the powers in range."""
    (x,), p = node.inputs, node.arg("p")
    window = spans(node) if node.op == "LpPool" else None
    taps = math.prod([span.kernel for span in window] if window else x.shape[2:])

    def mean(value: Value) -> Value:
        return _mean(op, value, window) if window else op.GlobalAveragePool(value)

    size = op.Abs(x)
    if p == 1:
        return mean(size) * taps
    planes = size if x.rank <= 4 else reshape(op, size, [*x.shape[:3], math.prod(x.shape[3:])])
    peak = reshape(op, op.GlobalMaxPool(planes) + LEAST_SCALE, [*x.shape[:2]] + [1] * (x.rank - 2))
    share = size / peak
    root = op.Sqrt(mean(share * share)) if p == 2 else op.Pow(mean(op.Pow(share, float(p))), 1 / p)
    return root * peak * taps ** (1 / p)


@rule("GlobalMaxPool", "GlobalAveragePool")
def global_pool_of_square(op: Builder, node: Node) -> Value | None:
    """The same pool, with a very long axis folded into a image that is nearly square."""
    (x,) = node.inputs
    if max(x.shape[2:]) <= LONG_AXIS:
        return None
    area = math.prod(x.shape[2:])
    width, height = rectangle(area)
    require(width <= LONG_AXIS, f"{area} has no factors that are short enough")
    return reshape(op, op.like(node, reshape(op, x, [*x.shape[:2], height, width])), node.output.shape)


@rule("GlobalMaxPool", "GlobalAveragePool")
def global_pool_as_window(op: Builder, node: Node) -> Value:
    """A pool whose one window is the whole image."""
    require_planar(node)
    (x,) = node.inputs
    return op.call(node.op.removeprefix("Global"), x, kernel_shape=x.shape[2:])
