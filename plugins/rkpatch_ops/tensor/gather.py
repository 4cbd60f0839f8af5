"""Operators that read elements by position. With constant positions they are slices, or one plain Gather."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers import indexing
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import join, narrow, reshape, transpose
from rkpatch_ops.helpers.numeric import cast

MAX_RUNS = 64  # slices that one Gather may become
MAX_SELECTOR = 1 << 18  # elements of a matrix of zeros and ones


@rule("Gather", "GatherElements")
def indices_from_zero(op: Builder, node: Node) -> Value | None:
    """The same node, with negative indices counted from the start."""
    x, indices = node.inputs
    if not indices.is_constant or not (indices.values < 0).any():
        return None
    return op.like(node, x, indexing.from_zero(op, indices, x.shape[node.arg("axis")]))


@rule("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
def int64_indices(op: Builder, node: Node) -> Value | None:
    """The same node, with its indices cast to int64."""
    x, indices = node.inputs[:2]
    return None if indices.dtype == np.int64 else op.like(node, x, cast(op, indices, np.int64))


@rule("Gather")
def gather_in_four_axes(op: Builder, node: Node) -> Value | None:
    """A Gather along the height, with a flat list of indices, on data whose other axes are merged."""
    x, indices = node.inputs
    if x.is_constant or not node.output.size or (x.rank, node.arg("axis") % x.rank, indices.rank) == (4, 2, 1):
        return None
    merged = indexing.axis_as_height(op, x, node.arg("axis"))
    return reshape(op, op.Gather(merged, reshape(op, indices, [indices.size]), axis=2), node.output.shape)


@rule("Gather")
def gather_as_slices(op: Builder, node: Node) -> Value | None:
    """Constant indices: a slice for each stretch of consecutive ones, concatenated."""
    x, indices = node.inputs
    if not indices.is_constant or not indices.size:
        return None
    axis = node.arg("axis") % x.rank
    stretches = indexing.runs(indices.values % x.shape[axis])
    require(len(stretches) <= MAX_RUNS, f"it would take more than {MAX_RUNS} slices")
    return reshape(op, join(op, [narrow(op, x, axis, *run) for run in stretches], axis), node.output.shape)


@rule("Gather")
def gather_as_product(op: Builder, node: Node) -> Value | None:
    """Constant indices: x @ S, where each column of S has a single 1."""
    x, indices = node.inputs
    if not indices.is_constant or not indices.size or x.dtype.kind != "f":
        return None
    length = x.shape[node.arg("axis")]
    require(length * indices.size <= MAX_SELECTOR, f"the matrix would have more than {MAX_SELECTOR:,} elements")
    require_finite(node, x)
    selector = np.arange(length)[:, None] == indices.values.ravel() % length
    merged, swap = indexing.axis_as_height(op, x, node.arg("axis")), [0, 1, 3, 2]
    return reshape(op, transpose(op, transpose(op, merged, swap) @ selector, swap), node.output.shape)


@rule("GatherElements")
def gather_elements_as_gather(op: Builder, node: Node) -> Value:
    """A Gather along the axis if each line has the same indices, and otherwise from the flattened data."""
    x, indices = node.inputs
    axis = node.arg("axis") % x.rank
    require(indices.size, "it has no indices")
    if indices.is_constant and (positions := indexing.along_one_axis(x.shape, indices.values, axis)) is not None:
        return indexing.pick(op, x, positions, axis)
    return reshape(op, _rows(op, x, indexing.element_offsets(op, x.shape, indices, axis), 1), indices.shape)


@rule("GatherND")
def gather_nd_as_gather(op: Builder, node: Node) -> Value:
    """A Gather of rows, once the batch axes and the indexed axes are merged."""
    x, indices = node.inputs
    require(indices.size, "it has no indices")
    batch_dims = node.arg("batch_dims", 0)
    batch, indexed = x.shape[:batch_dims], x.shape[batch_dims : batch_dims + indices.shape[-1]]
    rows = indexing.tuple_offsets(op, indexed, indices)
    if math.prod(batch) > 1:
        starts = np.arange(math.prod(batch))[:, None] * math.prod(indexed)
        rows = reshape(op, rows, [len(starts), rows.size // len(starts)]) + starts
    return reshape(op, _rows(op, x, rows, x.size // math.prod(batch + indexed)), node.output.shape)


def _rows(op: Builder, x: Value, rows: Value, width: int) -> Value:
    """The rows of x as a table of this width, laid out as `indexing.upright` does."""
    table = reshape(op, x, [1, 1, x.size // width, width])
    if rows.is_constant:
        return indexing.pick(op, table, rows.values, 2)
    return op.Gather(table, reshape(op, rows, [rows.size]), axis=2)


@rule("Compress")
def compress_as_gather(op: Builder, node: Node) -> Value:
    """A constant condition: x[flatnonzero(condition)]"""
    x, condition = node.inputs
    positions, axis = np.flatnonzero(condition.values), node.arg("axis")
    require(positions.size, "its output is empty")
    if axis is None:
        return reshape(op, _rows(op, x, op.constant(positions), 1), [positions.size])
    return indexing.pick(op, x, positions, axis % x.rank)


@rule("ReverseSequence")
def reverse_sequence(op: Builder, node: Node) -> Value:
    """y[t] = x[length - 1 - t] for t below the sample's length, and x[t] from there on."""
    x, lengths = node.inputs
    batch_axis, time_axis = node.arg("batch_axis"), node.arg("time_axis")
    time = op.constant(
        np.arange(x.shape[time_axis]).reshape([-1 if axis == time_axis else 1 for axis in range(x.rank)])
    )
    lengths = reshape(op, lengths, [lengths.size if axis == batch_axis else 1 for axis in range(x.rank)])
    sources = time + op.Cast(op.Less(time, lengths), to=np.int64) * (lengths - 1 - time * 2)
    if not sources.is_constant or x.shape[batch_axis] > MAX_RUNS:
        return op.GatherElements(x, op.Expand(sources, x.shape), axis=time_axis)
    lines = np.moveaxis(sources.values, batch_axis, 0)
    if (lines == lines[0]).all():
        return indexing.pick(op, x, lines[0], time_axis)
    samples = [narrow(op, x, batch_axis, index, index + 1) for index in range(len(lines))]
    return op.Concat(*(indexing.pick(op, *pair, time_axis) for pair in zip(samples, lines)), axis=batch_axis)


