"""Operators at the sizes of real models, where an axis, or one that the compiler makes, outgrows a register."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rkpatch_build.probe.catalogue.elementwise import GELUS
from rkpatch_build.probe.definitions import Example, Probe, example, form

# A compiler cuts a width above 8192 in two, but not in three.
WIDE, LONG = 16800, 8400
IS_WIDE = "y.rank > 1 and y.shape[-1] > 16360"
FUSED = f"inside('Mul(x, Sigmoid(x))', 'Mul(x, HardSigmoid(x))', {repr(GELUS)[1:-1]})"
PIXELS = "prod(x.shape[2:])"
SIZES = "zip(x.shape, y.shape)"
# No compiler moves a height that a Conv has just made.
UPRIGHT = "(x.producer == 'Conv' and x.rank == 4 and x.shape[2] == max(x.shape))"
# A compiler knows these two, and lays their tensors out in its own way.
IN_BOX_HEAD = (
    "inside('Softmax(Transpose(Reshape(_, _)))', 'Conv(Transpose(Softmax(_)), ...)')"
    " and max(x.shape) <= 16360 and 16 in x.shape"
)
ATTENDS = (
    "inside('MatMul(Softmax(...), _)', 'MatMul(Where(_, _, Softmax(...)), _)', 'MatMul(_, Transpose(Softmax(...)))')"
)


def probes() -> Iterator[Probe]:
    for family in (_arithmetic, _cuts, _pads, _softmaxes, _products, _reductions, _transposes, _windows):
        yield from (dataclasses.replace(item, counts_transposes=True) for item in family())


def _between(call: str, shape: Sequence[int], **tensors: Any) -> Example:
    """One operator inside a network, on the tensor `t`. At a graph's inputs and outputs, layouts differ."""
    body = call if " = " in call else f"u = {call} y = Tanh(u)"
    return example(f"t = Tanh(x) {body}", x=f"float{list(shape)}", **tensors)


def _arithmetic() -> Iterator[Probe]:
    is_bias = "any(z.constant for z in inputs) and any(z.producer in ('Conv', 'MatMul', 'Gemm') for z in inputs)"
    is_tensor = f"all(z.size > 1 for z in inputs) and not ({is_bias}) and not {FUSED}"
    for op in ("Add", "Sub", "Mul", "Max", "PRelu"):
        operand = "k" if op == "PRelu" else "x"
        line = _between(f"{op}(t, {operand})", (1, 4, WIDE), k=(4, 1))
        yield form(op, f"{IS_WIDE} and {is_tensor}", "with a width above 16360", line)
    for op in ("Add", "Sub", "Mul"):
        rows = _between(f"{op}(t, k)", (1, 16, 4, WIDE), k=np.linspace(0.5, 1, WIDE))
        when = f"{IS_WIDE} and y.rank > 3 and y.shape[-2] > 1 and any(1 < z.size < y.size for z in inputs)"
        yield form(op, when, "that broadcasts over rows wider than 16360", rows)
    scores = _between("u = Where(c, t, k) y = Softmax(u)", (1, 6, 197, 197), c=np.tri(197, dtype=bool), k=-1e4)
    yield form(
        "Where",
        "y.rank == 4 and x.constant and x.size < y.size and prod(y.shape[2:]) > 8192",
        "with a fixed mask over more than 8192 scores",
        scores,
    )
    one_head = "u = Where(c, t, k) p = Softmax(u) y = MatMul(p, v)"
    scores = _between(one_head, (1, 1, 577, 577), c=np.tri(577, dtype=bool), k=-1e4, v="float[1,1,577,16]")
    when = "y.rank == 4 and x.constant and x.size == y.size > 8192 and y.readers == ['Softmax']"
    yield form("Where", when, "with a fixed mask over more than 8192 scores of one head", scores)
    scaled = _between("BatchNormalization(t, g, b, m, v)", (1, 4, WIDE), g=(4,), b=(4,), m=(4,), v=np.ones(4))
    yield form("BatchNormalization", f"{IS_WIDE} and x.producer != 'Conv'", "with a width above 16360", scaled)


