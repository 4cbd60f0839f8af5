"""Work on each of thousands of lines, where the long axis only counts them."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import along, around, reduced_axes
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import join, reshape
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.parts import (
    ALIGNMENT,
    LONGEST_PART,
    MAX_BATCH,
    cut_up,
    fenced,
    fenced_in_place,
    fenced_view,
    stretches,
)

LONGEST_TURNED_ROW = 1000  # each of its elements takes a group of 8 in a register
LONGEST_ODD_ROW = 100  # a compiler turns a longer one only in equal parts


@rule("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu", last_resort=True)
def pointwise_upright(op: Builder, node: Node) -> Value | None:
    """The same arithmetic, on views that have the long axis as their height."""
    y = node.output
    if max(y.shape, default=0) <= LONG_AXIS or op.needs_respelling(node) or node.opset < 7:
        return None
    axis = int(np.argmax(y.shape))
    split = max(axis - 1, 0)
    groups = [slice(split), slice(split, axis), slice(axis, axis + 1), slice(axis + 1, None)]
    whole = [math.prod(y.shape[group]) for group in groups]
    if whole[0] > 1 and all(x.size in (1, y.size) for x in node.inputs):
        groups[:2], whole[:2] = (slice(0), slice(axis)), (1, whole[0] * whole[1])
    if tuple(whole) == y.shape or (y.rank == 4 and axis == 2):
        return None
    require(whole[0] <= MAX_BATCH, f"it would take a batch of more than {MAX_BATCH}")
    views = []
    for x in node.inputs:
        shape = [math.prod(((1,) * (y.rank - x.rank) + x.shape)[group]) for group in groups]
        require(all(size in (1, full) for size, full in zip(shape, whole)), "it broadcasts along too many axes")
        views.append(x if x.size == 1 and x.rank <= 4 else fenced_view(op, x, shape))
    return reshape(op, op.like(node, *views), y.shape)


@rule("Transpose", last_resort=True)
def transpose_in_parts(op: Builder, node: Node) -> Value | None:
    """Cut the longest axis, transpose each part, and join the parts along that axis again."""
    (x,) = node.inputs
    perm = list(node.arg("perm", range(x.rank)[::-1]))
    if not 2 <= x.rank <= 4 or x.size <= LONGEST_TURNED_ROW or op.needs_respelling(node):
        return None
    axis = int(np.argmax(x.shape))
    over = x.shape[axis] / LONGEST_PART
    if x.rank == 4 and perm[1] != 1:  # where the channels move, the pixels of an image count as one axis
        for first, second in (sorted(perm[2:], key=x.shape.__getitem__, reverse=True), (2, 3)):
            if (pixels := x.shape[first] * x.shape[second] / LONGEST_PART) > 1:
                axis, over = first if x.shape[first] >= pixels else second, pixels
    if perm == [0, 1, 3, 2]:
        axis = 2 + int(np.argmax(x.shape[2:]))
        over = max(x.shape[3] / LONGEST_TURNED_ROW, x.shape[2] * x.shape[3] / LONGEST_PART)
    sizes = [stop - start for start, stop in stretches(x.shape[axis], max(int(x.shape[axis] / over), 1))]
    if perm == [0, 1, 3, 2] and sizes[-1] % 2 and sizes[-1] > LONGEST_ODD_ROW:
        sizes[-1:] = sizes[-1] - sizes[-1] % ALIGNMENT, sizes[-1] % ALIGNMENT
    if len(sizes) == 1:
        return None
    require_finite(node, x)
    parts = op.Split(x, sizes, axis=axis)
    turned = [fenced_in_place(op, op.Transpose(fenced_in_place(op, part), perm=perm)) for part in parts]
    return join(op, turned, perm.index(axis))


def _working_axis(node: Node) -> int | None:
    """The one axis along which a node mixes the elements of its first input."""
    x = node.inputs[0]
    if node.op == "MatMul":
        return x.rank - 1 if node.inputs[1].is_constant and node.inputs[1].rank == 2 else None
    axes = reduced_axes(node) if node.op.startswith("Reduce") else along(node)
    is_plain = len(axes) == 1 and len(node.outputs) == 1 and all(v.rank <= 1 for v in node.inputs[1:] if v)
    return axes[0] if is_plain else None


@rule("Softmax", "LogSoftmax", "LayerNormalization", "MatMul", "ReduceMean", "ReduceSum", last_resort=True)
def lines_in_parts(op: Builder, node: Node) -> Value | None:
    """The same operator for a few thousand of the lines along its axis at a time."""
    x = node.inputs[0]
    if x.size <= LONG_AXIS or op.needs_respelling(node) or (axis := _working_axis(node)) is None:
        return None
    outer, length, inner = around(x, axis)
    if x.rank == 4 and min(x.shape[2:]) > 1:  # whole rows or columns of an image need no Reshape
        require_finite(node, x)
        lines = 3 if axis == 2 else 2
        view, place, longest = x, axis, LONGEST_PART // x.shape[5 - lines]
    elif inner == 1:
        view, place, lines, longest = reshape(op, x, [1, outer, 1, length]), 3, 1, LONGEST_PART
    else:
        require(outer <= MAX_BATCH, f"it would take a batch of more than {MAX_BATCH}")
        view, place, lines, longest = fenced_view(op, x, [outer, length, inner, 1]), 1, 2, LONGEST_PART
    if view.shape[lines] <= longest:
        return None
    parts = [fenced(op, part) for part in cut_up(op, view, lines, max(longest, 1))]
    if node.op.startswith("Reduce"):
        results = [op.call(node.op, part, [place]) for part in parts]
    else:
        results = [op.like(node, part, **{} if node.op == "MatMul" else {"axis": place}) for part in parts]
    return reshape(op, join(op, [fenced(op, part) for part in results], lines), node.output.shape)
