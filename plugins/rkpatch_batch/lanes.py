"""Where the batch lives in a tensor, and how to move it.

Shapes here are those of one sample. A batch of B stretches one axis: its length `outer * inner` becomes
`outer * B * inner`. So heads merged after the batch have `outer` 1, and time merged before it has `outer` T.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from rkpatch import Builder, Value, absorbs_nan, bounds, require


class Lane(NamedTuple):
    axis: int
    outer: int = 1

    def position(self, shape: Sequence[int]) -> int:
        """The product of all that stands before the batch. No Reshape changes it."""
        return math.prod(shape[: self.axis]) * self.outer


class Batched(NamedTuple):
    value: Value
    lane: Lane

    @property
    def position(self) -> int:
        return self.lane.position(self.value.shape)


def lanes_at(shape: Sequence[int], position: int) -> list[Lane]:
    """The lanes of `shape` that lie at a position, the likeliest first: an axis of the batch's own."""
    before = [math.prod(shape[:axis]) for axis in range(len(shape))]
    lanes = [Lane(axis, position // size) for axis, size in enumerate(before) if position % size == 0]
    return sorted((lane for lane in lanes if shape[lane.axis] % lane.outer == 0), key=lambda lane: shape[lane.axis] > 1)


def output_lane(x: Batched) -> Lane:
    """An output is its samples one after the other, on an axis of their own where it has one."""
    shape, lane = x.value.shape, Lane(x.lane.axis)
    likeliest = lanes_at(shape, lane.position(shape))[0]
    return likeliest if shape[likeliest.axis] == 1 < shape[lane.axis] else lane


def target(shape: Sequence[int], lane: Lane) -> list[int]:
    """A Reshape's target that holds for any batch."""
    return [-1 if axis == lane.axis else size for axis, size in enumerate(shape)]


def reshape(op: Builder, x: Batched, shape: Sequence[int], lane: Lane | None = None) -> Batched:
    """Reshape each sample, and put the batch in `lane`, or else leave it where it lies."""
    require(shape, "one sample becomes a scalar, which has no axis for the batch")
    lane = lane or next(iter(lanes_at(shape, x.position)), Lane(0))
    if (x.value.shape, x.lane) == (tuple(shape), lane):
        return x
    value, size, start, goal = x.value, x.value.size, x.position, lane.position(shape)
    for stop in [goal] if max(start, goal) % min(start, goal) == 0 else [1, goal]:
        if stop != start:  # swap the batch with what lies between the two positions
            low, high = sorted((start, stop))
            middle = [-1, high // low] if start < stop else [high // low, -1]
            value = op.Transpose(op.Reshape(value, [low, *middle, size // high]), perm=[0, 2, 1, 3])
        start = stop
    return Batched(op.Reshape(value, target(shape, lane)), lane)


def spread(op: Builder, shared: Value, lane: Lane, like: Batched) -> Batched:
    """A copy of `shared` for each sample, made by adding a zero that has the batch's size."""
    require(shared.dtype.kind != "b" and like.value.dtype.kind != "b", "a constant mask would need a copy per sample")
    rows = reshape(op, like, [1, like.value.size], Lane(0)).value
    first = op.Gather(rows, [0], axis=1)  # a Slice would keep only the first sample in Acuity
    known = bounds(like.value)
    require(not (known.may_be_nan and absorbs_nan(like.value)), "a copy per sample would spread a guarded NaN")
    zero = (op.Clip(first, -1, 1) if known.may_be_infinite else first) * 0
    zero = zero if zero.dtype == shared.dtype else op.Cast(zero, to=shared.dtype)
    return reshape(op, Batched(zero + op.Reshape(shared, [1, shared.size]), Lane(0)), shared.shape, lane)
