"""Operators that make, move or pick elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from rkpatch import Builder, Node, Value, require
from rkpatch_sequence.padding.bookkeeping import INDEX
from rkpatch_sequence.padding.labels import aligned, broadcast_labels
from rkpatch_sequence.padding.padder import Axes, Padded, Padder, PaddingRule
from rkpatch_sequence.sizes import Layout, Size, joined


def shape(p: Padder, op: Builder, node: Node) -> Padded:
    x = node.inputs[0]
    sizes = [
        p.books.size(p.usual_layout(x, axis)) if axis in p.open_axes(x) else op.constant([size], INDEX)
        for axis, size in enumerate(p.shape(x))
    ]
    result = op.Concat(*sizes[node.arg("start", 0) : node.arg("end")], axis=0)
    p.whereabouts.append(result)
    return Padded(op.ReduceProd(result, keepdims=0) if node.op == "Size" else result)


def arange(p: Padder, op: Builder, node: Node) -> Padded:
    start, delta = (p[value].value for value in node.inputs[::2])
    layout = p.usual_layout(node.output, 0)
    steps = op.Cast(p.books.positions(layout), to=start.dtype) if start.dtype != INDEX else p.books.positions(layout)
    steps = steps if _is(delta, 1) else steps * delta
    result = steps if _is(start, 0) else op.Reshape(start, [1]) if steps.shape == (1,) else steps + start
    p.whereabouts.append(result)
    return Padded(result, _new_axes(p, node.output))


def _is(value: Value, number: int) -> bool:
    return value.is_constant and bool((value.values == number).all())


def _new_axes(p: Padder, value: Value) -> dict[int, Layout]:
    return {axis: p.usual_layout(value, axis) for axis in p.open_axes(value)}


def constant_of_shape(p: Padder, op: Builder, node: Node) -> Padded:
    return Padded(p.same(node, op.constant(p.shape(node.output), INDEX))[0], _new_axes(p, node.output))


def expand(p: Padder, op: Builder, node: Node) -> Padded:
    x, wanted = p[node.inputs[0]], p.shape(node.output)
    kept = {axis + len(wanted) - x.value.rank: layout for axis, layout in x.axes.items()}
    return Padded(p.same(node, x.value, op.constant(wanted, INDEX))[0], _new_axes(p, node.output) | kept)


def tile(p: Padder, op: Builder, node: Node) -> Padded:
    x, wanted = p[node.inputs[0]], p.shape(node.output)
    repeats = [after // max(before, 1) for before, after in zip(x.value.shape, wanted)]
    axes = {axis: layout * repeats[axis] for axis, layout in x.axes.items()}
    return Padded(p.same(node, x.value, op.constant(repeats, INDEX))[0], _new_axes(p, node.output) | axes)


def transpose(p: Padder, op: Builder, node: Node) -> Padded:
    x = p[node.inputs[0]]
    order = list(node.arg("perm", range(x.value.rank)[::-1]))
    return Padded(p.same(node)[0], {order.index(axis): layout for axis, layout in x.axes.items()})


def reshape(p: Padder, op: Builder, node: Node) -> Padded:
    x = p[node.inputs[0]]
    axes = _reshaped_axes(p, x.axes, x.value.shape, node.output)
    return Padded(op.Reshape(x.value, p.shape(node.output)), axes)


def _reshaped_axes(p: Padder, axes: Axes, before: Sequence[int], result: Value) -> dict[int, Layout]:
    """An open axis may take in or give up its neighbours: the outer ones repeat its layout, the inner ones scale it."""
    after, found = p.shape(result), {}
    require(len(axes) == len(p.open_axes(result)), "it merges two open axes, or divides one into two")
    for (old, layout), new in zip(sorted(axes.items()), p.open_axes(result)):
        outer = Fraction(math.prod(before[:old]), math.prod(after[:new]))
        inner = Fraction(after[new], before[old]) / outer
        period = len(layout) // outer.denominator
        require(layout == layout[:period] * outer.denominator, "it would spread the padding over several axes")
        scaled = [size.then(inner.numerator, 0, inner.denominator) for size in layout[:period]]
        found[new] = tuple(scaled * outer.numerator)
    return found


def concat(p: Padder, op: Builder, node: Node) -> Padded:
    rank = len(p.shape(node.output))
    axis, parts = node.arg("axis") % rank, [p[value] for value in node.inputs]
    labels = [[f"part {n}" if index == axis else index for index in range(rank)] for n in range(len(parts))]
    parts, layouts = aligned(p, op, parts, labels)
    axes = {index: layouts[index] for index in range(rank) if index in layouts}
    if axis in p.open_axes(node.output):
        axes[axis] = joined(size for x in parts for size in x.axes.get(axis, (Size.fixed(x.value.shape[axis]),)))
    return Padded(p.same(node, *(x.value for x in parts))[0], axes)


def split(p: Padder, op: Builder, node: Node) -> list[Padded]:
    x = p[node.inputs[0]]
    require(node.arg("axis") % x.value.rank not in x.axes, "it cuts along an open axis")
    return [Padded(value, x.axes) for value in p.same(node)]


def slice_(p: Padder, op: Builder, node: Node) -> Padded:
    x, first = p[node.inputs[0]], node.input("starts")
    count = len(node.arg("starts")) if first is None else p.shape(first)[0]
    for index, axis in enumerate(p.argument(node, "axes") or range(count)):
        x = _slice_axis(p, op, node, x, index, axis % x.value.rank)
    return x


def _slice_axis(p: Padder, op: Builder, node: Node, x: Padded, index: int, axis: int) -> Padded:
    step = (p.argument(node, "steps") or {index: 1})[index]
    starts, ends = (_bounds(p, node, name, index) for name in ("starts", "ends"))
    sizes = [shape[axis] for shape in p.shapes(node.inputs[0])]
    wanted = [shape[axis] for shape in p.shapes(node.output)]
    require(starts is not None and ends is not None, "its ends depend on the data")
    assert starts is not None and ends is not None
    firsts = [slice(start, None, step).indices(size)[0] for start, size in zip(starts, sizes)]
    if sizes == wanted and step == 1:
        return x
    old = x.axes.get(axis, (Size.fixed(sizes[0]),))
    others = {other: layout for other, layout in x.axes.items() if other != axis}
    is_open, room = len(set(wanted)) > 1, wanted[0]
    start = _segment_at(p, old, firsts, wanted) if step == 1 else None
    is_trimmed = len(old) == 1 and axis in x.axes and len(set(starts)) == len(set(ends)) == 1 and is_open and step > 0
    if is_trimmed:  # a few elements off each end
        layout: Layout = (old[0].then(1, min(ends[0], 0) - max(starts[0], 0) + step - 1, step),)
    else:
        layout = p.usual_layout(node.output, axis)
    axes = others | ({axis: layout} if is_open else {})
    stays = len(old) == len(layout) == 1 and len({f for f, n in zip(firsts, wanted) if n}) == 1
    if start is None and stays and (step > 0 or not is_open):
        start = firsts[0]
    p.is_local &= is_trimmed or (axis not in x.axes and not is_open)
    if start is not None and (len(layout) == 1):
        end = start + room * step
        value = op.Slice(x.value, [start], [end if end >= 0 else -(2**31)], [axis], [step])
        return Padded(value, axes, (start + abs(min(ends[0], 0)) + step) / old[0].rate if is_trimmed else Fraction(0))
    offsets = p.books.positions(layout)
    indices = (offsets if step == 1 else offsets * step) + _first_index(p, op, node, index, old, starts, firsts)
    if axis in x.axes or is_open:
        return Padded(p.taken(op, x, axis, indices), axes)
    return Padded(op.Gather(x.value, indices, axis=axis), axes)


def _bounds(p: Padder, node: Node, name: str, index: int) -> list[int] | None:
    """One end of a Slice on one axis, in each probe."""
    if (value := node.input(name)) is None:
        return [node.arg(name)[index]] * len(p.probes)
    arrays = p.values(value)
    return None if arrays is None else [int(array[index]) for array in arrays]


def _segment_at(p: Padder, layout: Layout, firsts: Sequence[int], sizes: Sequence[int]) -> int | None:
    """Where a whole segment starts in the padded axis, if the slice is one."""
    for number in range(len(layout)):
        if (p.totals(layout[:number]), p.totals(layout[number : number + 1])) == (tuple(firsts), tuple(sizes)):
            return firsts[0]
    return None


def _first_index(
    p: Padder, op: Builder, node: Node, index: int, layout: Layout, starts: Sequence[int], firsts: Sequence[int]
) -> Value:
    sizes = p.totals(layout)
    if len(set(firsts)) == 1:
        return op.constant(firsts[:1], INDEX)
    if len(from_end := {first - size for first, size in zip(firsts, sizes)}) == 1:
        return p.books.size(layout) + from_end.pop()
    given = op.Cast(op.Slice(p[node.inputs[1]].value, [index], [index + 1], [0]), to=INDEX)
    return given if min(starts) >= 0 else op.Clip(_from_start(p, op, given, layout), 0)


def _from_start(p: Padder, op: Builder, indices: Value, layout: Layout) -> Value:
    """A negative index counts from the end of the original's axis."""
    size = op.Reshape(p.books.size(layout), [1] * indices.rank)
    return indices + op.Cast(op.Less(indices, 0), to=INDEX) * size


