"""Operators that cut, join, repeat or pass on a tensor."""

from __future__ import annotations

import itertools
import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers import indexing
from rkpatch_ops.helpers.layout import join, narrow, reshape, resized
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS

MAX_POSITIONS = 4096  # that a Gather may list in the place of a Slice
MAX_COPIES = 64  # that a Concat may join in the place of an Expand


def _cuts(node: Node) -> dict[int, range]:
    """The positions that a Slice keeps, for each axis that it changes."""
    return {axis: kept for axis, kept in indexing.sliced(node).items() if kept != range(node.inputs[0].shape[axis])}


def _cut(op: Builder, x: Value, axis: int, kept: range) -> Value:
    stop = kept[-1] + 1 if kept.step > 0 else kept[-1] - 1 if kept[-1] else -x.shape[axis] - 1
    return op.Slice(x, [kept.start], [stop], [axis], [kept.step])


@rule("Slice")
def slice_in_four_axes(op: Builder, node: Node) -> Value | None:
    """One Slice for each axis, on data whose other axes are merged."""
    x = node.inputs[0]
    if x.rank <= 4:
        return None
    for axis, kept in _cuts(node).items():
        if axis == 0 and x.size // x.shape[0] > LONG_AXIS:  # as for Q, K and V, which would make one very long row
            part = _cut(op, reshape(op, x, [x.shape[0], math.prod(x.shape[1:-2]), *x.shape[-2:]]), 0, kept)
        else:
            part = _cut(op, indexing.axis_as_height(op, x, axis), 2, kept)
        x = reshape(op, part, resized(x, axis, len(kept)))
    return x


@rule("Slice")
def slice_as_gather(op: Builder, node: Node) -> Value | None:
    """A step, forwards or backwards, as a Gather of the positions that it visits."""
    x, cuts = node.inputs[0], _cuts(node)
    if all(step == 1 for step in node.arg("steps", [])):
        return None
    for axis, kept in cuts.items():
        if kept.step == 1 or len(kept) == 1:
            x = narrow(op, x, axis, kept[0], kept[-1] + 1)
        else:
            require(len(kept) <= MAX_POSITIONS, f"it visits more than {MAX_POSITIONS} positions")
            x = op.Gather(x, list(kept), axis=axis)
    return x


@rule("Slice")
def slice_axis_by_axis(op: Builder, node: Node) -> Value:
    """One Slice for each axis, with bounds that lie inside it."""
    x = node.inputs[0]
    for axis, kept in _cuts(node).items():
        x = _cut(op, x, axis, kept)
    return x


@rule("(Add | Div | Mul | Sub)(part := (Slice | Split)(whole, ...), k)")
def arithmetic_before_cut(op: Builder, node: Node, part: Value, whole: Value, k: Value) -> Value | None:
    """f(x[a:b], k) = f(x, k)[a:b], for a constant number k."""
    if not k.is_constant or k.size != 1 or k.rank > part.rank:
        return None
    cut = part.node
    return op.like_all(cut, op.call(node.op, whole, k))[cut.outputs.index(part)]


@rule("Slice")
def range_as_gather(op: Builder, node: Node) -> Value:
    """A Gather of the positions that it keeps, for each axis that it cuts."""
    x = node.inputs[0]
    for axis, kept in _cuts(node).items():
        require(len(kept) <= MAX_POSITIONS, f"it keeps more than {MAX_POSITIONS} positions")
        x = op.Gather(x, np.array(kept, np.int64), axis=axis)
    return x


@rule("Split")
def split_with_sizes(op: Builder, node: Node) -> list[Value] | None:
    """The same Split, with the size of each part written out."""
    if node.input("split") or "split" in node.attrs:
        return None
    return op.Split(node.inputs[0], axis=node.arg("axis", 0), outputs=len(node.outputs))


@rule("Split")
def split_as_slices(op: Builder, node: Node) -> list[Value]:
    """A Slice for each part."""
    x, axis = node.inputs[0], node.arg("axis", 0)
    stops = list(itertools.accumulate(part.shape[axis] for part in node.outputs))
    return [narrow(op, x, axis, start, stop) for start, stop in zip([0, *stops], stops)]


@rule("Concat")
def concat_without_empty_parts(op: Builder, node: Node) -> Value | None:
    """The Concat of the inputs that have elements, or the only one."""
    parts = [part for part in node.inputs if part.size]
    is_plain = not parts or 1 < len(parts) == len(node.inputs)
    return None if is_plain else join(op, parts, node.arg("axis"))


@rule("Concat")
def concat_in_four_axes(op: Builder, node: Node) -> Value | None:
    """The Concat of inputs whose other axes are merged."""
    y = node.output
    if y.rank <= 4 or not all(part.size for part in node.inputs):
        return None
    parts = [indexing.axis_as_height(op, part, node.arg("axis")) for part in node.inputs]
    return reshape(op, op.Concat(*parts, axis=2), y.shape)


def _repeats(op: Builder, node: Node) -> tuple[Value, dict[int, int]]:
    """An Expand's input at the output's rank, and how often each axis is repeated."""
    x, shape = node.inputs[0], node.output.shape
    require(math.prod(shape), "its output is empty")
    x = reshape(op, x, (1,) * (len(shape) - x.rank) + x.shape)
    return x, {axis: shape[axis] for axis in reversed(range(x.rank)) if x.shape[axis] != shape[axis]}


@rule("ConstantOfShape")
def fill_as_expand(op: Builder, node: Node) -> Value:
    """The one value, expanded. That serves where the result is too large to store as a constant."""
    fill = np.reshape(node.arg("value", np.float32(0)), [1] * node.output.rank)
    return op.Expand(op.constant(fill, fill.dtype), node.output.shape)


@rule("Expand")
def expand_as_concat(op: Builder, node: Node) -> Value:
    """Copies side by side, along each axis that grows."""
    x, repeats = _repeats(op, node)
    for axis, count in repeats.items():
        require(count <= MAX_COPIES, f"it would take more than {MAX_COPIES} copies")
        x = op.Concat(*[x] * count, axis=axis)
    return x


@rule("Expand")
def expand_as_product(op: Builder, node: Node) -> Value:
    """x * ones, along each axis that grows."""
    x, repeats = _repeats(op, node)
    require(x.dtype.kind == "f", "the data are not floats")
    for axis, count in repeats.items():
        x = x * np.ones([count if other == axis else 1 for other in range(x.rank)])
    return x


@rule("Flatten", "Identity", "Squeeze", "Unsqueeze")
def as_reshape(op: Builder, node: Node) -> Value:
    """A Reshape to the output's shape."""
    require(node.output.size, "its output is empty")
    return op.Reshape(node.inputs[0], np.array(node.output.shape, np.int64))


@rule("Dropout")
def no_dropout(op: Builder, node: Node) -> list[Value]:
    """x, and a mask that keeps everything."""
    x, masks = node.inputs[0], [mask for mask in node.outputs[1:] if mask.is_used]
    require(not node.arg("training_mode") or not node.arg("ratio"), "it is in training mode")
    require(not masks or node.opset >= 12, "before opset 12, runtimes differ on what its mask holds")
    return [x, *(op.Expand(op.constant(True), x.shape) for _ in masks)]
