"""Operators on thousands of anchors, classes or samples. An NPU takes a long axis only as an image's height."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from rkpatch import RESHAPES, Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import along, reduced_axes
from rkpatch_ops.helpers.indexing import pick, sliced
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import join, narrow, reshape, transpose
from rkpatch_ops.helpers.long_axes import (
    ALIGNMENT,
    LONGEST_PART,
    cut_up,
    fenced,
    fenced_in_place,
    fenced_view,
    stretches,
)
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS

MAX_PICKED = 512  # channels of a one-hot Conv
MAX_BATCH = 64  # a compiler repeats a layer's commands for each sample


def _around(x: Value, axis: int) -> tuple[int, int, int]:
    """How many elements lie before an axis, along it and after it."""
    return math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])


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


def _is_long(node: Node) -> bool:
    return any(size > LONG_AXIS for value in (*node.reads, *node.writes) for size in value.shape)


@rule("Slice", "Split", "Gather", last_resort=True)
def cut_beside_long_axis(op: Builder, node: Node) -> list[Value] | None:
    """One-hot Convs pick from a short axis, as channels. Convs are the layers that take a long axis anywhere."""
    x = node.inputs[0]
    if not _is_long(node) or x.dtype != np.float32 or (cut := _cut(node)) is None or x.shape[cut[0]] > MAX_PICKED:
        return None
    (outer, length, inner), pickers = _around(x, cut[0]), [np.eye(x.shape[cut[0]])[kept] for kept in cut[1]]
    require(all(map(len, pickers)), "a part is empty")
    require_finite(node, x)
    if outer > MAX_BATCH:
        image = transpose(
            op,
            reshape(op, x, [1, outer, inner, length] if inner == 1 else [1, outer, length, inner]),
            [0, 3, 2, 1] if inner == 1 else [0, 2, 1, 3],
        )
    else:
        image = x if x.rank == 4 and cut[0] == 1 else reshape(op, x, [outer, length, 1, inner])
    parts = [op.Conv(image, picker[..., None, None], kernel_shape=[1, 1]) for picker in pickers]
    if outer > MAX_BATCH:
        parts = [transpose(op, part, [0, 3, 2, 1] if inner == 1 else [0, 2, 1, 3]) for part in parts]
    return [reshape(op, new, old.shape) for new, old in zip(parts, node.outputs)]


@rule("Slice", "Split", "Gather", last_resort=True)
def cut_upright(op: Builder, node: Node) -> list[Value] | None:
    """The same cut of a long axis, on a view that has it as its height."""
    x = node.inputs[0]
    if not _is_long(node) or op.needs_respelling(node) or (cut := _cut(node)) is None:
        return None
    outer, length, inner = _around(x, cut[0])
    if length <= inner:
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


@rule("Concat", last_resort=True)
def concat_upright(op: Builder, node: Node) -> Value | None:
    """The same Concat, of views that have a long last axis as their height."""
    y, axis = node.output, node.arg("axis") % node.output.rank
    if y.shape[-1] <= LONG_AXIS or op.needs_respelling(node):
        return None
    is_along = axis == y.rank - 1
    require(is_along or math.prod(y.shape[:axis]) <= MAX_BATCH, f"it would take a batch of more than {MAX_BATCH}")
    views = [fenced_view(op, x, [1, *_around(x, axis)] if is_along else [*_around(x, axis), 1]) for x in node.inputs]
    return reshape(op, op.Concat(*views, axis=2 if is_along else 1), y.shape)


@rule("Reshape", last_resort=True)
def reshape_in_whole_groups(op: Builder, node: Node) -> Value | None:
    """The same Reshape of each channel, between Convs that fill the channels up to whole groups and pick them again."""
    x, y = node.inputs[0], node.output
    if min(x.rank, y.rank) < 3 or x.shape[:2] != y.shape[:2] or x.size <= LONG_AXIS or x.dtype != np.float32:
        return None
    channels = x.shape[1]
    require(channels % ALIGNMENT, "its channels fill whole groups")
    require_finite(node, x)
    fill = np.eye(channels + -channels % ALIGNMENT, channels)
    filled = op.Conv(x, fill.reshape(*fill.shape, *[1] * (x.rank - 2)))
    image = [y.shape[0], len(fill), math.prod(y.shape[2:-1]), y.shape[-1]]
    return reshape(op, op.Conv(fenced_view(op, filled, image), fill.T[..., None, None]), y.shape)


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
    if not 2 <= x.rank <= 4 or x.size <= LONG_AXIS:
        return None
    # In four axes the pixels of one image count as one axis.
    planes = [{axis} for axis in range(x.rank)] + ([{2, 3}, set(perm[2:])] if x.rank == 4 and perm[1] != 1 else [])
    excess = [(math.prod(x.shape[axis] for axis in plane) / LONGEST_PART, plane) for plane in planes]
    over, plane = max(excess[: x.rank + 1], key=lambda pair: pair[0])
    over, plane = (over, plane) if over > 1 else excess[-1]
    axis = 2 if plane == {2, 3} and x.shape[2] >= over else max(plane, key=x.shape.__getitem__)
    if over <= 1:
        return None
    parts = cut_up(op, x, axis, max(int(x.shape[axis] / over), 1))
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
    outer, length, inner = _around(x, axis)
    if x.rank == 4 and min(x.shape[2:]) > 1:  # whole rows or columns of an image need no Reshape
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


LAST_LAYERS = ("Add(MatMul(a, b), bias)", "MatMul(a, b)", "Gemm(a, b, bias)", "Gemm(a, b)")


def _logits_in_parts(op: Builder, y: Value, a: Value, b: Value, bias: Value | None) -> list[Value] | None:
    """The columns of a fully connected layer `y` with over 8192 of them, in parts of three axes."""
    layer = y.node
    if not b.is_constant or b.rank != 2 or y.shape[-1] <= LONG_AXIS:
        return None
    if bias and not (bias.is_constant and bias.shape == y.shape[-1:]):
        return None
    if layer.op == "Gemm":
        require(layer.arg("alpha") == layer.arg("beta") == 1 and not layer.arg("transA"), "it is no plain layer")
        b = transpose(op, b, [1, 0]) if layer.arg("transB") else b
    rows = reshape(op, a, [1, a.size // a.shape[-1], a.shape[-1]])
    parts = [(rows @ narrow(op, b, 1, *stretch), stretch) for stretch in stretches(y.shape[-1])]
    return [part + narrow(op, bias, 0, *stretch) if bias else part for part, stretch in parts]


@rule(*LAST_LAYERS)
def classes_in_parts(op: Builder, node: Node, a: Value, b: Value, bias: Value | None = None) -> Value | None:
    """A (B1 B2 ...) = (A B1, A B2, ...), each for at most 8192 of a last layer's classes."""
    if (parts := _logits_in_parts(op, node.output, a, b, bias)) is None:
        return None
    later = _downstream(node.output.readers)
    require(all(each.op in (*RESHAPES, "Softmax") for each in later), "other layers would meet the wide result")
    return reshape(op, op.Concat(*parts, axis=-1), node.output.shape)


