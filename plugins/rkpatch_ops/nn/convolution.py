"""Convolutions whose strides, kernels or pads are larger than the NPU supports."""

from __future__ import annotations

import functools
import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.indexing import pick
from rkpatch_ops.helpers.layout import narrow, padded_slice, reshape, resized, transpose
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS, WINDOW_ELEMENTS
from rkpatch_ops.helpers.polyphase import channels_to_phases, phases_to_channels
from rkpatch_ops.helpers.sliding_window import Span, attributes, require_planar, spans, transposed_spans

SHORT_STRIDE = 2  # every NPU supports it
SHORT_REACH = 15
MAX_PIECES = 128
MAX_SPREAD = 36  # zeros that one element may become
MAX_WEIGHTS = 1 << 18


@rule("Conv")
def long_kernel_by_phases(op: Builder, node: Node) -> Value | None:
    """Shifted copies of a long kernel make several outputs in one long stride, which then becomes channels."""
    require_planar(node)
    (x, w, *_), window = node.inputs, spans(node)
    axis, span = max(enumerate(window, 2), key=lambda item: item[1].kernel / item[1].stride)
    if span.kernel <= SHORT_REACH * span.stride or span.dilation > 1:
        return None
    copies = math.ceil(span.kernel / ((SHORT_REACH - 1) * span.stride))
    require(w.size * copies <= MAX_WEIGHTS, f"the copies would have more than {MAX_WEIGHTS:,} weights")
    w, wide = _shifted_copies(op, w, axis, span, copies)
    x, w, window[axis - 2] = _by_phase(op, x, w, axis, wide)
    y = channels_to_phases(op, op.Conv(x, w, group=node.arg("group"), **attributes(window)), axis, copies)
    return _with_bias(op, node, narrow(op, y, axis, 0, span.count))


def _shifted_copies(op: Builder, w: Value, axis: int, span: Span, copies: int) -> tuple[Value, Span]:
    """Each filter as several, each a stride later than the last, and the window that they slide together."""
    period, extra = copies * span.stride, (copies - 1) * span.stride
    wide = span._replace(kernel=span.kernel + extra, stride=period, after=span.after + extra)
    shifted = [padded_slice(op, w, axis, -shift, wide.kernel - shift) for shift in range(0, period, span.stride)]
    return reshape(op, op.Concat(*shifted, axis=1), [w.shape[0] * copies, *shifted[0].shape[1:]]), wide


@rule("Conv")
def stride_as_channels(op: Builder, node: Node) -> Value | None:
    """The positions within one stride become channels, of the input and of the kernel alike. Then the stride is 1."""
    require_planar(node)
    (x, w, *_), window = node.inputs, spans(node)
    if max(span.stride for span in window) <= SHORT_STRIDE:
        return None
    for axis, span in enumerate(window, 2):
        if span.stride > SHORT_STRIDE:
            x, w, window[axis - 2] = _by_phase(op, x, w, axis, span)
    return op.like(node, x, w, **attributes(window))


def _by_phase(op: Builder, x: Value, w: Value, axis: int, span: Span) -> tuple[Value, Value, Span]:
    """The input, the kernel and the window that do at a stride of 1 what these do along one axis."""
    w = _kernel_by_phase(op, w, axis, span)
    steps = span.count + w.shape[axis] - 1
    strides = max(steps, math.ceil((span.before + span.size) / span.stride))  # cut later, when the axis is short
    x = phases_to_channels(
        op, padded_slice(op, x, axis, -span.before, strides * span.stride - span.before), axis, span.stride
    )
    return narrow(op, x, axis, 0, steps), w, Span(steps, w.shape[axis])


@rule("Conv")
def pad_after_pointwise(op: Builder, node: Node) -> Value | None:
    """Pad(Conv(x, w)) + b, since a 1x1 kernel makes zeros of zeros."""
    window = spans(node)
    if any(span.kernel > 1 or span.stride > 1 for span in window) or all(span.is_identity for span in window):
        return None
    y = op.Conv(*node.inputs[:2], kernel_shape=[1] * len(window), group=node.arg("group"))
    return _with_bias(op, node, _padded(op, y, window))


