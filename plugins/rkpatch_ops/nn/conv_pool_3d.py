"""Convolutions and pools over time, height and width, in four dimensions.

Work across a image is done on frames, [N*T, C, H, W], and work along time on columns, [N, C, T, H*W], or for
large frames [N*H, C, T, W].
Each rule starts and ends in five dimensions; `merge_moves` then cancels the layout operators between neighbours.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import join, narrow, reshape, transpose
from rkpatch_ops.helpers.sliding_window import Span, attributes, padded_spans, transposed_spans

CHANNEL_GROUP = 8  # that an NPU stores together
LARGEST_FRAME = 48 * 48  # pixels that an NPU transposes as one row

Tap = tuple[Value, Value]  # some frames, and the 2-D kernel that is applied to them


@rule("Conv")
def volume_convolution(op: Builder, node: Node) -> Value | None:
    """A 2-D Conv of the frames that each tap in time sees, side by side; or of the columns, if it only spans time."""
    x, w, *bias = node.inputs
    if x.rank != 5:
        return None
    time, *space = padded_spans(node)
    if not time.is_identity and all(span.is_identity for span in space):
        window = reshape(op, w, [*w.shape[:3], 1]), *bias
        if math.prod(x.shape[3:]) <= LARGEST_FRAME:
            return reshape(
                op, op.like(node, _columns(op, x), *window, **attributes([time, Span(1)])), node.output.shape
            )
        batch, channels, length, height, width = x.shape
        rows = reshape(op, transpose(op, x, [0, 3, 1, 2, 4]), [batch * height, channels, length, width])
        y = op.like(node, rows, *window, **attributes([time, Span(1)]))
        return transpose(op, reshape(op, y, [batch, height, *y.shape[1:]]), [0, 2, 3, 1, 4])
    at = _timeline(op, x, time.before, time.after)
    taps = [(at(k * time.dilation, time.count, time.stride), _kernel_at(op, w, k)) for k in range(time.kernel)]
    return _volume(op, _sum_of_taps(op, node, taps, bias, attributes(space)), x.shape[0])


@rule("ConvTranspose")
def volume_transposed_convolution(op: Builder, node: Node) -> Value | None:
    """A 2-D ConvTranspose for each phase of the stride in time, with the phases then interleaved."""
    x, w, *bias = node.inputs
    if x.rank != 5:
        return None
    time, *space = transposed_spans(node)
    batch, channels, length, *image = node.output.shape
    steps = -(-length // time.stride)
    sources = [_taps_of_phase(time, phase) for phase in range(min(time.stride, length))]
    shifts = [0, *(shift for phase in sources for shift in phase.values())]
    margin = -min(shifts)
    at = _timeline(op, x, margin, max(max(shifts) + steps - time.size, 0))
    window = attributes([span._replace(after=max(span.after, 0)) for span in space])
    window |= {"output_padding": [max(-span.after, 0) for span in space], "output_shape": None}
    phases = []
    for phase in sources:
        taps = [(at(margin + shift, steps, 1), _kernel_at(op, w, k)) for k, shift in phase.items()]
        phases.append(_sum_of_taps(op, node, taps or [(at(margin, steps, 1), _kernel_at(op, w, 0) * 0)], bias, window))
    frames = reshape(op, join(op, phases, 1), [batch * steps * len(phases), channels, *image])
    return _volume(op, _pick_frames(op, frames, batch, lambda t, axis: narrow(op, t, axis, 0, length)), batch)


@rule("MaxPool", "AveragePool", "LpPool")
def volume_pool(op: Builder, node: Node) -> Value | None:
    """A pool across each frame, and then one along time."""
    (x,) = node.inputs
    if x.rank != 5:
        return None
    require(len(node.writes) == 1, "it also gives indices")
    time, *space = padded_spans(node)
    overhangs = node.arg("ceil_mode") and node.arg("count_include_pad") and max(node.arg("dilations", [1])) > 1
    require(not overhangs, "ONNX and ONNX Runtime disagree on the divisor of a dilated window that hangs over")
    if not all(span.is_identity for span in space):
        x = _volume(op, op.like(node, _frames(op, x), **_pool_attributes(node, space)), x.shape[0])
    if not time.is_identity:
        x = op.like(node, _columns(op, x), **_pool_attributes(node, [time, Span(1)]))
    return reshape(op, x, node.output.shape)


@rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "BatchNormalization", "InstanceNormalization")
def volume_as_columns(op: Builder, node: Node) -> Value | None:
    """The same operator with the last axes merged, since it treats all of a channel's positions alike."""
    x = node.inputs[0]
    if x.rank <= 4 or len(node.outputs) > 1:
        return None
    return reshape(op, op.like(node, _columns(op, x)), node.output.shape)


