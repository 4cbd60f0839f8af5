"""A detector's box decoding, in the four axes that an NPU works in."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rkpatch import RESHAPES, Builder, Node, Value, require, rule
from rkpatch_ops.general.node_order import DECODED, is_box_head
from rkpatch_ops.helpers.indexing import sliced
from rkpatch_ops.helpers.layout import join
from rkpatch_ops.tiling.tiles import tiles
from rkpatch_speed.layers import again

MOST_CHANNELS, DEEPEST = 32, 6


@rule(*DECODED, for_speed=True)
def boxes_by_level(op: Builder, node: Node, x: Value, bins: Value, shares: Value, mean: Value) -> Value:
    """The expected value of each side's bins, on each level's own image. Only the four sides are then joined."""
    require(is_box_head(node.output, bins, shares, mean), "it is not the expected value of bins")
    (batch, sides, count, _), levels = bins.shape, []
    for level in tiles(x, x.rank - 1):
        image = level.node.inputs[0]
        is_flat = level.node.kind in RESHAPES and level.rank == 3 and image.rank == 4 and image.shape[:2] == x.shape[:2]
        require(is_flat, "its anchors are not the pixels of images")
        by_side = _softmax_of_channels(op, op.Reshape(image, [batch * sides, count, *image.shape[2:]]))
        levels.append(op.Reshape(again(op, mean.node, by_side), [batch, sides, level.shape[2]]))
    return join(op, levels, 2)


def _softmax_of_channels(op: Builder, x: Value) -> Value:
    if op.opset >= 13:
        return op.Softmax(x, axis=1)
    return op.Transpose(op.at(op.opset).Softmax(op.Transpose(x, perm=[0, 2, 3, 1]), axis=3), perm=[0, 3, 1, 2])


class Mixture(NamedTuple):
    """matrix @ x + offset, along the channels of x."""

    x: Value
    matrix: np.ndarray
    offset: np.ndarray


@rule("Concat", for_speed=True)
def channel_arithmetic_as_conv(op: Builder, node: Node) -> Value | None:
    """Sums and differences of a few channels of one tensor, as from a box's sides to its centre, are a 1 x 1 Conv."""
    y = node.output
    if y.rank not in (3, 4) or y.shape[1] > MOST_CHANNELS or y.dtype != np.float32 or node.arg("axis") % y.rank != 1:
        return None
    parts = [_mixture(part, DEEPEST) for part in node.inputs]
    if len({part.x for part in parts}) > 1 or parts[0].x.is_constant:
        return None
    matrix = np.concatenate([part.matrix for part in parts])
    require((np.count_nonzero(matrix, 1) > 1).any(), "it only moves channels, which a Conv does no faster")
    require(not (source := parts[0].x.producer) or source.kind not in RESHAPES, "a compiler would transpose its input")
    mixed = op.Conv(parts[0].x, matrix.reshape(*matrix.shape, *[1] * (y.rank - 2)), kernel_shape=[1] * (y.rank - 2))
    offset = np.concatenate([part.offset for part in parts], 1)
    return mixed + offset if offset.any() else mixed


def _mixture(y: Value, depth: int) -> Mixture:
    require(y.shape[1] <= MOST_CHANNELS, "it has many channels")
    node, whole = y.producer, Mixture(y, np.eye(y.shape[1]), np.zeros(y.shape))
    if node is None or not depth or y.is_output:
        return whole
    if (kept := _kept_channels(node, y)) is not None:
        x = node.inputs[0]
        require(x.shape[1] <= MOST_CHANNELS, "it has many channels")
        return Mixture(x, np.eye(x.shape[1])[kept], whole.offset)
    computed = [x for x in node.inputs if not x.is_constant]
    if node.kind not in ("Add", "Sub", "Mul", "Div") or any(x.shape != y.shape for x in computed):
        return whole
    first, *others = terms = [_mixture(x, depth - 1) for x in computed]
    if node.op in ("Mul", "Div"):
        k = node.inputs[1] if node.op == "Div" or node.inputs[1].is_constant else node.inputs[0]
        if not k.is_constant or k.size > 1 or not k.values.item():
            return whole
        factor = k.values.item() ** (-1 if node.op == "Div" else 1)
        return Mixture(first.x, first.matrix * factor, first.offset * factor)
    if any(other.x is not first.x for other in others):
        return whole
    a, b = (
        Mixture(first.x, 0 * first.matrix, whole.offset + x.values) if x.is_constant else terms.pop(0)
        for x in node.inputs
    )
    sign = -1 if node.op == "Sub" else 1
    return Mixture(first.x, a.matrix + sign * b.matrix, a.offset + sign * b.offset)


def _kept_channels(node: Node, y: Value) -> list[int] | None:
    """Those of its input that a Slice or a Split puts into y."""
    if node.kind == "Split" and node.arg("axis") % y.rank == 1:
        start = sum(part.shape[1] for part in node.outputs[: node.outputs.index(y)])
        return list(range(start, start + y.shape[1]))
    return list(kept[1]) if node.kind == "Slice" and list(kept := sliced(node)) == [1] else None