def _cuts() -> Iterator[Probe]:
    """The examples have the long axis last. Wherever a model has it, a compiler may move it there."""
    halves = "p, q = Split<axis=1>(t, s) y = Tanh(p) y1 = Relu(q)"
    thirds = "p, q, r = Split<axis=2>(t, s) y = Tanh(p) y1 = Relu(q) y2 = Sigmoid(r)"
    picks = "not x.constant and inputs[1].constant and "
    wide, long = (1, 4, WIDE), (1, 4, LONG)
    sliced = _between("Slice(t, s, e, s)", wide, s=[1], e=[3]), _between("Slice(t, s, e, s)", long, s=[2], e=[9])
    split = _between(halves, wide, s=[2, 2]), _between(thirds, wide, s=[5600] * 3)
    picked = _between("Gather<axis=1>(t, i)", wide, i=[1, 2]), _between("Gather<axis=2>(t, i)", long, i=[2, 3, 4])
    for op, given, (across, along) in (("Slice", "", sliced), ("Split", "", split), ("Gather", picks, picked)):
        given += f"x.dtype == 'float32' and x.size > max(x.shape) and not {UPRIGHT}"
        if op == "Split":
            given += " and not (x.rank == 4 and axis == 1 and y.readers == ['Conv'] and max(x.shape) == x.shape[1])"
        is_cut = "x.shape[axis] > 8192" if op == "Gather" else f"any(8192 < a != b for a, b in {SIZES})"
        is_cut += " and x.shape[axis] > 8192 + min(part.shape[axis] for part in outputs)" if op == "Split" else ""
        yield form(op, f"{given} and max(x.shape) > 16360", "with an axis above 16360", across, always_tried=True)
        yield form(op, f"{given} and {is_cut}", "along an axis above 8192", along, always_tried=True)
    column = example(
        "t = Conv<pads=[0,1,0,1]>(x, w) u = Slice(t, s, e, a) y = Tanh(u)",
        x=f"float[1,8,{WIDE},1]", w=(8, 8, 1, 3), s=[0], e=[2000], a=[2],
    )  # fmt: skip
    when = "x.rank == 4 and (y.shape[2] - 1) // 8192 < (x.shape[2] - 1) // 8192"
    yield form("Slice", when, "that leaves out a whole block of 8192 rows", column)
    # A compiler makes one Gather of these, along the long axis again.
    body = "r = Reshape(t, s) m = {} u = Reshape(m, flat) y = Conv(u, w)"
    tensors: dict[str, Any] = {"s": [1, 4, -1, 2], "flat": [1, 4, -1], "w": (4, 4, 3), "a": [0], "b": [1], "c": [3]}
    between = "x.producer == 'Reshape' and y.readers == ['Reshape']"
    halved = _between(body.format("Slice(r, a, b, c)"), (1, 4, LONG), **tensors)
    yield form(
        "Slice",
        f"{between} and max(x.sources[0].shape) > 8192 and x.shape[1] > 1",
        "between Reshapes of an axis above 8192",
        halved,
    )
    woven = _between(body.format("Transpose<perm=[0,1,3,2]>(r)"), (1, 4, LONG), **tensors)
    when = f"{between} and max(y.results[0].shape) > 8192 and prod(x.shape[-2:]) == max(y.results[0].shape)"
    when += " and perm[-1] == x.rank - 2 and x.shape[1] > 1"
    yield form("Transpose", when, "between Reshapes, within an axis above 8192", woven)
    when = "y.rank > 2 and any(part.shape[-1] > 16360 for part in inputs)"
    yield form("Concat", when, "of a part wider than 16360", _between("Concat<axis=1>(t, x)", (1, 4, WIDE)))
    when = "x.rank > 1 and 8192 < x.shape[1] != y.shape[1] and x.size == x.shape[1]"
    yield form("Slice", when, "of more than 8192 channels", _between("Slice(t, s, e, s)", (1, LONG, 1), s=[1], e=[-2]))
    flat = "x.producer and max(x.rank, y.rank) == 4 and x.shape[:2] == y.shape[:2] and x.shape[1] > 1"
    merged = _between("u = Reshape(t, s) y = Conv(u, w)", (1, 9, 384, 384), s=[1, 9, -1], w=(4, 9, 3))
    when = f"{flat} and x.shape[1] % 8 and {PIXELS} > 130900 and x.shape[-1] != y.shape[-1]"
    yield form("Reshape", when, "of more than 130900 pixels, whose channels fill no whole group", merged)
    yield from _wide_reshapes()