def _downstream(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from _downstream([reader for value in node.writes for reader in value.readers])


@rule(*(f"Softmax({layer})" for layer in LAST_LAYERS), "Softmax", last_resort=True)
def long_softmax_in_parts(op: Builder, node: Node, **layer: Value) -> Value | None:
    """exp(x - max(x)) / sum(exp(x - max(x))), with the maximum and the sum gathered from parts of a long axis."""
    x, (axis, *others) = node.inputs[0], along(node)
    if math.prod(x.shape[each] for each in (axis, *others)) <= LONG_AXIS or op.needs_respelling(node):
        return None
    if not layer:
        parts = cut_up(op, reshape(op, x, [*x.shape[:axis], math.prod(x.shape[axis:])]) if others else x, axis)
    elif axis == x.rank - 1 and (logits := _logits_in_parts(op, x, layer["a"], layer["b"], layer.get("bias"))):
        parts, axis = logits, 2
    else:
        return None
    peak = op.ReduceMax(op.Concat(*(op.ReduceMax(part, [axis]) for part in parts), axis=axis), [axis])
    powers = [op.Exp(part - peak) for part in parts]
    share = 1 / functools.reduce(op.Add, (op.ReduceSum(power, [axis]) for power in powers))
    return reshape(op, op.Concat(*(power * share for power in powers), axis=axis), x.shape)
