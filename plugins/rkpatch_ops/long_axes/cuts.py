"""Cut, join and reshape tensors that have a long axis. An NPU takes one anywhere only as an image's height."""

from __future__ import annotations

import itertools
import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import around
from rkpatch_ops.helpers.indexing import pick, sliced
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import narrow, reshape, transpose
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.parts import (
    ALIGNMENT,
    MAX_BATCH,
    fenced_in_place,
    fenced_view,
)

MAX_PICKED = 512  # channels of a one-hot Conv


def _cut(node: Node) -> tuple[int, list[np.ndarray]] | None:
    """The one axis that a node cuts, and the positions that each of its outputs keeps."""
    x = node.inputs[0]
    if node.op == "Slice":
        cuts = [(axis, [np.array(kept)]) for axis, kept in sliced(node).items() if kept != range(x.shape[axis])]
        return cuts[0] if len(cuts) == 1 else None
    axis = node.arg("axis", 0) % x.rank
    if node.op == "Gather":
        return (axis, [node.inputs[1].values.ravel() % x.shape[axis]]) if node.inputs[1].is_constant else None
    stops = list(itertools.accumulate(part.shape[axis] for part in node.outputs))
    return axis, np.split(np.arange(x.shape[axis]), stops[:-1])


def _is_long(op: Builder, node: Node) -> bool:
    """A node of another opset waits, since that may be all that is wrong with it."""
    return not op.needs_respelling(node) and any(
        size > LONG_AXIS for value in (*node.reads, *node.writes) for size in value.shape
    )


@rule("Slice", "Split", "Gather", last_resort=True)
def cut_beside_long_axis(op: Builder, node: Node) -> list[Value] | None:
    """One-hot Convs pick from a short axis, as channels. Convs are the layers that take a long axis anywhere."""
    x = node.inputs[0]
    if not _is_long(op, node) or x.dtype != np.float32 or (cut := _cut(node)) is None or x.shape[cut[0]] > MAX_PICKED:
        return None
    (outer, length, inner), pickers = around(x, cut[0]), [np.eye(x.shape[cut[0]])[kept] for kept in cut[1]]
    require(all(map(len, pickers)), "a part is empty")
    require_finite(node, x)
    if outer <= MAX_BATCH:
        shape, swap = x.shape if x.rank == 4 and cut[0] == 1 else [outer, length, 1, inner], [0, 1, 2, 3]
    else:
        shape, swap = ([1, outer, 1, length], [0, 3, 2, 1]) if inner == 1 else ([1, outer, length, inner], [0, 2, 1, 3])
    image = transpose(op, reshape(op, x, shape), swap)
    parts = (op.Conv(image, picker[..., None, None], kernel_shape=[1, 1]) for picker in pickers)
    return [reshape(op, transpose(op, new, swap), old.shape) for new, old in zip(parts, node.outputs)]


@rule("Slice", "Split", "Gather", last_resort=True)
def cut_upright(op: Builder, node: Node) -> list[Value] | None:
    """The same cut of a long axis, on a view that has it as its height."""
    x = node.inputs[0]
    if not _is_long(op, node) or (cut := _cut(node)) is None:
        return None
    outer, length, inner = around(x, cut[0])
    if length <= inner or x.size == length:  # a compiler would lay one line out as channels
        return None
    is_turned = outer == 1 < inner  # an image of one channel has a layout of its own, which holds less
    if is_turned:
        turned = op.Transpose(reshape(op, x, [1, length, inner]), perm=[0, 2, 1])
        column = fenced_view(op, fenced_in_place(op, turned), [1, inner, length, 1])
    elif (column := fenced_view(op, x, [1, outer, length, inner])) is x:
        return None
    if node.op == "Split":
        parts = op.like_all(node, column, axis=2)
    elif len(kept := cut[1][0]) > 1 and len(steps := set(np.diff(kept).tolist())) == 1 and min(steps) > 0:
        parts = [narrow(op, column, 2, int(kept[0]), int(kept[-1]) + 1, min(steps))]
    else:
        parts = [pick(op, column, kept, 2)]
    if is_turned:
        parts = [transpose(op, fenced_in_place(op, reshape(op, part, part.shape[:3])), [0, 2, 1]) for part in parts]
    return [reshape(op, new, old.shape) for new, old in zip(parts, node.outputs)]


@rule("Slice", last_resort=True)
def slice_as_split(op: Builder, node: Node) -> Value | None:
    """One part of a Split along a long axis. Nothing reads the others."""
    x = node.inputs[0]
    if not _is_long(op, node) or (cut := _cut(node)) is None or x.shape[cut[0]] <= LONG_AXIS:
        return None
    axis, (kept,) = cut
    require(len(kept) and (np.diff(kept) == 1).all(), "it is not one plain range")
    sizes = int(kept[0]), len(kept), x.shape[axis] - int(kept[-1]) - 1
    return op.Split(x, list(filter(None, sizes)), axis=axis)[sizes[0] > 0]


@rule("Concat", last_resort=True)
def concat_upright(op: Builder, node: Node) -> Value | None:
    """The same Concat, of views that have a long last axis as their height."""
    y, axis = node.output, node.arg("axis") % node.output.rank
    if all(x.shape[-1] <= LONG_AXIS for x in node.inputs) or op.needs_respelling(node):
        return None
    is_along = axis == y.rank - 1
    require(is_along or math.prod(y.shape[:axis]) <= MAX_BATCH, f"it would take a batch of more than {MAX_BATCH}")
    views = [fenced_view(op, x, [1, *around(x, axis)] if is_along else [*around(x, axis), 1]) for x in node.inputs]
    return reshape(op, op.Concat(*views, axis=2 if is_along else 1), y.shape)


@rule("Reshape", last_resort=True)
def reshape_in_whole_groups(op: Builder, node: Node) -> Value | None:
    """The same Reshape of each channel, between Convs that fill the channels up to whole groups and pick them again."""
    x, y = node.inputs[0], node.output
    if min(x.rank, y.rank) < 3 or x.shape[:2] != y.shape[:2] or x.size <= LONG_AXIS or x.dtype != np.float32:
        return None
    if op.needs_respelling(node):
        return None
    channels = x.shape[1]
    require(channels % ALIGNMENT, "its channels fill whole groups")
    require_finite(node, x)
    fill = np.eye(channels + -channels % ALIGNMENT, channels)
    filled = op.Conv(x, fill.reshape(*fill.shape, *[1] * (x.rank - 2)))
    image = [y.shape[0], len(fill), math.prod(y.shape[2:-1]), y.shape[-1]]
    return reshape(op, op.Conv(fenced_view(op, filled, image), fill.T[..., None, None]), y.shape)
