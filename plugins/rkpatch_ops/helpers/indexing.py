"""Reading and writing by index, for the rules on Gather, Scatter and Slice."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rkpatch import Builder, Node, Value, require
from rkpatch_ops.helpers.layout import join, narrow, reshape
from rkpatch_ops.helpers.numeric import cast

FEW_RUNS = 8  # up to which slices and a Concat are simpler than a Gather


def runs(positions: ArrayLike) -> list[tuple[int, int]]:
    """The start and stop of each stretch of consecutive positions."""
    flat = np.ravel(positions)
    return [(int(run[0]), int(run[-1]) + 1) for run in np.split(flat, np.flatnonzero(np.diff(flat) != 1) + 1)]


def sliced(node: Node) -> dict[int, range]:
    """The positions that a Slice keeps, for each axis that it names."""
    shape, starts = node.inputs[0].shape, node.arg("starts")
    axes, steps = node.arg("axes", range(len(starts))), node.arg("steps", [1] * len(starts))
    kept = {}
    for axis, start, step in zip(axes, starts, steps):
        length = shape[axis]
        first = min(max(start + length if start < 0 else start, 0), length - 1 if step < 0 else length)
        kept[axis % len(shape)] = range(first, first + step * node.output.shape[axis], step)
    require(node.output.size, "its output is empty")
    return kept


def pick(op: Builder, x: Value, positions: ArrayLike, axis: int) -> Value:
    """x[positions] along one axis, for positions from 0."""
    if len(stretches := runs(positions)) > FEW_RUNS:
        return op.Gather(x, np.ravel(positions), axis=axis)
    return join(op, [narrow(op, x, axis, *run) for run in stretches], axis)


def overwrite(op: Builder, x: Value, positions: ArrayLike, new: Value, axis: int) -> Value:
    """x, but with x[positions] = new along one axis."""
    length = x.shape[axis]
    sources = np.arange(length)
    sources[np.ravel(positions)] = length + 1 + np.arange(new.shape[axis])  # the gap keeps x's runs apart from new's
    if len(stretches := runs(sources)) > FEW_RUNS:
        return op.Gather(op.Concat(x, new, axis=axis), sources - (sources > length), axis=axis)
    parts = [
        narrow(op, x, axis, start, stop)
        if start < length
        else narrow(op, new, axis, start - length - 1, stop - length - 1)
        for start, stop in stretches
    ]
    return join(op, parts, axis)


def axis_as_height(op: Builder, x: Value, axis: int) -> Value:
    """x in four axes, with `axis` as the height and the batch kept first.

    NPUs support the longest axes there, and compilers pick channels with a convolution, whose weights may be huge.
    """
    before, (length, *after) = x.shape[: axis % x.rank], x.shape[axis % x.rank :]
    return reshape(op, x, [math.prod(before[:1]), math.prod(before[1:]), length, math.prod(after)])


def from_zero(op: Builder, indices: Value, lengths: ArrayLike) -> Value:
    """Indices that count from the end, counted from the start."""
    if indices.is_constant:
        whole = indices.values.astype(np.int64)
        return op.constant(whole + (whole < 0) * np.asarray(lengths))
    indices = cast(op, indices, np.int64)
    return indices + op.Cast(op.Less(indices, 0), to=np.int64) * np.asarray(lengths)


def element_offsets(op: Builder, shape: Sequence[int], indices: Value, axis: int) -> Value:
    """Where in the flat data each index of GatherElements or ScatterElements points."""
    grid = list(np.indices(indices.shape, sparse=True))
    grid[axis] = np.zeros_like(grid[axis][(0,) * indices.rank])
    base = sum(along * math.prod(shape[index + 1 :]) for index, along in enumerate(grid))
    return from_zero(op, indices, shape[axis]) * math.prod(shape[axis + 1 :]) + base


def tuple_offsets(op: Builder, shape: Sequence[int], indices: Value) -> Value:
    """Which row each index tuple of GatherND or ScatterND means, once the axes of `shape` are merged."""
    counted = from_zero(op, indices, shape)
    columns = [narrow(op, counted, -1, index, index + 1) for index in range(len(shape))]
    rows = columns[0]
    for length, column in zip(shape[1:], columns[1:]):
        rows = rows * length + column
    return reshape(op, rows, indices.shape[:-1])


def along_one_axis(shape: Sequence[int], indices: np.ndarray, axis: int) -> np.ndarray | None:
    """The positions that GatherElements' or ScatterElements' indices stand for, if they are the same on each line."""
    lines = np.moveaxis(indices % shape[axis], axis, -1).reshape(-1, indices.shape[axis])
    is_whole = len(lines) * shape[axis] == math.prod(shape)
    return lines[0] if is_whole and (lines == lines[0]).all() else None
