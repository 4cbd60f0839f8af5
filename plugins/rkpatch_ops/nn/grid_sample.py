"""Sampling at positions that are data: GridSample, its AffineGrid, and DeformConv."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.layout import narrow, reshape, transpose
from rkpatch_ops.helpers.sliding_window import written_spans

# Elements of a table that weighs every pixel for every sample.
MAX_TABLE = 1 << 18
MAX_COMPUTED_TABLE = 1 << 12

Tap = tuple[Value, Value | None]  # a position along one axis, and its weight unless that is 1


@rule("AffineGrid")
def affine_grid_as_product(op: Builder, node: Node) -> Value:
    """The constant grid of (x, y, 1), times the transposed matrix."""
    theta, (batch, _, *sizes) = node.inputs[0], node.arg("size")
    ends = [1 if node.arg("align_corners") else 1 - 1 / size for size in sizes]
    mesh = np.meshgrid(*(np.linspace(-end, end, size) for end, size in zip(ends, sizes)), indexing="ij")
    base = np.stack([*mesh[::-1], np.ones(sizes)]).reshape(len(sizes) + 1, -1)
    return reshape(op, transpose(op, theta @ base, [0, 2, 1]), [batch, *sizes, len(sizes)])


@rule("GridSample")
def grid_sample_as_product(op: Builder, node: Node) -> Value:
    """For a small image: its pixels, times a table of how much each weighs in each sample."""
    x, grid = node.inputs
    (batch, channels, *sizes), samples = x.shape, math.prod(grid.shape[1:-1])
    require(x.dtype.kind == "f" and x.dtype == grid.dtype, "the input and the grid are not of the same float type")
    limit = MAX_TABLE if grid.is_constant else MAX_COMPUTED_TABLE
    require(math.prod(sizes) * samples <= limit, "the table would be too large")
    by_axis = (_axis_table(op, node, places, size) for places, size in zip(_places(op, node), sizes))
    table = functools.reduce(functools.partial(_outer, op), by_axis)
    return reshape(op, reshape(op, x, [batch, channels, math.prod(sizes)]) @ table, node.output.shape)


def _axis_table(op: Builder, node: Node, places: Value, size: int) -> Value:
    """How much each position along one axis weighs in each sample, as [batch, size, samples]."""
    # `nearness` interpolates by itself, so a linear sample is one tap between the pixels.
    is_linear = "linear" in node.arg("mode")
    taps = [(_folded(op, node, places, size), None)] if is_linear else _taps(op, node, places, size)
    pixels = np.arange(size).reshape(1, size, 1)
    return functools.reduce(op.Add, [_weighed(nearness(op, place, pixels), weight) for place, weight in taps])


def _outer(op: Builder, a: Value, b: Value) -> Value:
    """The table of two axes together, from that of each."""
    (batch, rows, samples), columns = a.shape, b.shape[1]
    product = reshape(op, a, [batch, rows, 1, samples]) * reshape(op, b, [batch, 1, columns, samples])
    return reshape(op, product, [batch, rows * columns, samples])


@rule("GridSample")
def grid_sample_by_gathers(op: Builder, node: Node) -> Value:
    """Gather the pixels around each sample, and add them up by their weights."""
    x, grid = node.inputs
    (batch, channels, *sizes), samples = x.shape, math.prod(grid.shape[1:-1])
    require(x.dtype.kind == "f" and x.dtype == grid.dtype, "the input and the grid are not of the same float type")
    neighbours = []
    for axis, (places, size) in enumerate(zip(_places(op, node), sizes)):
        taps = [_inside(op, node, tap, size) for tap in _taps(op, node, places, size)]
        stride = math.prod(sizes[axis + 1 :])
        neighbours.append([(op.Cast(place, to=np.int64) * stride, weight) for place, weight in taps])
    pixels, terms = reshape(op, x, [batch, channels, math.prod(sizes)]), []
    for corner in itertools.product(*neighbours):
        offsets, weights = zip(*corner)
        index = op.Expand(functools.reduce(op.Add, offsets), [batch, channels, samples])
        terms.append(_weighed(op.GatherElements(pixels, index, axis=2), functools.reduce(_weighed, weights)))
    return reshape(op, functools.reduce(op.Add, terms), node.output.shape)


def nearness(op: Builder, places: Value, pixels: np.ndarray | Value) -> Value:
    """The weight of a pixel in linear interpolation."""
    return op.Relu(1 - op.Abs(places - pixels))


def _weighed(value: Value | None, weight: Value | None) -> Value:
    return value * weight if value and weight else value or weight  # type: ignore[return-value]


def _places(op: Builder, node: Node) -> list[Value]:
    """For each spatial axis, where the samples lie in pixels, as [batch, 1, samples]."""
    x, grid = node.inputs
    rank = x.rank - 2
    rows = transpose(op, reshape(op, grid, [grid.shape[0], math.prod(grid.shape[1:-1]), rank]), [0, 2, 1])
    return [
        narrow(op, rows, 1, row, row + 1) * ((size - node.arg("align_corners")) / 2) + (size - 1) / 2
        for row, size in zip(reversed(range(rank)), x.shape[2:])
    ]


def _taps(op: Builder, node: Node, places: Value, size: int) -> list[Tap]:
    """The whole positions that a sample reads along one axis."""
    if node.arg("mode") == "nearest":
        return [(_folded(op, node, op.Round(places), size), None)]
    left = op.Floor(places)
    t = places - left
    if "linear" in node.arg("mode"):
        weights = {0: 1 - t, 1: t}
    else:  # Keys' kernel with a = -0.75
        u = 1 - t
        weights = {-1: -0.75 * t * u * u, 0: (1.25 * t - 2.25) * t * t + 1, 1: (1.25 * u - 2.25) * u * u + 1}
        weights[2] = -0.75 * u * t * t
    return [(_folded(op, node, left + step if step else left, size), weight) for step, weight in weights.items()]


def _folded(op: Builder, node: Node, places: Value, size: int) -> Value:
    """Bring positions back into the image, unless what lies outside is zeros."""
    mode, margin = node.arg("padding_mode"), 0 if node.arg("align_corners") else 0.5
    if mode == "reflection" and (period := 2 * (size - 1 + 2 * margin)):
        shifted = places + margin
        places = op.Abs(shifted - op.Floor(shifted * (1 / period) + 0.5) * period) - margin
    return places if mode == "zeros" else op.Clip(places, 0, size - 1)


def _inside(op: Builder, node: Node, tap: Tap, size: int) -> Tap:
    """A tap outside the image reads the nearest pixel, and weighs nothing."""
    if node.arg("padding_mode") != "zeros":
        return tap
    place = op.Clip(tap[0], 0, size - 1)
    return place, _weighed(nearness(op, tap[0], place), tap[1])


@rule("DeformConv")
def deform_conv_by_sampling(op: Builder, node: Node) -> Value:
    """One GridSample reads every tap at its offset place, and a 1x1 Conv weighs them."""
    (x, w, offset, *_), mask = node.inputs, node.input("mask")
    require(x.rank == 4, "it does not have two spatial axes")
    (batch, channels, height, width), (rows, columns) = x.shape, written_spans(node)
    images, taps, samples = batch * node.arg("offset_group"), rows.kernel * columns.kernel, rows.count * columns.count
    across, down = np.broadcast_arrays(columns.positions.T[None, :, None, :], rows.positions.T[:, None, :, None])
    regular = (2 * np.stack([across, down], -1).reshape(1, taps, samples, 2) + 1) / [width, height] - 1
    shifts = transpose(op, reshape(op, offset, [images, taps, 2, samples]), [0, 1, 3, 2])
    grid = shifts @ np.array([[0, 2 / height], [2 / width, 0]]) + regular  # offsets are (y, x), and a grid is (x, y)
    read = op.at(16).GridSample(reshape(op, x, [images, batch * channels // images, height, width]), grid)
    if mask:
        read *= reshape(op, mask, [images, 1, taps, samples])
    read = reshape(op, read, [batch, channels * taps, rows.count, columns.count])
    kernel = reshape(op, w, [w.shape[0], w.shape[1] * taps, 1, 1])
    return op.Conv(read, kernel, node.input("B"), kernel_shape=[1, 1], group=node.arg("group"))