@rule("Conv")
def pad_before_convolution(op: Builder, node: Node) -> Value | None:
    """Conv(Pad(x), w), for pads that are long, uneven, or longer than the kernel."""
    require_planar(node)
    window = spans(node)
    if all(span.before == span.after < min(span.kernel, SHORT_REACH // 2) for span in window):
        return None
    bare = [span._replace(before=0, after=0) for span in window]
    return op.like(node, _padded(op, node.inputs[0], window), **attributes(bare))


@rule("Conv")
def conv_by_input_channels(op: Builder, node: Node) -> Value | None:
    """A sum of Convs over a few input channels each, for a window that is too large for the NPU's buffer."""
    require_planar(node)
    (x, w, *_), reach = node.inputs, spans(node)[-1].reach
    group, channels = max(WINDOW_ELEMENTS // reach // 8, 1) * 8, x.shape[1]
    if node.arg("group") > 1 or channels <= group or x.shape[-1] * w.shape[-1] <= LONG_AXIS:
        return None
    require(channels <= group * MAX_PIECES, f"it would take more than {MAX_PIECES} pieces")
    terms = []
    for first in range(0, channels, group):
        last = min(first + group, channels)
        picker = np.eye(channels, dtype=x.dtype)[first:last].reshape(last - first, channels, *[1] * (x.rank - 2))
        part = op.Conv(x, picker) if x.shape[-1] > LONG_AXIS else narrow(op, x, 1, first, last)  # no Split is that long
        terms.append(op.like(node, part, narrow(op, w, 1, first, last), None if first else node.input("B")))
    return functools.reduce(op.Add, terms)


@rule("Conv")
def kernel_in_pieces(op: Builder, node: Node) -> Value | None:
    """A long or widely dilated kernel is a sum of short ones, each over its own part of the input."""
    require_planar(node)
    (x, w, *_), window = node.inputs, spans(node)
    axis, span = max(enumerate(window, 2), key=lambda item: item[1].reach)
    if span.reach <= SHORT_REACH:
        return None
    taps = (SHORT_REACH - 1) // span.dilation + 1
    require(span.kernel <= taps * MAX_PIECES, f"it would take more than {MAX_PIECES} pieces")
    x = padded_slice(op, x, axis, -span.before, span.size + span.after)
    terms = []
    for first in range(0, span.kernel, taps):
        kernel, start = min(taps, span.kernel - first), first * span.dilation
        window[axis - 2] = piece = Span(span.size, kernel, span.stride, span.dilation if kernel > 1 else 1)
        part = narrow(op, x, axis, start, start + (span.count - 1) * span.stride + piece.reach)
        weights, bias = narrow(op, w, axis, first, first + kernel), None if first else node.input("B")
        terms.append(op.Conv(part, weights, bias, group=node.arg("group"), **attributes(window)))
    return functools.reduce(op.Add, terms)


@rule("Conv", "ConvTranspose")
def computed_bias_apart(op: Builder, node: Node) -> Value | None:
    """Conv(x, w) + b, for a bias that is not a constant."""
    bias = node.input("B")
    return _with_bias(op, node, op.like(node, B=None)) if bias and not bias.is_constant else None


@rule("ConvTranspose")
def transposed_as_convolution(op: Builder, node: Node) -> Value:
    """A Conv with the flipped kernel makes each position within a stride as a channel; then those are interleaved."""
    require_planar(node)
    (x, w, *_), window, groups = node.inputs, transposed_spans(node), node.arg("group")
    for axis, span in enumerate(window, 2):
        w = _kernel_by_phase(op, w, axis, span)
    kernel = w.shape[2:]
    y = op.Conv(x, _flipped(op, w, groups), group=groups, kernel_shape=kernel, pads=[taps - 1 for taps in kernel] * 2)
    for axis, span in reversed(list(enumerate(window, 2))):
        y = channels_to_phases(op, y, axis, span.stride) if span.stride > 1 else y
        y = padded_slice(op, y, axis, span.before, span.before + node.output.shape[axis])
    return _with_bias(op, node, y)


@rule("ConvTranspose", last_resort=True)
def transposed_by_zero_insertion(op: Builder, node: Node) -> Value:
    """Spread the input out by the stride, with a Resize and a mask, and convolve it with the flipped kernel."""
    require_planar(node)
    (x, w, *_), window = node.inputs, transposed_spans(node)
    strides = [span.stride for span in window]
    require(math.prod(strides) <= MAX_SPREAD, f"it would do more than {MAX_SPREAD} times the work")
    require(max(span.reach for span in window) <= SHORT_REACH, "the kernel is long")
    if max(strides) > 1:
        x = op.Resize(x, scales=[1, 1, *strides], coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        phases = np.indices(x.shape[2:]).T % strides
        x *= (phases == 0).all(-1).T[None, None]
    dense = []
    for axis, span in enumerate(window, 2):
        start, stop = span.before - span.reach + 1, span.before + node.output.shape[axis]
        dense.append(Span(0, span.kernel, 1, span.dilation, max(-start, 0), max(stop - x.shape[axis], 0)))
        x = narrow(op, x, axis, max(start, 0), stop)
    return op.Conv(x, _flipped(op, w, node.arg("group")), node.input("B"), group=node.arg("group"), **attributes(dense))


@rule("Col2Im")
def col2im_as_transposed_convolution(op: Builder, node: Node) -> Value:
    """A ConvTranspose whose kernel puts each row of a block in its place."""
    x, image, block = node.inputs[0], node.arg("image_shape"), node.arg("block_shape")
    ones, pads, taps = [1] * len(image), node.arg("pads", [0, 0] * len(image)), math.prod(block)
    columns = image, block, node.arg("strides", ones), node.arg("dilations", ones), pads, pads[len(image) :]
    window = [Span(*row) for row in zip(*columns)]
    require(taps <= 1024, "a block has more than 1,024 elements")
    batch, channels = x.shape[0], x.shape[1] // taps
    blocks = reshape(op, x, [batch * channels, taps, *(span.count for span in window)])
    unreached = [(span.before + span.size + span.after - span.reach) % span.stride for span in window]
    y = op.ConvTranspose(blocks, np.eye(taps).reshape(taps, 1, *block), output_padding=unreached, **attributes(window))
    return reshape(op, y, [batch, channels, *image])


def _kernel_by_phase(op: Builder, w: Value, axis: int, span: Span) -> Value:
    """Fill a kernel with zeros, between its dilated taps and up to whole strides, and make its phases channels."""
    if span.dilation > 1:
        column = reshape(op, w, [math.prod(w.shape[: axis + 1]), 1, math.prod(w.shape[axis + 1 :])])
        w = reshape(op, padded_slice(op, column, 1, 0, span.dilation), resized(w, axis, span.kernel * span.dilation))
    w = padded_slice(op, w, axis, 0, math.ceil(span.reach / span.stride) * span.stride)
    return phases_to_channels(op, w, axis, span.stride) if span.stride > 1 else w


def _flipped(op: Builder, w: Value, groups: int) -> Value:
    """A ConvTranspose's kernel as a Conv's: back to front, with each group's inputs and outputs swapped."""
    inputs, outputs, *kernel = w.shape
    taps = reshape(op, w, [groups, inputs // groups, outputs, math.prod(kernel)])
    swapped = transpose(op, pick(op, taps, np.arange(math.prod(kernel))[::-1], 3), [0, 2, 1, 3])
    return reshape(op, swapped, [groups * outputs, inputs // groups, *kernel])


def _padded(op: Builder, x: Value, window: list[Span]) -> Value:
    return op.Pad(x, [0, 0, *(span.before for span in window), 0, 0, *(span.after for span in window)])


def _with_bias(op: Builder, node: Node, y: Value) -> Value:
    bias = node.input("B")
    return y + reshape(op, bias, [bias.size] + [1] * (y.rank - 2)) if bias else y
