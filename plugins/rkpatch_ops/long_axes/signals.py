"""Pools, convolutions and resizing along seconds of audio, a stretch at a time."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import around, reduced_axes
from rkpatch_ops.helpers.layout import join, narrow, reshape, transpose
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.parts import LONGEST_PART, fenced_view, stretches
from rkpatch_ops.helpers.sliding_window import Span, attributes, spans


def _column(op: Builder, node: Node) -> Value | None:
    """The node's input with its one long axis as the height, where it can be cut anywhere."""
    x = node.inputs[0]
    if not 3 <= x.rank <= 4 or op.needs_respelling(node) or max(*x.shape[2:], *node.outputs[0].shape[2:]) <= LONG_AXIS:
        return None
    require(x.shape[1] > 1, "an image of one channel has a layout of its own, which cannot be cut so")
    if x.rank == 4 and x.shape[2] >= x.shape[3]:
        return fenced_view(op, x, x.shape)
    is_line = x.rank == 3 or x.shape[2] == node.outputs[0].shape[2] == 1
    return fenced_view(op, x, [*x.shape[:2], x.shape[-1], 1]) if is_line else None


@rule("MaxPool", "AveragePool", "Conv", last_resort=True)
def window_by_stretches(op: Builder, node: Node) -> Value | None:
    """The same window on overlapping stretches of a long axis, whose results are joined."""
    if len(node.writes) > 1 or (column := _column(op, node)) is None:
        return None
    window, rest = spans(node), node.inputs[1:]
    if column.shape != node.inputs[0].shape:
        require(all(span.is_identity for span in window[:-1]), "its window reaches across a single row")
        window = [window[-1], Span(1)]
        rest = [reshape(op, w, [*w.shape[:2], w.shape[-1], 1]) for w in rest[:1]] + list(rest[1:])
    require(node.op != "AveragePool" or not node.arg("ceil_mode"), "its last window may hang over")
    span, across = window
    require(span.reach < LONGEST_PART // 2, "its window is too long")
    parts = []
    for first, last in stretches(span.count, (LONGEST_PART - span.reach) // span.stride):
        start, stop = first * span.stride - span.before, (last - 1) * span.stride + span.reach - span.before
        require(start < span.size and stop > 0, "a stretch would have nothing but pads")
        own = span._replace(before=max(-start, 0), after=max(stop - span.size, 0))
        changes = attributes([own, across]) | ({} if node.op == "Conv" else {"ceil_mode": None})
        parts.append(op.like(node, narrow(op, column, 2, max(start, 0), stop), *rest, **changes))
    return reshape(op, join(op, parts, 2), node.output.shape)


@rule("GlobalMaxPool", "GlobalAveragePool", last_resort=True)
def global_pool_by_stretches(op: Builder, node: Node) -> Value | None:
    """The pool of the pools of stretches, for a long axis that folds into no rectangle."""
    if (column := _column(op, node)) is None or column.shape[2] <= LONG_AXIS:
        return None
    spans_ = stretches(column.shape[2])
    parts = [op.call(node.op, narrow(op, column, 2, *stretch)) for stretch in spans_]
    if node.op == "GlobalAveragePool":
        parts = [part * ((stop - start) * len(parts) / column.shape[2]) for part, (start, stop) in zip(parts, spans_)]
    return reshape(op, op.call(node.op, op.Concat(*parts, axis=2)), node.output.shape)


@rule("ReduceMean", "ReduceSum", last_resort=True)
def long_mean_as_pool(op: Builder, node: Node) -> Value | None:
    """A GlobalAveragePool of a view that has each line as a channel; for a sum, times the length."""
    x, axes = node.inputs[0], reduced_axes(node)
    if len(axes) != 1 or x.shape[axes[0]] <= LONG_AXIS or x.dtype != np.float32:
        return None
    outer, length, inner = around(x, axes[0])
    lines = transpose(op, reshape(op, x, [outer, length, inner]), [0, 2, 1]) if inner > 1 else x
    mean = op.GlobalAveragePool(reshape(op, lines, [1, outer * inner, length]))
    return reshape(op, mean * float(length) if node.op == "ReduceSum" else mean, node.output.shape)


@rule("Resize", last_resort=True)
def resize_by_stretches(op: Builder, node: Node) -> Value | None:
    """Enlarge each stretch of a long axis with one neighbour at each end, and cut off what those become."""
    x, y = node.inputs[0], node.output
    if x.shape[:2] != y.shape[:2] or (column := _column(op, node)) is None:
        return None
    length, scale = column.shape[2], math.prod(y.shape[2:]) / column.shape[2]
    frame = node.arg("coordinate_transformation_mode", "asymmetric")
    is_local = frame in ("half_pixel", "pytorch_half_pixel", "asymmetric") and node.arg("mode") != "cubic"
    is_whole = scale % 1 == 0 and not any(each % 1 for each in node.arg("scales") or ())
    require(column.shape[3] == 1 and math.prod(y.shape[2:]) == max(y.shape[2:]), "it has more than one line")
    require(is_local and is_whole and node.opset >= 11, "only whole scales between neighbours repeat along the axis")
    kept, parts = {key: value for key, value in node.attrs.items() if key.endswith("mode")}, []
    for start, stop in stretches(length, LONGEST_PART // int(scale) - 2):
        lead = min(start, 1)
        stretch = narrow(op, column, 2, start - lead, stop + 1)
        row = fenced_view(op, stretch, [*x.shape[:2], 1, stretch.shape[2]])  # an NPU enlarges long rows only
        larger = op.Resize(row, scales=[1, 1, 1, scale], **kept)
        parts.append(narrow(op, larger, 3, lead * int(scale), (lead + stop - start) * int(scale)))
    return reshape(op, join(op, parts, 3), y.shape)
