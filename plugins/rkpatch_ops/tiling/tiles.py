"""A tiled tensor is a Concat of its tiles. A reader that takes the tiles leaves that Concat unused."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from rkpatch import Builder, Value, require
from rkpatch_ops.helpers.layout import join
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.parts import MAX_PARTS, stretches


def long_axis(x: Value) -> int | None:
    axes = [axis for axis, size in enumerate(x.shape) if size > LONG_AXIS]
    require(len(axes) < 2, "it has several long axes")
    return axes[0] if axes else None


def tiles(x: Value, axis: int) -> list[Value]:
    node = x.producer
    is_joined = node and node.kind == "Concat" and node.arg("axis") % x.rank == axis
    return [tile for part in x.node.inputs for tile in tiles(part, axis)] if is_joined else [x]


def edges(*operands: tuple[Value, int]) -> list[int]:
    """Where to cut some tensors, each along its axis: where any of them is cut already, and within long tiles."""
    known = sorted({edge for x, axis in operands for edge in _edges(tiles(x, axis), axis)})
    found = [0, *(start + stop for start, end in itertools.pairwise(known) for _, stop in stretches(end - start))]
    require(len(found) <= MAX_PARTS + 1, f"it would take more than {MAX_PARTS} tiles")
    return found


def cut(op: Builder, x: Value, axis: int, at: Sequence[int]) -> list[Value]:
    """The stretch of x between each two neighbouring edges."""
    old = tiles(x, axis)
    pieces: list[tuple[int, Value]] = []  # each with its start
    for tile, (start, stop) in zip(old, itertools.pairwise(_edges(old, axis))):
        own = [start, *(edge for edge in at if start < edge < stop), stop]
        sizes = [last - first for first, last in itertools.pairwise(own)]
        pieces += zip(own, op.Split(tile, sizes, axis=axis) if len(sizes) > 1 else [tile])
    return [
        join(op, [piece for first, piece in pieces if start <= first < stop], axis)
        for start, stop in itertools.pairwise(at)
    ]


def _edges(parts: Sequence[Value], axis: int) -> list[int]:
    return [0, *itertools.accumulate(part.shape[axis] for part in parts)]
