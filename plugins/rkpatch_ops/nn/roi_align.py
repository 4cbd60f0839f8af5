"""RoiAlign. Each box is cut into bins, and each bin is the mean or the maximum of a few linear samples."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.layout import narrow, reshape, transpose
from rkpatch_ops.nn.grid_sample import nearness

MAX_ELEMENTS = 1 << 25  # of an intermediate tensor


class Samples(NamedTuple):
    """The samples along one axis, as [boxes, bins, samples of a bin]."""

    places: Value  # in pixels, within the image
    inside: Value  # 0 where the sample was outside, and else 1
    share: Value  # of the bin's mean; 0 for the spare samples of a box that needs fewer than others


@rule("RoiAlign")
def roi_align_as_products(op: Builder, node: Node) -> Value | None:
    """rows @ x @ columns, where each box's two matrices say how much each pixel weighs in each bin."""
    if node.arg("mode") != "avg":
        return None
    x, boxes, images = node.inputs
    _require_small(boxes.shape[0] * math.prod(x.shape[1:]))
    matrices = []
    for axis in (2, 3):
        places, inside, share = _samples(op, node, axis)
        count, bins, _ = places.shape
        _require_small(places.size * x.shape[axis])
        weights = nearness(op, op.Unsqueeze(places, [3]), np.arange(x.shape[axis]))
        matrix = op.Unsqueeze(inside * share, [2]) @ weights
        matrices.append(reshape(op, matrix, [count, 1, bins, x.shape[axis]]))
    rows, columns = matrices
    return rows @ (op.Gather(x, images) if x.shape[0] > 1 else x) @ transpose(op, columns, [0, 1, 3, 2])


@rule("RoiAlign")
def roi_align_by_gathers(op: Builder, node: Node) -> Value:
    """Gather the four pixels around each sample, weigh them, and pool each bin."""
    x, boxes, images = node.inputs
    (batch, channels, height, width), count, is_mean = x.shape, boxes.shape[0], node.arg("mode") == "avg"
    rows, rows_in_bin = _neighbours(op, node, axis=2, stride=width)
    columns, columns_in_bin = _neighbours(op, node, axis=3, stride=1)
    kernel = [rows_in_bin, columns_in_bin]
    _require_small(node.output.size * math.prod(kernel))
    pixels = reshape(op, transpose(op, x, [1, 0, 2, 3]), [channels, batch * height * width])
    first = reshape(op, images, [count, 1, 1]) * (height * width)
    corners = [
        op.Gather(pixels, first + row + column, axis=1) * (down * across)
        for (row, down), (column, across) in itertools.product(rows, columns)
    ]
    # ONNX defines the maximum over the weighted corners, not over the samples.
    samples = transpose(op, functools.reduce(op.Add if is_mean else op.Max, corners), [1, 0, 2, 3])
    return op.call("AveragePool" if is_mean else "MaxPool", samples, kernel_shape=kernel, strides=kernel)


def _neighbours(op: Builder, node: Node, axis: int, stride: int) -> tuple[list[tuple[Value, Value]], int]:
    """The offset and the weight of the pixel on either side of each sample, and how many samples a bin has."""
    places, inside, share = _samples(op, node, axis)
    count, bins, in_bin = places.shape
    shape = [count, bins * in_bin, 1] if axis == 2 else [count, 1, bins * in_bin]
    low = op.Floor(places)
    scale = inside * share * in_bin if node.arg("mode") == "avg" else inside

    def tap(pixel: Value, weight: Value) -> tuple[Value, Value]:
        return reshape(op, op.Cast(pixel, to=np.int64) * stride, shape), reshape(op, weight * scale, shape)

    before = low, 1 - (places - low)
    after = op.Clip(low + 1, 0, node.inputs[0].shape[axis] - 1), places - low
    return [tap(*before), tap(*after)], in_bin


def _is_aligned(node: Node) -> bool:
    return node.arg("coordinate_transformation_mode") == "half_pixel"


def _require_small(elements: int) -> None:
    require(0 < elements <= MAX_ELEMENTS, f"an intermediate tensor would be empty, or exceed {MAX_ELEMENTS:,} elements")


def _samples(op: Builder, node: Node, axis: int) -> Samples:
    x, boxes, _ = node.inputs
    size, bins, ratio = x.shape[axis], node.output.shape[axis], node.arg("sampling_ratio")
    offset = 0.5 if _is_aligned(node) else 0.0
    corners = reshape(op, boxes, [boxes.shape[0], 4, 1]) * node.arg("spatial_scale") - offset
    start, end = (narrow(op, corners, 1, column, column + 1) for column in (3 - axis, 5 - axis))
    side = (end - start if _is_aligned(node) else op.Max(end - start, 1.0)) / bins
    edges = start + side * np.arange(bins).reshape(bins, 1)
    needed = op.constant(ratio, x.dtype) if ratio > 0 else op.Ceil(side)
    count = op.Max(needed, 1.0)
    step = side / count
    if needed.is_constant:
        slots = op.constant(np.arange(count.values.max()), x.dtype)
    else:
        # Several samples are over half a pixel apart, so only so many can be inside, however large the box is.
        require(node.arg("mode") == "avg", "the number of samples depends on boxes that are computed")
        slots = op.Relu(op.Floor((-1 - edges) / op.Max(step, 0.5)) - 1) + np.arange(2 * size + 6)
    places = edges + (op.Min(slots, count - 1) + 0.5) * step
    outside = op.Cast(op.Less(places, -1.0), to=x.dtype) + op.Cast(op.Greater(places, size), to=x.dtype)
    inside = (1 - outside) * op.Clip(needed, 0, 1)
    return Samples(op.Clip(places, 0, size - 1), inside, op.Clip(needed - slots, 0, 1) / count)
