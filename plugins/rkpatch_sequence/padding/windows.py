"""Operators that read the neighbours of an element. Near the end of an open axis, those are in the padding."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from rkpatch import Builder, Node, require
from rkpatch_sequence.padding.bookkeeping import INDEX
from rkpatch_sequence.padding.mixing import extreme
from rkpatch_sequence.padding.padder import Padded, Padder, PaddingRule


def window(p: Padder, op: Builder, node: Node) -> Padded:
    x, *weights = (p[value] for value in node.inputs)
    require(1 not in x.axes and not any(w.axes for w in weights), "its channels or its weights have an open size")
    require(not any(value.is_used for value in node.outputs[1:]), "its indices are used")
    require(not node.arg("output_shape"), "it states the size of its result")
    spatial = [axis for axis in x.axes if axis > 1]
    x = p.without_gaps(op, x, spatial)
    axes, reach, overhanging = dict(x.axes), Fraction(0), []
    for axis in spatial:
        (size,), (span, stride, before, after) = x.axes[axis], _geometry(p, node, axis - 2, x.value.rank - 2)
        if node.op == "ConvTranspose":
            extra = (node.arg("output_padding") or {axis - 2: 0})[axis - 2]
            axes[axis] = (size.then(stride, span + extra - stride - before - after),)
            reach = max(reach, (Fraction(span, stride) + 1) / size.rate)
        else:
            rounding = (stride - 1) * node.arg("ceil_mode", 0)
            axes[axis] = (size.then(1, before + after - span + rounding + stride, stride),)
            reach = max(reach, (max(before, span - 1 - before) + stride - 1) / size.rate)
        if after or node.op == "ConvTranspose" or node.arg("ceil_mode"):
            overhanging.append(axis)
    result = p.same(node, p.filled(op, x, overhanging, extreme(x.value, -1) if node.op == "MaxPool" else 0))[0]
    if node.op == "AveragePool" and overhanging:
        require(not (node.arg("count_include_pad") and node.arg("ceil_mode")), "its last window has no fixed count")
        if not node.arg("count_include_pad"):
            ones = Padded(op.constant(np.ones((1, 1, *x.value.shape[2:])), result.dtype), x.axes)
            result = result / op.Clip(op.like(node, p.filled(op, ones, overhanging)), 1e-3)
    return Padded(result, axes, reach)


def _geometry(p: Padder, node: Node, index: int, count: int) -> tuple[int, int, int, int]:
    """The window's span, its stride, and the padding before and after, on one spatial axis."""
    kernel = (node.arg("kernel_shape") or p.shape(node.inputs[1])[2:])[index]
    dilation, stride = ((node.arg(name) or [1] * count)[index] for name in ("dilations", "strides"))
    span, automatic = dilation * (kernel - 1) + 1, node.arg("auto_pad", "NOTSET")
    if automatic.startswith("SAME"):
        require(stride == 1 and node.op != "ConvTranspose", "its automatic padding depends on the length")
        before = (span - (automatic == "SAME_UPPER")) // 2
        return span, 1, before, span - 1 - before
    pads = node.arg("pads") or [0] * 2 * count
    return span, stride, pads[index], pads[index + count]


def pad(p: Padder, op: Builder, node: Node) -> Padded:
    x, mode = p[node.inputs[0]], node.arg("mode")
    named, given = p.argument(node, "axes") or range(x.value.rank), p.argument(node, "pads")
    pads = {axis % x.value.rank: (given[index], given[index + len(named)]) for index, axis in enumerate(named)}
    changed = [axis for axis in x.axes if any(pads.get(axis, ()))]
    x = p.without_gaps(op, x, changed)
    axes = {**x.axes, **{axis: (x.axes[axis][0].then(b=sum(pads[axis])),) for axis in changed}}
    reach = max((max(map(abs, pads[axis])) / x.axes[axis][0].rate for axis in changed), default=Fraction(0))
    at_end = [axis for axis in changed if pads[axis][1] > 0]
    if mode == "constant":
        fill = np.ravel(p.argument(node, "constant_value", node.arg("value", 0)))
        return Padded(p.same(node, p.filled(op, x, at_end, fill[0] if fill.size else 0))[0], axes, reach)
    require(mode in ("edge", "reflect") or not changed, f"its mode is {mode}")
    (value,) = p.same(node, x.value)
    for axis in at_end:
        last = p.books.size(x.axes[axis]) + (pads[axis][0] - 1)
        places = op.constant(np.arange(value.shape[axis]), INDEX)
        indices = op.Min(places, last if mode == "edge" else last * 2 - places)
        value = op.Gather(value, p.books.clipped(indices, value.shape[axis]), axis=axis)
    return Padded(value, axes, 2 * reach)


def resize(p: Padder, op: Builder, node: Node) -> Padded:
    """By a whole factor. Past the end, interpolation repeats the last element."""
    x, wanted = p[node.inputs[0]], p.shape(node.output)
    factors = {axis: Fraction(wanted[axis], x.value.shape[axis]) for axis in x.axes}
    scaled = [axis for axis, factor in factors.items() if factor != 1]
    require(
        all(factors[axis].denominator == 1 for axis in scaled), "it does not enlarge an open axis by a whole factor"
    )
    how = node.arg("coordinate_transformation_mode", "asymmetric")
    require(not scaled or how in ("asymmetric", "half_pixel", "pytorch_half_pixel"), f"{how} depends on the length")
    x = p.without_gaps(op, x, scaled)
    is_repeat = node.arg("mode") == "nearest" and node.arg("nearest_mode", "floor") == (
        "floor" if how == "asymmetric" else "round_prefer_floor"
    )
    value = x.value
    for axis in () if is_repeat else scaled:
        places = op.constant(np.arange(value.shape[axis]), INDEX)
        value = op.Gather(value, op.Min(places, p.books.size(x.axes[axis]) - 1), axis=axis)
    sizes = node.input("sizes")
    named = p.argument(node, "axes") or range(len(wanted))
    inputs = [
        op.constant([wanted[axis] for axis in named], INDEX) if y is sizes else p[y].value for y in node.inputs[1:]
    ]
    axes = {**x.axes, **{axis: (x.axes[axis][0].then(factors[axis].numerator),) for axis in scaled}}
    reach = max((2 / x.axes[axis][0].rate for axis in scaled), default=Fraction(0))
    return Padded(p.same(node, value, *inputs)[0], axes, reach)


def stft(p: Padder, op: Builder, node: Node) -> Padded:
    x = p.without_gaps(op, p[node.inputs[0]], [1])
    require(x.axes.keys() == {1}, "its batch is an open axis")
    (size,), hop = x.axes[1], int(np.ravel(p.argument(node, "frame_step"))[0])
    frame = p.shape(taper)[0] if (taper := node.input("window")) else int(np.ravel(p.argument(node, "frame_length"))[0])
    return Padded(p.same(node, x.value)[0], {1: (size.then(1, hop - frame, hop),)}, frame / size.rate)


RULES: dict[str, PaddingRule] = {
    **dict.fromkeys(("AveragePool", "Conv", "ConvTranspose", "MaxPool"), window),
    **dict.fromkeys(("Resize", "Upsample"), resize),
    "Pad": pad,
    "STFT": stft,
}