@rule("OneHot")
def one_hot(op: Builder, node: Node) -> Value:
    """where(index == [0, 1, ..., depth - 1], on, off), with a negative index counted from the end."""
    indices, depth, values = node.inputs
    count, axis = int(depth.values.item()), node.arg("axis") % (indices.rank + 1)
    column = reshape(op, indexing.from_zero(op, indices, count), [*indices.shape[:axis], 1, *indices.shape[axis:]])
    classes = np.arange(count).reshape(-1, *[1] * (indices.rank - axis))
    return op.Where(op.Equal(column, classes), narrow(op, values, 0, 1, 2), narrow(op, values, 0, 0, 1))


@rule("Trilu")
def triangle(op: Builder, node: Node) -> Value:
    """where(column - row >= k, x, 0), or <= k for the lower triangle."""
    x, k = node.inputs[0], node.input("k") or op.constant(0)
    diagonal = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    keep = op.Greater(diagonal, k - 1) if node.arg("upper") else op.Less(diagonal, k + 1)
    return op.And(keep, x) if x.dtype == bool else op.Where(keep, x, 0)


@rule("EyeLike")
def eye_like(op: Builder, node: Node) -> Value:
    """A constant, since only the input's shape counts."""
    (x,) = node.inputs
    require(x.size <= MAX_SELECTOR, f"the matrix would have more than {MAX_SELECTOR:,} elements")
    return op.constant(np.eye(x.shape[0], x.shape[1], node.arg("k")), node.output.dtype)
