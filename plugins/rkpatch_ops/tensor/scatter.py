"""Operators that write elements by position."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, bounds, require, rule
from rkpatch_ops.helpers import indexing
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.numeric import FLOAT16_MAX_INTEGER

COMBINE = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
MAX_REPEATS = 64  # updates of one element that are combined one by one
MAX_MASK = 1 << 22  # elements of a comparison of every position with every index


@rule("ScatterElements", "ScatterND")
def scatter_mean_as_sums(op: Builder, node: Node) -> Value | None:
    """(x + the sum of its updates) / (1 + their number)"""
    if node.arg("reduction") != "mean":
        return None
    x, indices, updates = node.inputs
    require(x.dtype.kind == "f", "a mean of integers would be rounded")
    sliced = x.rank - indices.shape[-1] if node.op == "ScatterND" else 0  # the count is the same along these axes

    def ones(like: Value) -> Value:
        return op.constant(np.ones(like.shape[: like.rank - sliced] + (1,) * sliced), x.dtype)

    return op.like(node, reduction="add") / op.like(node, ones(x), indices, ones(updates), reduction="add")


@rule("ScatterElements", "ScatterND")
def scatter_as_slices(op: Builder, node: Node) -> Value | None:
    """Constant indices that form a grid, as in x[:, 2:4, ::2] = u: what stays and what is new, concatenated."""
    x, indices, updates = node.inputs
    reduction = node.arg("reduction", "none")
    if not indices.size:
        return x
    if not indices.is_constant or reduction == "mean" or (grid := _grid(node)) is None:
        return None
    require(all(len(set(positions)) == len(positions) for positions in grid), "some indices repeat")
    new = reshape(op, updates, [*map(len, grid), *x.shape[len(grid) :]])

    def write(old: Value, axis: int) -> Value:
        if axis == len(grid):
            return new if reduction == "none" else op.call(COMBINE[reduction], old, new)
        return indexing.overwrite(op, old, grid[axis], write(indexing.pick(op, old, grid[axis], axis), axis + 1), axis)

    return write(x, 0)


def _grid(node: Node) -> list[np.ndarray] | None:
    """The positions on each of the leading axes, if the indices are all their combinations, in order."""
    x, indices = node.inputs[0], node.inputs[1].values
    if node.op == "ScatterElements":
        axis = node.arg("axis") % x.rank
        positions = indexing.along_one_axis(x.shape, indices, axis)
        return None if positions is None else [*map(np.arange, x.shape[:axis]), positions]
    tuples = indices.reshape(-1, indices.shape[-1]) % x.shape[: indices.shape[-1]]
    grid = [column[np.sort(np.unique(column, return_index=True)[1])] for column in tuples.T]
    if math.prod(map(len, grid)) != len(tuples):
        return None
    return grid if (np.stack(np.meshgrid(*grid, indexing="ij"), -1).reshape(tuples.shape) == tuples).all() else None


@rule("ScatterElements", "ScatterND")
def scatter_as_gather(op: Builder, node: Node) -> Value | None:
    """Constant indices: each row of the result is picked from the data or from the combined updates."""
    reduction = node.arg("reduction", "none")
    if not node.inputs[1].is_constant or reduction == "mean":
        return None
    table, rows, updates = _as_rows(op, node)
    table, updates = (reshape(op, value, [1, 1, *value.shape]) for value in (table, updates))
    order = np.argsort(rows.values, kind="stable")
    targets, firsts, counts = np.unique(rows.values[order], return_index=True, return_counts=True)
    if reduction == "none":
        new = indexing.pick(op, updates, order[firsts + counts - 1], 2)
    else:
        require(counts.max() <= MAX_REPEATS, f"an element has more than {MAX_REPEATS} updates")
        new = indexing.pick(op, updates, order[firsts], 2)
        for repeat in range(1, counts.max()):
            (due,) = np.nonzero(counts > repeat)
            operands = indexing.pick(op, new, due, 2), indexing.pick(op, updates, order[firsts[due] + repeat], 2)
            new = indexing.overwrite(op, new, due, op.call(COMBINE[reduction], *operands), 2)
        new = op.call(COMBINE[reduction], indexing.pick(op, table, targets, 2), new)
    return reshape(op, indexing.overwrite(op, table, targets, new, 2), node.output.shape)


@rule("ScatterElements")
def scatter_elements_as_nd(op: Builder, node: Node) -> Value:
    """A ScatterND on the flattened data."""
    table, rows, updates = _as_rows(op, node)
    written = op.ScatterND(table, reshape(op, rows, [rows.size, 1]), updates, reduction=node.attrs.get("reduction"))
    return reshape(op, written, node.output.shape)


@rule("ScatterND")
def scatter_as_mask(op: Builder, node: Node) -> Value | None:
    """With hit[row, update] = (row == index): x + hit @ updates, and likewise for the other reductions."""
    if (reduction := node.arg("reduction", "none")) == "mean":
        return None
    table, rows, updates = _as_rows(op, node)
    (length, width), count = table.shape, rows.size
    size = length * count * (1 if reduction in ("add", "none") else width)
    require(size <= MAX_MASK, f"the mask would have more than {MAX_MASK:,} elements")
    require(table.dtype.kind == "f", "the data are not floats")
    hit = op.Equal(np.arange(length)[:, None], rows)
    if reduction == "add":
        require_finite(node, updates)
        written = table + op.Cast(hit, to=table.dtype) @ updates
    elif reduction == "none":
        written = _last_hit(op, table, hit, updates)
    else:
        written = _combined_hits(op, table, hit, updates, COMBINE[reduction])
    return reshape(op, written, node.output.shape)


def _last_hit(op: Builder, table: Value, hit: Value, updates: Value) -> Value:
    """Each row is the last update that hits it, or stays as it is."""
    numbers = np.arange(1, updates.shape[0] + 1)
    require(len(numbers) <= FLOAT16_MAX_INTEGER, f"it has more than {FLOAT16_MAX_INTEGER} updates")
    last = op.ReduceMax(op.Cast(hit, to=np.float32) * numbers, [1])
    number = op.Cast(last, to=np.int64)
    if bounds(updates).is_finite:
        chosen = op.Cast(op.Equal(number, numbers), to=table.dtype) @ updates
    else:
        chosen = op.Gather(op.Pad(updates, [1, 0, 0, 0]), reshape(op, number, [number.size]))
    return op.Where(op.Greater(last, 0), chosen, table)


def _combined_hits(op: Builder, table: Value, hit: Value, updates: Value, kind: str) -> Value:
    """The Mul, Max or Min of each row and the updates that hit it. Other updates are replaced by a neutral value."""
    length, width = table.shape
    neutral = 1 if kind == "Mul" else reshape(op, table, [length, 1, width])
    terms = op.Where(reshape(op, hit, [*hit.shape, 1]), updates, neutral)
    reducer = "ReduceProd" if kind == "Mul" else f"Reduce{kind}"
    return op.call(kind, table, op.call(reducer, terms, [1], keepdims=0))


def _as_rows(op: Builder, node: Node) -> tuple[Value, Value, Value]:
    """The data as a table, the row of each update, and the updates as a table."""
    x, indices, updates = node.inputs
    require(indices.size and x.size, "it has no indices")
    if node.op == "ScatterND":
        rows = indexing.tuple_offsets(op, x.shape[: indices.shape[-1]], indices)
    else:
        rows = indexing.element_offsets(op, x.shape, indices, node.arg("axis") % x.rank)
    count, width = rows.size, updates.size // rows.size
    return reshape(op, x, [x.size // width, width]), reshape(op, rows, [count]), reshape(op, updates, [count, width])


@rule("MaxUnpool")
def max_unpool_as_scatter(op: Builder, node: Node) -> Value:
    """Write the values into zeros, at their flat indices. With constant indices, pick them instead."""
    (x, indices, *_), y = node.inputs, node.output
    values = reshape(op, x, [1, x.size])
    if not indices.is_constant:
        zeros = op.Expand(np.zeros(1, x.dtype), [1, y.size])
        return reshape(op, op.ScatterElements(zeros, reshape(op, indices, [1, x.size]), values, axis=1), y.shape)
    sources = np.full(y.size, x.size)
    sources[indices.values.ravel()] = range(x.size)
    return reshape(op, indexing.pick(op, op.Pad(values, [0, 0, 0, 1]), sources, 1), y.shape)