def _wide_reshapes() -> Iterator[Probe]:
    def reshaped(*shape: int) -> Example:
        line = (1, 16, math.prod(shape) // 16)
        return _between("u = Reshape(t, s) y = Conv(u, w)", line, s=list(shape), w=(8, shape[1], 1, 3))

    rows = "any(z.rank == 4 and z.shape[2] > 1 and z.shape[3] > 16360 and {} for z in (x, y))"
    words = "of rows wider than 16360, whose channels fill"
    yield form("Reshape", rows.format("z.shape[1] % 8"), f"{words} no whole group", reshaped(1, 4, 4, WIDE))
    yield form("Reshape", rows.format("z.shape[1] % 16 == 8"), f"{words} half a group", reshaped(1, 8, 2, WIDE))
    for op, call in (("Reshape", "Reshape(c, s)"), ("Flatten", "Flatten(c)")):
        tensors: dict[str, Any] = {"x": f"float[1,8,{LONG}]", "v": (1, 8, 1), "s": [1, -1], "w": (LONG, 4)}
        line = example(f"c = Conv(x, v) u = {call} y = MatMul(u, w)", **tensors)
        when = "y.rank == 2 < x.rank and x.shape[-1] > 8192 and y.shape[1] > 8192"
        yield form(
            op, f"{when} and any(op in ('MatMul', 'Gemm') for op in y.readers)", "of long lines for a product", line
        )


def _pads() -> Iterator[Probe]:
    def padded(shape: Sequence[int], axis: int) -> Example:
        return _between("Pad(t, p)", shape, p=[2 * (index == axis) for index in range(len(shape))] * 2)

    grows = "x.rank == 4 and 8192 < x.shape[{0}] != y.shape[{0}]"
    yield form("Pad", f"{grows.format(3)} and x.shape[2] > 1", "of rows longer than 8192", padded((1, 16, 4, LONG), 3))
    yield form("Pad", grows.format(2), "of a height above 8192", padded((1, 8, WIDE, 1), 2))
    yield form(
        "Pad",
        "x.rank == 4 and 8192 < x.shape[2] == y.shape[2]",
        "beside a height above 8192",
        padded((1, 1, WIDE, 4), 3),
    )
    line = example(
        "c = Conv(x, w) t = Pad(c, p) y = Tanh(t)", x=f"float[1,4,{2 * WIDE}]", w=(3, 4, 3), p=[0, 0, 1, 0, 0, 0]
    )
    when = "x.rank > 2 and 16360 < x.shape[-1] != y.shape[-1] and x.size > x.shape[-1]"
    yield form("Pad", when, "of lines longer than 16360", line)
    body = "c = Conv(x, v) r = Reshape(c, s) q = Pad(r, p) u = Reshape(q, flat) y = Conv(u, w)"
    both = example(
        body, x="float[1,8,6300]", v=(21, 8, 1), s=[1, 1, 21, -1], p=[0, 0, 2, 1] * 2, flat=[1, 25, -1], w=(4, 25, 1)
    )
    is_view = "x.producer == 'Reshape' and x.sources[0].rank == 3 and x.shape[1] == 1"
    yield form(
        "Pad",
        f"{is_view} and sum(a != b for a, b in {SIZES}) > 1",
        "of the channels and the length, in four axes",
        both,
    )
    body = "q = Pad(x, p) r = Reshape(q, s) t = Transpose<perm=[0,3,1,2]>(r) y = Conv(t, w)"
    audio = example(body, x="float[1,1,44100]", p=[0, 0, 0, 0, 0, 188], s=[1, 1, -1, 256], w=(8, 256, 1, 2))
    is_fed = "(not x.producer or x.producer == 'Reshape' and not x.sources[0].producer)"
    yield form("Pad", f"x.size == max(x.shape) > 16360 and {is_fed}", "of an input that is one long line", audio)
    body = body.replace("Pad(x, p)", "Concat<axis=2>(x, p)")
    audio = example(body, x="float[1,1,44100]", p=np.zeros((1, 1, 188)), s=[1, 1, -1, 256], w=(8, 256, 1, 2))
    when = f"any(x.size == max(x.shape) > 16360 and not x.constant and {is_fed} for x in inputs)"
    yield form("Concat", when, "of an input that is one long line", audio)
    many = "x.rank > 2 and x.shape[1] > 8192"
    yield form("Pad", many, "with more than 8192 channels", padded((1, LONG, 16), 1), padded((1, LONG, 16), 2))
    when = "x.rank == 4 and x.shape[3] > 16360 and x.shape[3] == y.shape[3]"
    yield form("Pad", when, "beside a width above 16360", padded((1, 16, 4, WIDE), 1))


def _softmaxes() -> Iterator[Probe]:
    def softmax(shape: Sequence[int], axis: int) -> Example:
        return _between(f"Softmax<axis={axis}>(t)", shape)

    last, lines = "axis % x.rank == x.rank - 1", "x.size // x.shape[axis]"
    logits = [text.format(x) for x in ("MatMul(_, _)", "Add(MatMul(_, _), _)") for text in ("{}", "Concat({}, ...)")]
    from_weights = f"inside{tuple(f'Softmax({x})' for x in (*logits, 'Gemm(...)'))}"
    classes = _between("m = MatMul(t, w) y = Softmax(m)", (1, 1, 16), w=(16, WIDE))
    yield form("Softmax", f"x.shape[axis] > 8192 and {from_weights}", "over more than 8192 classes", classes)
    long = f"x.shape[axis] > 8192 and not {from_weights}"
    yield form("Softmax", long, "along more than 8192 elements", softmax((1, 16, LONG), 2), softmax((1, WIDE, 4), 1))
    yield form(
        "Softmax",
        f"{last} and {lines} > 8192 and not {ATTENDS} and not ({IN_BOX_HEAD})",
        "of more than 8192 rows",
        softmax((1, WIDE, 2), 2),
    )
    flattened = example("Softmax<axis=1>(x)", 11, x="float[1,188,1001]")
    when = "opset < 13 and prod(x.shape[axis:]) > max(8192, x.shape[axis])"
    yield form("Softmax", when, "over several axes of more than 8192 elements, before opset 13", flattened)
    planes = (
        f"x.rank == 4 and axis % 4 > 1 and {PIXELS} > 8192 and x.shape[2] > 1 and not {ATTENDS} and not ({IN_BOX_HEAD})"
    )
    yield form("Softmax", planes, "within planes of more than 8192 elements", softmax((1, 8, 160, 160), 3))
    wide = f"x.rank == 3 and axis % 3 == 1 and {PIXELS} > 16360"
    yield form("Softmax", wide, "across the channels of a width above 16360", softmax((1, 4, WIDE), 1))
    yield form(
        "Softmax",
        "x.rank > 3 and x.shape[-1] > 16360 and x.shape[-2] > 1 and axis % x.rank < x.rank - 1",
        "across rows wider than 16360",
        _between("p = Softmax<axis=1>(t) y = Conv(p, w)", (1, 8, 4, 20000), w=(1, 8, 1, 1)),
    )
    wide = f"x.rank == 4 and axis % 4 == 1 and {PIXELS} > 8192 and not ({IN_BOX_HEAD})"
    yield form("Softmax", wide, "across the channels of more than 8192 pixels", softmax((1, 16, 4, LONG), 1))


def _products() -> Iterator[Probe]:
    by_weight, rows = "inputs[1].constant and inputs[1].rank == 2", "x.size // x.shape[-1]"
    vocabulary = _between("y = MatMul(t, w)", (1, 4, 16), w=(16, LONG))
    yield form("MatMul", f"{by_weight} and {rows} > 1 and y.shape[-1] > 8192", "to more than 8192 classes", vocabulary)
    vocabulary = _between("y = Gemm<transB=1>(t, w)", (24, 64), w=(8210, 64))
    yield form(
        "Gemm", "inputs[1].constant and y.shape[0] > 1 and y.shape[1] > 8192", "to more than 8192 classes", vocabulary
    )
    larger = _between("y = MatMul(t, w)", (1, 4, 16), w=(16, 32000))
    yield form("MatMul", f"{by_weight} and {rows} > 1 and y.shape[-1] > 18720", "to more than 18720 classes", larger)
    parts = _between(
        "p = MatMul(t, w) q = MatMul(t, v) y = Concat<axis=2>(p, q)", (1, 4, 16), w=(16, 16000), v=(16, 16001)
    )
    when = "y.size > y.shape[-1] > max(18720, x.shape[-1])"
    when += " and any(z.producer == 'MatMul' for part in inputs for z in [part] + part.sources)"
    yield form("Concat", when, "of products with more than 18720 classes", parts)
    for least, count in ((8192, LONG), (32700, 2 * WIDE)):
        anchors = _between("MatMul(t, w)", (1, count, 4), w=(4, 8))
        yield form("MatMul", f"{by_weight} and x.rank < 4 and {rows} > {least}", f"of more than {least} rows", anchors)
    deep = _between("MatMul(t, w)", (1, 40, 12000), w=(12000, 8))
    yield form("MatMul", f"{by_weight} and x.rank > 2 and x.shape[-1] > 8192", "of rows longer than 8192", deep)
    planes = f"{by_weight} and x.rank == 4 and x.shape[2] > 1 and {PIXELS} > 8192 and x.producer != 'Transpose'"
    large = _between("MatMul(t, w)", (1, 8, 160, 160), w=(160, 8))
    yield form("MatMul", planes, "within planes of more than 8192 elements", large)
    tall = _between("MatMul(t, w)", (1, 16, WIDE, 4), w=(4, 8))
    yield form("MatMul", f"{by_weight} and x.rank > 3 and x.shape[-2] > 8192", "of a height above 8192", tall)
    joiner = _between("y = MatMul(t, w)", (1, 1, 3, 16), w=(16, WIDE))
    yield form(
        "MatMul",
        f"{by_weight} and x.rank > 3 and y.shape[-1] > 16360",
        "in four axes, to more than 16360 classes",
        joiner,
    )


def _reductions() -> Iterator[Probe]:
    for op in ("ReduceMean", "ReduceSum"):
        one = "len(axes) == 1 and axes[0] % x.rank"
        across = _between(f"{op}(t, a)", (1, 9, 384, 384), a=[1]), _between(f"{op}(t, a)", (1, 9, 147456), a=[1])
        when = "len(axes) == 1 and prod(x.shape[axes[0] % x.rank + 1 :]) > 130000"
        yield form(op, when, "across more than 130000 lines", *across)
        when = f"{one} > 1 and x.rank == 4 and min(x.shape[2:]) > 1 and {PIXELS} > 8192"
        yield form(
            op, when, "within planes of more than 8192 elements", _between(f"{op}(t, a)", (1, 8, 160, 160), a=[3])
        )
        lines = _between(f"c = Conv(t, w) u = {op}(c, a) y = Mul(c, u)", (1, 21, WIDE), w=(21, 21, 1), a=[2])
        yield form(op, "len(axes) == 1 and x.shape[axes[0]] > 8192", "along more than 8192 elements", lines)
        when = f"{one} == x.rank - 1 and max(x.shape[:-1]) > 16360"
        yield form(op, when, "of more than 16360 rows", _between(f"{op}(t, a)", (1, 2 * WIDE, 4), a=[2]))
    sums = _between("c = Conv(t, w) y = CumSum(c, a)", (1, 9, 384, 192), w=(9, 9, 1, 1), a=2)
    yield form("CumSum", f"x.rank == 4 and axis % 4 > 1 and {PIXELS} > 8192", "within large planes", sums)


def _transposes() -> Iterator[Probe]:
    def turned(shape: Sequence[int], *perm: int) -> Example:
        point, call = [1] * (len(shape) - 2), f"Transpose<perm={list(perm)}>"
        weights: dict[str, Any] = {"w": (shape[1], 4, *point), "v": (4, shape[perm[1]], *point)}
        return example(f"t = Conv(x, w) u = {call}(t) y = Conv(u, v)", x=f"float{[1, 4, *shape[2:]]}", **weights)

    plain = "x.producer != 'MatMul' and 'MatMul' not in y.readers"
    planes = f"x.rank == 4 and perm[0] == 0 and {plain} and {PIXELS} > max(8192, x.shape[3]) and not ({IN_BOX_HEAD})"
    image = (1, 16, 160, 160)
    yield form(
        "Transpose",
        f"{planes} and perm == [0, 2, 1, 3] and not (x.producer == 'Reshape' and x.sources[0].shape[0] > 1)"
        " and 'Reshape' not in y.readers",
        "of the channels and the height, with over 8192 pixels",
        turned(image, 0, 2, 1, 3),
    )
    others = turned(image, 0, 2, 3, 1), turned(image, 0, 3, 1, 2)
    when = f"{planes} and perm[1] != 1 and perm != [0, 2, 1, 3]"
    yield form("Transpose", when, "that moves the channels of more than 8192 pixels", *others)
    swaps = f"perm == [0, 1, 3, 2] and {plain} and min(x.shape[2:]) > 1"
    yield form(
        "Transpose",
        f"{swaps} and x.shape[3] > 1024 and x.shape[1] > 1",
        "of rows longer than 1024",
        turned((1, 16, 3, 1600), 0, 1, 3, 2),
    )
    when = f"{swaps} and max(x.shape[2:]) > 100 and max(x.shape[2:]) % 2"
    when += " and min(x.shape[2:]) > 16 and min(x.shape[2:]) % 16"
    yield form("Transpose", when, "of planes with a long, odd side", turned((1, 8, 18, 413), 0, 1, 3, 2))
    frames = _between("r = Reshape(t, s) y = Conv(r, w)", (1, 25, 80, 80), s=[25, 1, 80, 80], w=(8, 1, 3, 3))
    when = (
        f"x.rank == 4 and x.shape[0] == 1 < x.shape[1] and y.shape == [x.shape[1], 1] + x.shape[2:] and {PIXELS} > 4096"
    )
    yield form("Reshape", when, "of large channels into a batch", frames)
    many = _between("y = Transpose<perm=[0,2,1]>(t)", (1, 2 * WIDE, 4))
    yield form("Transpose", "x.rank > 2 and x.shape[1] > 32700", "of more than 32700 rows", many)
    sides = turned((1, LONG, 16), 0, 2, 1), turned((1, 4, 2 * WIDE), 0, 2, 1)
    yield form("Transpose", f"x.rank == 3 and {plain} and x.shape[1] > 8192", "of more than 8192 rows", sides[0])
    yield form("Transpose", f"x.rank == 3 and {plain} and x.shape[2] > 16360", "of rows longer than 16360", sides[1])


def _windows() -> Iterator[Probe]:
    taller = _between('Resize(t, "", s)', (1, 8, 2 * WIDE, 1), s=[1.0, 1.0, 2.0, 1.0])
    yield form("Resize", "x.rank == 4 and 8192 < x.shape[2] != y.shape[2]", "of a height above 8192", taller)
    many = _between('Resize<mode="linear">(t, "", s)', (1, LONG, 4), s=[1.0, 1.0, 2.0])
    yield form(
        "Resize",
        "mode == 'linear' and x.rank > 2 and x.shape[1] > 8192",
        "in linear mode, with more than 8192 channels",
        many,
    )
    wider = _between('Resize<nearest_mode="ceil">(t, "", s)', (1, 8, LONG), s=[1.0, 1.0, 2.0])
    yield form(
        "Resize",
        "nearest_mode == 'ceil' and 8192 < x.shape[-1] != y.shape[-1]",
        "that rounds up along a width above 8192",
        wider,
    )
    for op in ("MaxPool", "AveragePool"):
        many = _between(f"{op}<kernel_shape=[3]>(t)", (1, LONG, 16))
        yield form(op, "x.shape[1] > 8192", "with more than 8192 channels", many)
    depthwise = _between(f"Conv<group={WIDE}>(t, w)", (1, WIDE, 1, 4), w=(WIDE, 1, 1, 3))
    yield form("Conv", "group > 16384", "in more than 16384 groups", depthwise)
    spread = _between("ConvTranspose<strides=[8], pads=[4,4]>(t, w)", (1, 8, 20000), w=(8, 2, 16))
    yield form("ConvTranspose", "x.shape[-1] > 8192 and y.shape[-1] > 130000", "to a width above 130000", spread)
