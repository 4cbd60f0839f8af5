"""The Split that makes tiles and the Concat that ends them, in layouts that hold a long axis.

Each tile passes a fence there. Otherwise a compiler moves the tiles' Reshapes and Transposes onto the whole tensor.
"""

from __future__ import annotations

from rkpatch import Builder, Node, Value
from rkpatch_ops.helpers.axes import around
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.parts import fenced, fenced_view
from rkpatch_ops.tiling.tiles import tiles


def fenced_split(op: Builder, node: Node, axis: int) -> list[Value]:
    x, sizes = node.inputs[0], [y.shape[axis] for y in node.outputs]
    if _is_channels(x, axis):
        parts = op.Split(reshape(op, x, _as_channels(x)), sizes, axis=1)
    else:
        parts = op.Split(fenced_view(op, x, [1, *around(x, axis)]), sizes, axis=2)
    return [reshape(op, fenced(op, part), y.shape) for part, y in zip(parts, node.outputs)]


def fenced_concat(op: Builder, node: Node, axis: int) -> Value:
    y, parts = node.output, tiles(node.output, axis)
    if _is_channels(y, axis):
        views, place = [_as_channels(x) for x in parts], 1
    elif axis == y.rank - 1:
        views, place = [[1, x.size // x.shape[axis], 1, x.shape[axis]] for x in parts], 3
    else:
        views, place = [[1, *around(x, axis)] for x in parts], 2
    return reshape(op, op.Concat(*(fenced(op, reshape(op, *each)) for each in zip(parts, views)), axis=place), y.shape)


def _is_channels(x: Value, axis: int) -> bool:
    """A compiler takes the second axis for the channels."""
    return axis == 1 and x.rank <= 4


def _as_channels(x: Value) -> list[int]:
    return [*x.shape[:2], *(1, 1, *x.shape[2:])[-2:]]
