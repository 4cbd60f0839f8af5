"""The axes that a node works along, and four-dimensional views of them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rkpatch import Node, Value

SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


def reduced_axes(node: Node) -> list[int]:
    """The axes that a node with the argument `axes` reduces, from 0 and in order."""
    rank = node.inputs[0].rank
    everything = () if node.arg("noop_with_empty_axes") else range(rank)
    return sorted({axis % rank for axis in node.arg("axes") or everything})


def along(node: Node) -> list[int]:
    """The axes that a node with the argument `axis` works along. For some it is all from that one on."""
    rank, axis = node.inputs[0].rank, node.arg("axis")
    first = (axis[0] if isinstance(axis, list) else axis) % rank
    is_trailing = node.op in ("LayerNormalization", "RMSNormalization") or (node.op in SOFTMAXES and node.opset < 13)
    return list(range(first, rank)) if is_trailing else [first]


def kept_shape(x: Value, axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def around(x: Value, axis: int) -> tuple[int, int, int]:
    """How many elements lie before an axis, along it and after it."""
    return math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])


def neighbour_groups(axes: Sequence[int]) -> list[list[int]]:
    """Ascending axes, grouped with their neighbours: 0, 2, 3 gives [0] and [2, 3]."""
    groups: list[list[int]] = []
    for axis in axes:
        if axis - 1 not in axes:
            groups.append([])
        groups[-1].append(axis)
    return groups


def rectangle(area: int) -> tuple[int, int]:
    """The sides of the squarest rectangle of an area, the longer one first."""
    short = next(side for side in range(math.isqrt(area), 0, -1) if area % side == 0)
    return area // short, short


def four_dimensions(x: Value, run: Sequence[int]) -> tuple[list[int], int]:
    """A shape for x that has a run of its axes as the height or the width, and which of the two it is."""
    before, after = x.shape[: run[0]], x.shape[run[-1] + 1 :]
    batch, outer, inner = math.prod(before[:1]), math.prod(before[1:]), math.prod(after)
    length = math.prod(x.shape[axis] for axis in run)
    if inner > 1:
        return [batch, outer, length, inner], 2
    channels = math.prod(before[1:2])
    return [batch, channels, outer // channels, length], 3
