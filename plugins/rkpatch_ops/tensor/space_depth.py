"""SpaceToDepth and DepthToSpace, and the strided or very long Slices that are also done in blocks."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.indexing import sliced
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import narrow, padded_slice, reshape, resized, transpose
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.polyphase import strided_tap

MAX_DEPTH = 512  # channels up to which a one-hot kernel, which has their square in weights, is small
ROW = 15  # so that the kernel that trims one is short


@rule("SpaceToDepth", "DepthToSpace")
def blocks_by_convolution(op: Builder, node: Node) -> Value:
    """A Conv or a ConvTranspose whose stride is the block, and whose one-hot kernel moves each element."""
    (x,), block = node.inputs, node.arg("blocksize")
    depth = max(x.shape[1], node.output.shape[1])
    _require_convolvable(node, x)
    require(depth <= MAX_DEPTH, f"it has more than {MAX_DEPTH} channels")
    if node.arg("mode") == "CRD":
        kernel = np.eye(depth).reshape(depth, -1, block, block)
    else:
        kernel = np.eye(depth).reshape(depth, block, block, -1).transpose(0, 3, 1, 2)
    kind = "Conv" if node.op == "SpaceToDepth" else "ConvTranspose"
    return op.call(kind, x, kernel, kernel_shape=[block, block], strides=[block, block])


@rule("SpaceToDepth", "DepthToSpace")
def blocks_by_transpose(op: Builder, node: Node) -> Value:
    """Give the rows and columns of a block axes of their own, and move those."""
    (x,), y, block = node.inputs, node.output, node.arg("blocksize")
    batch, channels, height, width = (x if node.op == "SpaceToDepth" else y).shape
    in_space = [batch, channels, height // block, block, width // block, block]
    to_depth = [0, 1, 3, 5, 2, 4] if node.arg("mode") == "CRD" else [0, 3, 5, 1, 2, 4]
    if node.op == "SpaceToDepth":
        return reshape(op, transpose(op, reshape(op, x, in_space), to_depth), y.shape)
    in_depth = reshape(op, x, [in_space[axis] for axis in to_depth])
    return reshape(op, transpose(op, in_depth, np.argsort(to_depth).tolist()), y.shape)


@rule("Slice")
def step_as_stride(op: Builder, node: Node) -> Value | None:
    """A plain Slice, then a depthwise one-hot Conv whose stride is the step."""
    x, kept = node.inputs[0], _kept(node)
    steps = [part.step for part in kept]
    if x.rank != 4 or steps[:2] != [1, 1] or min(steps) < 1 or max(steps) == 1:
        return None
    _require_convolvable(node, x)
    # A start within the first stride is a longer kernel, and the end need not be cut if no further window fits.
    lead = [part.start % part.step for part in kept]
    for axis, part in enumerate(kept):
        stop = x.shape[axis] if part[-1] + part.step >= x.shape[axis] else part[-1] + 1
        x = narrow(op, x, axis, part.start - lead[axis], stop)
    return strided_tap(op, x, lead[2:], [offset + 1 for offset in lead[2:]], steps[2:])


@rule("Slice")
def step_as_axis(op: Builder, node: Node) -> Value | None:
    """Reshape into blocks as long as the step, and take the same element of each."""
    y, kept = node.inputs[0], _kept(node)
    if min(part.step for part in kept) < 1 or max(part.step for part in kept) == 1:
        return None
    for axis, part in enumerate(kept):
        if part.step == 1:
            y = narrow(op, y, axis, part.start, part.stop)
            continue
        length = len(part) * part.step
        start = max(min(part.start, y.shape[axis] - length), part.start - part.step + 1, 0)
        shape = [math.prod(y.shape[:axis]), len(part), part.step, math.prod(y.shape[axis + 1 :])]
        blocks = reshape(op, padded_slice(op, y, axis, start, start + length), shape)
        element = narrow(op, blocks, 2, part.start - start, part.start - start + 1)
        y = reshape(op, element, resized(y, axis, len(part)))
    return y


@rule("Slice", last_resort=True)
def long_slice_by_rows(op: Builder, node: Node) -> Value | None:
    """Fold a very long last axis into short rows, keep whole rows, and let a one-hot Conv trim the last one."""
    x, (*others, kept) = node.inputs[0], _kept(node)
    if x.shape[-1] <= LONG_AXIS or kept.step != 1 or len(kept) == x.shape[-1]:
        return None
    _require_convolvable(node, x)
    require(all(part.step == 1 for part in others), "another axis has a step")
    for axis, part in enumerate(others):
        x = narrow(op, x, axis, part.start, part.stop)
    lead = -kept.start % ROW  # so that what is kept starts a row
    first, count = (lead + kept.start) // ROW, math.ceil(len(kept) / ROW)
    rows = narrow(op, _folded(op, x, lead), 2, first, first + count)
    return reshape(op, _unfolded(op, rows, len(kept)), node.output.shape)


def _folded(op: Builder, x: Value, lead: int) -> Value:
    """The last axis, after `lead` zeros, as [lines, 1, rows, ROW]."""
    # With the channels in the batch, a compiler does not see through the reshapes and restore the long slice.
    lines, length = math.prod(x.shape[:-1]), x.shape[-1]
    rows = math.ceil((lead + length) / ROW)
    padded = padded_slice(op, reshape(op, x, [lines, 1, 1, length]), 3, -lead, rows * ROW - lead)
    return reshape(op, padded, [lines, 1, rows, ROW])


def _unfolded(op: Builder, rows: Value, length: int) -> Value:
    """The rows end to end, trimmed to `length`."""
    lines, _, count, _ = rows.shape
    line, surplus = reshape(op, rows, [lines, 1, 1, count * ROW]), count * ROW - length
    return strided_tap(op, line, [0, 0], [1, surplus + 1], [1, 1]) if surplus else line


def _require_convolvable(node: Node, x: Value) -> None:
    require(x.dtype.kind == "f" and x.dtype.itemsize <= 4, f"Conv does not support {x.dtype}")
    require_finite(node, x)


def _kept(node: Node) -> list[range]:
    """The positions that a Slice keeps on every axis."""
    named = sliced(node)
    return [named.get(axis, range(size)) for axis, size in enumerate(node.inputs[0].shape)]