def gather(p: Padder, op: Builder, node: Node) -> Padded:
    x, picks = (p[value] for value in node.inputs)
    axis, known = node.arg("axis") % x.value.rank, p.values(node.inputs[1])
    axes = {old + (old > axis) * (picks.value.rank - 1): layout for old, layout in x.axes.items() if old != axis}
    axes |= {axis + old: layout for old, layout in picks.axes.items()}
    if axis not in x.axes:
        is_safe = not picks.axes or known is None or np.abs(known[0]).max(initial=0) < x.value.shape[axis]
        return Padded(p.same(node)[0] if is_safe else p.taken(op, x, axis, picks.value), axes)
    if known and all(np.array_equal(k.ravel(), range(n)) for k, n in zip(known, p.totals(x.axes[axis]))):
        whole = _reshaped_axes(p, x.axes, x.value.shape, node.output)
        return Padded(op.Reshape(x.value, p.shape(node.output)), whole)
    p.is_local, indices = False, op.Cast(picks.value, to=INDEX)
    if known is None or any((k < 0).any() for k in known):
        indices = _from_start(p, op, indices, x.axes[axis])
    return Padded(p.taken(op, x, axis, indices), axes)


def one_hot(p: Padder, op: Builder, node: Node) -> Padded:
    x = p[node.inputs[0]]
    new = node.arg("axis") % (x.value.rank + 1)
    return Padded(p.same(node)[0], {axis + (axis >= new): layout for axis, layout in x.axes.items()})


