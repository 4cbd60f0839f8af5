"""Padding, cropping and tiling, as slices that are put together."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, bounds, require, rule
from rkpatch_ops.helpers.indexing import pick
from rkpatch_ops.helpers.layout import join, narrow, reshape, resized
from rkpatch_ops.helpers.sliding_window import attributes, spans

MAX_COPIES = 16  # that one Concat is given


@rule("Pad")
def pad_every_axis(op: Builder, node: Node) -> Value | None:
    """The same Pad without `axes`: the other axes are padded by 0."""
    return padded_like(op, node, node.inputs[0], _margins(node)) if node.input("axes") else None


@rule("Pad")
def crop_before_pad(op: Builder, node: Node) -> Value | None:
    """A Slice for the negative pads, then a Pad for the others."""
    x, margins = node.inputs[0], _margins(node)
    if margins.min() >= 0:
        return None
    for axis, (start, end) in enumerate(np.maximum(-margins, 0).tolist()):
        require(start + end < x.shape[axis], "it crops a whole axis away")
        x = narrow(op, x, axis, start, x.shape[axis] - end)
    return padded_like(op, node, x, np.maximum(margins, 0))


@rule("AveragePool(padded := Pad(x, ...))")
def pad_into_pool(op: Builder, node: Node, padded: Value, x: Value) -> Value:
    """Zeros around the image become pads of the pool that count."""
    pad = padded.node
    require(pad.arg("mode") == "constant" and not np.any(pad.arg("constant_value")), "it does not pad with zeros")
    return op.like(node, x, pads=_as_pool_pads(pad, node), count_include_pad=1)


@rule("Conv(padded := Pad(x, ...), ...)")
def pad_into_convolution(op: Builder, node: Node, padded: Value, x: Value) -> Value:
    """Zeros around the image become pads of the Conv."""
    pad, margins = padded.node, _margins(padded.node)
    require(pad.arg("mode") == "constant" and not np.any(pad.arg("constant_value")), "it does not pad with zeros")
    require(margins.min() >= 0 and not margins[:2].any(), "it crops, or pads the batch or the channels")
    window = [
        span._replace(before=span.before + before, after=span.after + after)
        for span, (before, after) in zip(spans(node), margins[2:].tolist())
    ]
    return op.like(node, x, **attributes(window))


@rule("MaxPool(padded := Pad(x, ...))")
def pad_into_max_pool(op: Builder, node: Node, padded: Value, x: Value) -> Value | None:
    """Minus infinity around the image, or anything below all of it, becomes pads of the pool."""
    pad = padded.node
    if len(node.writes) > 1 or max(node.arg("dilations", [1])) > 1:
        return None
    is_low = pad.arg("mode") == "constant" and bounds(_filler(op, pad)).high <= bounds(x).low
    require(is_low, "what it pads with may be a window's maximum")
    return op.like(node, x, pads=_as_pool_pads(pad, node))


def _as_pool_pads(pad: Node, pool: Node) -> np.ndarray:
    margins = _margins(pad)
    require(margins.min() >= 0 and not margins[:2].any(), "it crops, or pads the batch or the channels")
    is_plain = pool.arg("auto_pad") == "NOTSET" and not any(pool.arg("pads", [])) and not pool.arg("ceil_mode")
    require(is_plain, "the pool has pads of its own")
    require(all(margins[2:].max(1) < pool.arg("kernel_shape")), "a pad is as long as the kernel")
    return margins[2:].T.ravel()


@rule("Pad")
def pad_as_picture(op: Builder, node: Node) -> Value | None:
    """Reshape so that the padded axes, two neighbours at most, are the last two of four."""
    x, margins = node.inputs[0], _margins(node)
    padded = np.flatnonzero(margins.any(1)).tolist()
    if x.rank == 4 or not padded or padded[0] < x.rank - 2:
        return None
    first = max(x.rank - 2, min(padded[0], 1))  # an unpadded batch keeps its own axis
    outer, inner = x.shape[:first], [1, *x.shape[first:]][-2:]
    image = reshape(op, x, [math.prod(outer[:1]), math.prod(outer[1:]), *inner])
    y = padded_like(op, node, image, np.pad(margins[first:], [(4 - x.rank + first, 0), (0, 0)]))
    return reshape(op, y, node.output.shape)


@rule("Pad")
def pad_by_concatenation(op: Builder, node: Node) -> Value | None:
    """Axis by axis, put the margins beside x: a constant, or the parts of x that the mode repeats."""
    y, margins, mode = node.inputs[0], _margins(node), node.arg("mode")
    if margins.min() < 0:
        return None

    def margin(x: Value, axis: int, sources: np.ndarray) -> Value:
        if mode != "constant":
            first, last = int(sources.min()), int(sources.max())  # a Gather costs by the length that it reads
            return pick(op, narrow(op, x, axis, first, last + 1), sources - first, axis)
        return op.Expand(_filler(op, node), resized(x, axis, len(sources)))

    for axis, (before, after) in enumerate(margins.tolist()):
        length = y.shape[axis]
        sources = np.pad(np.arange(length), (before, after), mode)
        left, right = (
            [margin(y, axis, part)] if part.size else [] for part in np.split(sources, [before, before + length])[::2]
        )
        y = join(op, [*left, y, *right], axis)
    return y


def _margins(node: Node) -> np.ndarray:
    """The pads before and after, for every axis."""
    rank = node.inputs[0].rank
    margins = np.zeros((rank, 2), np.int64)
    margins[node.arg("axes", list(range(rank)))] = np.reshape(node.arg("pads"), (2, -1)).T
    return margins


def _filler(op: Builder, node: Node) -> Value:
    return node.input("constant_value") or op.constant(node.attrs.get("value", 0), node.inputs[0].dtype)


def padded_like(op: Builder, node: Node, x: Value, margins: np.ndarray) -> Value:
    """x with other margins, filled as the Pad `node` fills its own."""
    is_filled = node.input("constant_value") or node.attrs.get("value")
    filler = _filler(op, node) if is_filled else None
    return op.Pad(x, margins.T.ravel(), filler, mode=node.arg("mode")) if margins.any() else x


@rule("CenterCropPad")
def center_crop_pad(op: Builder, node: Node) -> Value:
    """A Slice of the middle of each axis that shrinks, and a Pad around each that grows."""
    y = node.inputs[0]
    margins = np.zeros((y.rank, 2), np.int64)
    for axis, length in zip(node.arg("axes", range(y.rank)), node.arg("shape")):
        surplus = y.shape[axis] - length
        if surplus > 0:
            y = narrow(op, y, axis, surplus // 2, surplus // 2 + length)
        else:
            margins[axis] = -surplus // 2, -(surplus // 2)
    return op.Pad(y, margins.T.ravel()) if margins.any() else y


@rule("Tile")
def tile_by_concatenation(op: Builder, node: Node) -> Value:
    """Axis by axis, copies of x side by side."""
    y, repeats = node.inputs[0], node.arg("repeats")
    require(node.opset >= 6 and min(repeats, default=1) > 0, "it does not repeat every axis at least once")
    for axis, count in enumerate(repeats):
        y = _copies(op, y, axis, count)
    return y


def _copies(op: Builder, x: Value, axis: int, count: int) -> Value:
    if count <= MAX_COPIES:
        return join(op, [x] * count, axis)
    half = _copies(op, x, axis, count // 2)
    return join(op, [half, half, x] if count % 2 else [half, half], axis)