@rule("Reshape")
def channels_as_frames(op: Builder, node: Node) -> Value | None:
    """A Conv gives each channel a whole group of them, so that the Reshape to grey frames moves nothing."""
    x = node.inputs[0]
    if x.rank != 4 or x.shape[0] > 1 or node.output.shape != (x.shape[1], 1, *x.shape[2:]) or x.dtype != np.float32:
        return None
    require_finite(node, x)
    frames, first = x.shape[1], np.eye(CHANNEL_GROUP)[:, :1]
    spread = op.Conv(x, np.kron(np.eye(frames), first)[..., None, None], kernel_shape=[1, 1])
    return op.Conv(
        op.Reshape(spread, [frames, CHANNEL_GROUP, *x.shape[2:]]), first[None, ..., None], kernel_shape=[1, 1]
    )


def _taps_of_phase(time: Span, phase: int) -> dict[int, int]:
    """Frame t reaches the output's t * stride + k * dilation - before. For each tap k of a phase, how t is shifted."""
    offsets = {k: phase + time.before - k * time.dilation for k in range(time.kernel)}
    return {k: offset // time.stride for k, offset in offsets.items() if offset % time.stride == 0}


def _frames(op: Builder, x: Value) -> Value:
    batch, channels, length, *image = x.shape
    return reshape(op, transpose(op, x, [0, 2, 1, 3, 4]), [batch * length, channels, *image])


def _volume(op: Builder, frames: Value, batch: int) -> Value:
    return transpose(op, reshape(op, frames, [batch, frames.shape[0] // batch, *frames.shape[1:]]), [0, 2, 1, 3, 4])


def _columns(op: Builder, x: Value) -> Value:
    return reshape(op, x, [*x.shape[:3], math.prod(x.shape[3:])])


def _pick_frames(op: Builder, frames: Value, batch: int, pick: Callable[[Value, int], Value]) -> Value:
    """Apply `pick` to the time axis, which several clips must first get apart from the batch."""
    if batch == 1:
        return pick(frames, 0)
    count, channels, height, width = frames.shape
    picked = pick(reshape(op, frames, [batch, count // batch, channels * height, width]), 1)
    return reshape(op, picked, [batch * picked.shape[1], channels, height, width])


def _timeline(op: Builder, x: Value, before: int, after: int) -> Callable[[int, int, int], Value]:
    """Pad a clip with empty frames, and return a function that takes `count` of them from `start`, by `step`."""
    batch, frames = x.shape[0], _frames(op, x)
    if before or after:
        frames = _pick_frames(op, frames, batch, lambda t, axis: op.Pad(t, [*_only(axis, before), *_only(axis, after)]))

    def at(start: int, count: int, step: int) -> Value:
        stop = start + (count - 1) * step + 1
        return _pick_frames(op, frames, batch, lambda t, axis: narrow(op, t, axis, start, stop, step))

    return at


def _only(axis: int, amount: int) -> list[int]:
    return [amount if other == axis else 0 for other in range(4)]


def _kernel_at(op: Builder, w: Value, tap: int) -> Value:
    return reshape(op, narrow(op, w, 2, tap, tap + 1), [*w.shape[:2], *w.shape[3:]])


def _sum_of_taps(op: Builder, node: Node, taps: Sequence[Tap], bias: list[Value], window: dict[str, Any]) -> Value:
    if node.arg("group") == 1 and len(taps) > 1:  # one layer then does the sum, at the accumulator's precision
        frames, kernels = zip(*taps)
        taps = [(op.Concat(*frames, axis=1), op.Concat(*kernels, axis=int(node.op == "Conv")))]
    first, *others = taps
    terms = (op.call(node.op, *inputs, group=node.arg("group"), **window) for inputs in [(*first, *bias), *others])
    return functools.reduce(operator.add, terms)


def _pool_attributes(node: Node, window: Sequence[Span]) -> dict[str, Any]:
    return {name: value for name, value in attributes(window).items() if value is not None or name in node.attrs}
