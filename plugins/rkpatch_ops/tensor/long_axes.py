"""Operators on thousands of anchors, classes or samples. An NPU takes a long axis only as an image's height."""

from __future__ import annotations

import functools
import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import along, reduced_axes
from rkpatch_ops.helpers.indexing import sliced
from rkpatch_ops.helpers.layout import join, narrow, reshape
from rkpatch_ops.helpers.long_axes import LONGEST_PART, cut_up, fenced, fenced_view, stretches
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS

MAX_BATCH = 64  # a compiler repeats a layer's commands for each sample


def _around(x: Value, axis: int) -> tuple[int, int, int]:
    """How many elements lie before an axis, along it and after it."""
    return math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])


def _upright(x: Value, axis: int) -> tuple[list[int], int]:
    """A shape whose height is this axis, or the long one after it; and where the axis is then."""
    outer, length, inner = _around(x, axis % x.rank)
    if inner <= LONG_AXIS:
        return [1, outer, length, inner], 2
    require(outer <= MAX_BATCH, f"it would take a batch of more than {MAX_BATCH}")
    return [outer, length, inner, 1], 1


@rule("Slice", "Split", "Concat", "Gather", last_resort=True)
def long_axis_upright(op: Builder, node: Node) -> list[Value] | None:
    """The same cut or join, on a view that has the long axis as its height."""
    data = node.inputs if node.op == "Concat" else node.inputs[:1]
    x, cuts = data[0], {}
    if node.op == "Slice":
        cuts = {axis: kept for axis, kept in sliced(node).items() if kept != range(x.shape[axis])}
    if max(size for v in (x, *node.writes) for size in (*v.shape, 0)) <= LONG_AXIS or op.needs_respelling(node):
        return None
    if node.op == "Slice" and (len(cuts) != 1 or any(kept.step < 0 for kept in cuts.values())):
        return None
    axis = next(iter(cuts), node.arg("axis", 0)) % x.rank
    shapes, (place, *_) = zip(*(_upright(value, axis) for value in data))
    if (list(x.shape), axis) == (shapes[0], place):
        return None
    views = [fenced_view(op, node, value, shape) for value, shape in zip(data, shapes)]
    if node.op == "Slice":
        results = [narrow(op, views[0], place, cuts[axis].start, cuts[axis].stop, cuts[axis].step)]
    elif node.op == "Gather":
        results = [op.Gather(views[0], reshape(op, node.inputs[1], [node.inputs[1].size]), axis=place)]
    else:
        results = op.like_all(node, *views, axis=place)
    return [reshape(op, new, old.shape) for new, old in zip(results, node.outputs)]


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
        views.append(x if x.size == 1 and x.rank <= 4 else fenced_view(op, node, x, shape))
    return reshape(op, op.like(node, *views), y.shape)


@rule("Transpose", last_resort=True)
def transpose_in_parts(op: Builder, node: Node) -> Value | None:
    """Cut the longest axis, transpose each part, and join the parts along that axis again."""
    (x,) = node.inputs
    perm = list(node.arg("perm", range(x.rank)[::-1]))
    if not 2 <= x.rank <= 4 or x.size <= LONG_AXIS:
        return None
    # In four axes the pixels of one image count as one axis.
    planes = [{axis} for axis in range(x.rank)] + ([{2, 3}, set(perm[2:])] if x.rank == 4 else [])
    excess = [(math.prod(x.shape[axis] for axis in plane) / LONGEST_PART, plane) for plane in planes]
    over, plane = max(excess[: x.rank + 1], key=lambda pair: pair[0])
    over, plane = (over, plane) if over > 1 else excess[-1]
    axis = 2 if plane == {2, 3} and x.shape[2] >= over else max(plane, key=x.shape.__getitem__)
    if over <= 1:
        return None
    parts = cut_up(op, x, axis, max(int(x.shape[axis] / over), 1))
    turned = [_apart(op, node, op.Transpose(_apart(op, node, part), perm=perm)) for part in parts]
    return join(op, turned, perm.index(axis))


def _apart(op: Builder, node: Node, x: Value) -> Value:
    """A part, fenced so that a compiler does not join it to the others before or after the work on it."""
    image = [*x.shape[:-1], 1, x.shape[-1]] if x.rank < 4 else x.shape
    return reshape(op, fenced(op, node, reshape(op, x, [1] * (4 - len(image)) + list(image))), x.shape)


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
    require(inner == 1 or outer <= MAX_BATCH, f"it would take a batch of more than {MAX_BATCH}")
    shape, place, lines = ([1, outer, 1, length], 3, 1) if inner == 1 else ([outer, length, inner, 1], 1, 2)
    is_flat = x.rank < 4 or list(x.shape) == shape
    if is_flat and shape[lines] <= LONG_AXIS:
        return None
    parts = cut_up(op, reshape(op, x, shape) if is_flat and inner == 1 else fenced_view(op, node, x, shape), lines)
    parts = [fenced(op, node, part) for part in parts] if len(parts) > 1 else parts
    if node.op.startswith("Reduce"):
        results = [op.call(node.op, part, [place]) for part in parts]
    else:
        results = [op.like(node, part, **{} if node.op == "MatMul" else {"axis": place}) for part in parts]
    return reshape(op, join(op, [fenced(op, node, part) for part in results], lines), node.output.shape)


@rule("Add(MatMul(a, b), bias)", "MatMul(a, b)")
def matmul_by_columns(op: Builder, node: Node, a: Value, b: Value, bias: Value | None = None) -> Value | None:
    """A (B1 B2 ...) = (A B1, A B2, ...), each for at most 8192 of a last layer's classes."""
    if not b.is_constant or b.rank != 2 or a.rank > 3 or b.shape[1] <= LONG_AXIS:
        return None
    if bias and not (bias.is_constant and bias.shape == b.shape[1:]):
        return None
    require(all(reader.op == "Softmax" for reader in node.output.readers), "other layers would meet the wide result")
    parts = [(a @ narrow(op, b, 1, *stretch), stretch) for stretch in stretches(b.shape[1])]
    return op.Concat(*(y + narrow(op, bias, 0, *stretch) if bias else y for y, stretch in parts), axis=-1)


@rule("Softmax", last_resort=True)
def long_softmax_in_parts(op: Builder, node: Node) -> Value | None:
    """exp(x - max(x)) / sum(exp(x - max(x))), with the maximum and the sum gathered from parts of a long axis."""
    x, (axis, *others) = node.inputs[0], along(node)
    if others or x.shape[axis] <= LONG_AXIS or op.needs_respelling(node):
        return None
    parts = cut_up(op, x, axis)
    peak = op.ReduceMax(op.Concat(*(op.ReduceMax(part, [axis]) for part in parts), axis=axis), [axis])
    powers = [op.Exp(part - peak) for part in parts]
    share = 1 / functools.reduce(op.Add, (op.ReduceSum(power, [axis]) for power in powers))
    return op.Concat(*(power * share for power in powers), axis=axis)