def scatter_nd(p: Padder, op: Builder, node: Node) -> Padded:
    """PyTorch writes `mask[..., :n] = other` so, also where that is the whole mask."""
    data, indices, updates = node.inputs
    known = p.values(indices) or []
    grids = (np.moveaxis(np.indices(shape[: k.shape[-1]]), 0, -1) for k, shape in zip(known, p.shapes(data)))
    is_whole = known and all(np.array_equal(k.ravel(), grid.ravel()) for k, grid in zip(known, grids))
    require(is_whole and node.arg("reduction", "none") == "none", "it writes into a part of an open axis")
    x = p[updates]
    return Padded(op.Reshape(x.value, p.shape(data)), _reshaped_axes(p, x.axes, x.value.shape, data))


def trilu(p: Padder, op: Builder, node: Node) -> Padded:
    x, p.is_local = p[node.inputs[0]], False
    rank = x.value.rank
    rows, columns = (p.books.positions(x.axes.get(a, (Size.fixed(x.value.shape[a]),))) for a in (rank - 2, rank - 1))
    above = columns - op.Reshape(rows, [-1, 1])
    above = above - p[k].value if (k := node.input("k")) else above
    is_kept = op.Less(-1, above) if node.arg("upper") else op.Less(above, 1)
    return Padded(op.Where(is_kept, x.value, op.constant(0, x.value.dtype)), x.axes)


def gather_elements(p: Padder, op: Builder, node: Node) -> Padded:
    x, picks = (p[value] for value in node.inputs)
    axis = node.arg("axis") % x.value.rank
    require(axis not in x.axes, "it picks along an open axis")
    labels = broadcast_labels([x.value.rank] * 2)
    labels[1][axis] = "picked"
    (x, picks), _ = aligned(p, op, [x, picks], labels)
    return Padded(p.same(node, x.value, picks.value)[0], picks.axes)


RULES: dict[str, PaddingRule] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), reshape),
    **dict.fromkeys(("Shape", "Size"), shape),
    "Concat": concat,
    "ConstantOfShape": constant_of_shape,
    "Expand": expand,
    "Gather": gather,
    "GatherElements": gather_elements,
    "OneHot": one_hot,
    "Range": arange,
    "ScatterND": scatter_nd,
    "Slice": slice_,
    "Split": split,
    "Tile": tile,
    "Transpose": transpose,
    "Trilu": trilu,
}
