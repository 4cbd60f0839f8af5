"""Ways to write a node that mean nothing special in ONNX, and that an importer may still get wrong."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rkpatch_build.probe.definitions import Probe, example, form

CLIP = "float[1,4,5,6,6]"
WINDOW = ("kernel_shape", "strides", "dilations", "pads")


def probes() -> Iterator[Probe]:
    for family in (_defaults, _windows, _repeats, _neighbours, _options, _resizes):
        yield from family()


def _defaults() -> Iterator[Probe]:
    for op, name, unwritten in (
        ("ArgMax", "keepdims", example("ArgMax<axis=1>(x)")),
        ("ArgMin", "keepdims", example("ArgMin<axis=1>(x)")),
        ("LpNormalization", "axis", example("LpNormalization(x)")),
        ("MeanVarianceNormalization", "axes", example("MeanVarianceNormalization(x)")),
        ("Upsample", "mode", example("Upsample(x, s)", 9, s=[1.0, 1.0, 2.0, 2.0])),
    ):
        yield form(op, f"'{name}' not in written", f"with {name} left unwritten", unwritten)
    for op in ("Softmax", "LogSoftmax"):
        when = "opset < 13 and prod(x.shape[axis:]) > x.shape[-1]"
        yield form(op, when, "over several axes, before opset 13", example(f"{op}<axis=1>(x)", 11))


def _windows() -> Iterator[Probe]:
    bare = "'kernel_shape' not in written"
    words = "with kernel_shape left unwritten"
    yield form("ConvTranspose", bare, words, example("ConvTranspose<strides=[2,2]>(x, w)", w=(16, 8, 3, 3)))
    computed = example("Conv(x, w)", w="float[8,16,3,3]")
    yield form("Conv", f"{bare} and not inputs[1].constant", f"with computed weights, and {words[5:]}", computed)
    window = "kernel_shape=[3,3,3], strides=[2,2,2], dilations=[1,1,1], pads=[1,1,1,1,1,1]"
    doubled = example(f"ConvTranspose<{window}, output_padding=[1,1,1]>(x, w)", x=CLIP, w=(4, 4, 3, 3, 3))
    when = "x.rank > 4 and max(output_padding) > 0"
    yield form("ConvTranspose", when, "over three dimensions, with output_padding", doubled)
    grouped = example('Conv<group=2, auto_pad="SAME_UPPER">(x, w)', x="float[1,192,40]", w=(2, 96, 1))
    yield form(
        "Conv",
        "auto_pad != 'NOTSET' and (group > 1 or max(inputs[1].shape[2:]) == 1)",
        "in groups or of one tap, with auto_pad",
        grouped,
    )
    for op in ("Conv", "ConvTranspose"):
        when = f"x.rank > 4 and any(name not in written for name in {WINDOW})"
        volume = example(f"{op}<kernel_shape=[3,3,3]>(x, w)", x=CLIP, w=(4, 4, 3, 3, 3))
        yield form(op, when, "over three dimensions, with a part of its window left unwritten", volume)


def _repeats() -> Iterator[Probe]:
    for op, repeating in (
        ("BatchNormalization", example("BatchNormalization(x, s, s, s, v)", s=(16,), v=np.ones(16))),
        ("InstanceNormalization", example("InstanceNormalization(x, s, s)", s=(16,))),
        ("LayerNormalization", example("LayerNormalization<axis=-1, epsilon=0.001>(x, s, s)", s=(8,))),
        ("GroupNormalization", example("GroupNormalization<num_groups=4>(x, s, s)", 18, s=(4,))),
        ("Clip", example("t = Clip(x, k, k) y = Add(t, x)", k=0.1)),
        ("MatMul", example("MatMul(x, x)")),
        ("Where", example("Where(c, x, x)", c="bool[1,16,8,8]")),
        ("Resize", example("Resize(x, e, e, s)", 11, e=np.zeros(0), s=[1, 16, 16, 16])),
        *((op, example(f"t = {op}(x, x) y = Mul(t, x)", low=0.3)) for op in ("Sub", "Div", "Max", "Min", "Pow")),
        *((op, example(f"{op}(x, x)")) for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")),
    ):
        twice = "len(set(z for z in inputs if z)) < sum(1 for z in inputs if z)"
        yield form(op, twice, "with one tensor as two of its inputs", repeating)
    doubled = example("c = Conv(x, w) r = Reshape(c, s) y = Concat<axis=1>(r, r)", w=(8, 16, 8, 8), s=[1, 8])
    when = f"{twice} and x.producer in ('Reshape', 'Flatten', 'Squeeze', 'Unsqueeze') and x.rank < x.sources[0].rank"
    yield form("Concat", when, "of one Reshape's result, twice", doubled)


def _neighbours() -> Iterator[Probe]:
    """Importers fuse these with a neighbour."""
    for op in ("AveragePool", "MaxPool"):
        padded = example(f"t = Pad(x, p) y = {op}<kernel_shape=[3,3]>(t)", p=[0, 0, 1, 1] * 2)
        article = "an" if op.startswith("A") else "a"
        yield form("Pad", f"'{op}' in y.readers", f"before {article} {op}", padded)
    for op, bias in (("Gemm", ", b"), ("MatMul", "")):
        heads = f"t = Tanh(x) p = {op}(t, v{bias}) q = {op}(t, w{bias}) y = Add(p, q)"
        are_two = f"inside('Add({op}(x, ...), {op}(x, ...))') and not inside('Add(x, x)')"
        when = f"{are_two} and all(z.sources[1].constant for z in inputs)"
        yield form(
            "Add", when, f"of two {op}s of one tensor", example(heads, x="float[1,32]", v=(32, 8), w=(32, 8), b=(8,))
        )
    vector = example("m = MatMul(x, w) t = Pad(m, p) y = Tanh(t)", x="float[1,1,16]", w=(16, 100), p=[0] * 5 + [2])
    when = "x.rank == 3 and y.size == y.shape[2] and x.producer in ('MatMul', 'Add', 'Sub', 'Mul', 'Exp', 'Softmax')"
    yield form("Pad", when, "of a computed vector in three axes", vector)
    padded = example("a = Tanh(x) t = Pad(a, p) y = Conv(t, w)", p=[0, 0, 0, 0, 0, 0, 1, 1], w=(8, 16, 3, 3))
    when = "y.readers == ['Conv'] and mode == 'constant' and x.shape[:2] == y.shape[:2] and x.rank == 4"
    yield form("Pad", when, "of an image before a Conv", padded)
    joined = example("t = LpNormalization<axis=1>(x) y = Concat<axis=1>(t, x)")
    yield form("LpNormalization", "len(y.readers) > 0", "before another node", joined)
    turned = example("t = MatMul(x, w) y = LogSoftmax<axis=-1>(t)", x="float[1,1,3,16]", w=(16, 40))
    yield form("LogSoftmax", "axis < 0 and x.rank > 2 and x.producer", "with a negative axis", turned)
    body = "g = Gather<axis=2>(x, k) t = Div(g, z) y = Gather<axis=1>(t, i)"
    table = example(body, low=0.3, x="float[1,40,8]", z="float[1,40,1]", k=[0, 2, 4, 6], i=[[3, 1], [0, 2]])
    when = "inputs[1].constant and inputs[1].rank > 1 and x.producer in ('Add', 'Sub', 'Mul', 'Div')"
    yield form("Gather", when, "of a table of indices, after arithmetic", table, always_tried=True)
    body = "c = Conv(x, w) r = Reshape(c, s) t = Transpose<perm=[0,2,1,3]>(r) p = Softmax<axis=1>(t) y = Conv(p, v)"
    bins = example(body, x="float[1,8,40]", w=(32, 8, 3), s=[1, 4, 8, -1], v=(1, 8, 1, 1))
    when = "x.rank == 3 and inside('Transpose(Reshape(Conv(...), _))') and y.results[0].rank == 4"
    yield form("Conv", when, "over one axis, whose channels are then transposed", bins)
    of_depthwise = (
        "x.producer == 'Conv' and x.sources[1].shape[1] == 1 < x.sources[0].shape[1] and x.shape[1] != y.shape[1]"
    )
    for op, call in (("Slice", "Slice(c, s, e, s)"), ("Gather", "Gather<axis=1>(c, i)")):
        picked = example(
            f"c = Conv<group=16>(x, w) p = {call} y = Conv(p, v)",
            w=(16, 1, 1, 1),
            v=(4, 2, 3, 3),
            s=[1],
            e=[3],
            i=[1, 2],
        )
        yield form(op, of_depthwise, "of the channels of a depthwise Conv", picked, always_tried=True)
    is_row = "any(k.constant and k.rank == 1 < k.size == y.shape[1] for k in inputs) and y.rank > 2"
    words = "with a row of constants as long as the channels"
    biased = example("t = Conv(x, w) y = Add(t, k)", w=(8, 16, 1, 1), k=(8,))
    yield form("Add", f"{is_row} and any(z.producer == 'Conv' for z in inputs)", f"of a Conv {words}", biased)
    yield form("PRelu", is_row, words, example("PRelu(x, k)", x="float[1,8,8,8]", k=(8,)))
    is_folded = "z.producer == 'BatchNormalization' or z.producer == 'Add' and z.sources[1].constant"
    convs = f"for c in (z.sources[0] if {is_folded} else z for z in inputs) if c.producer == 'Conv'"
    when = f"sum(1 {convs}) > 1 and any(c.sources[1].shape[1] < c.sources[0].shape[1] {convs})"
    branches = "a = Conv<group=16>(x, w) r = Relu(x) b = Conv<group=16>(r, v)"
    for op in ("Add", "Sum"):
        summed = example(f"{branches} y = {op}(a, b)", w=(16, 1, 3, 3), v=(16, 1, 3, 3))
        yield form(op, when, "of two Convs, one of them in groups", summed)


def _options() -> Iterator[Probe]:
    bare = example("LayerNormalization<axis=-1, epsilon=0.001>(x, s)", s=(8,))
    yield form("LayerNormalization", "len(inputs) < 3 or not inputs[2]", "without a bias", bare)
    for op in ("Mean", "Min"):
        yield form(op, "len(inputs) == 1", "of one input", example(f"{op}(x)"))
    yield form("Clip", "opset > 10 and not any(inputs[1:])", "without bounds", example("t = Clip(x) y = Relu(t)"))
    crossed = example("t = Clip(x, a, b) y = Add(t, x)", a=0.5, b=-0.5)
    yield form("Clip", "inputs[1].least > inputs[2].least", "with min above max", crossed)
    for op in ("MaxPool", "AveragePool"):
        spread = example(f"{op}<kernel_shape=[2,2,2], strides=[2,2,2], dilations=[2,2,2], ceil_mode=1>(x)", x=CLIP)
        when = "x.rank > 4 and (ceil_mode or max(dilations) > 1)"
        yield form(op, when, "over three dimensions, with dilations or ceil_mode", spread)
    backwards = {"GatherND": "GatherND(x, i)", "ScatterND": "ScatterND(x, i, u)"}
    for op, call in backwards.items():
        yield form(op, "inputs[1].least < 0", "with a negative index", example(call, i=[[0, -1]], u=(1, 8, 8)))
    for op, operands in (
        ("ScatterND", {"i": [[0, 1]], "u": (1, 8, 8)}),
        ("ScatterElements", {"i": [[[[0]]]], "u": (1,) * 4}),
    ):
        reducing = (example(f'{op}<reduction="{how}">(x, i, u)', **operands) for how in ("mul", "max"))
        yield form(op, "reduction in ('mul', 'max', 'min')", "with a reduction other than add", *reducing)
    for op, call in (("Mod", "Mod(x, k)"), ("GatherElements", "GatherElements<axis=1>(x, i)")):
        whole = example(f"t = {call} y = Cast<to=1>(t)", x="int64[1,16]", i=[[3, 1]], k=5)
        yield form(op, "'int' in x.dtype", "of integers", whole)
    yield form("LpNormalization", "p == 1", "with p = 1", example("LpNormalization<axis=1, p=1>(x)"))
    smallest = example("y, y1 = TopK<largest=0>(x, k)", x="float[1,16]", k=[3])
    yield form("TopK", "largest == 0", "of the smallest", smallest)
    indices = example("OneHot(x, d, v)", x="int64[1,4,6]", d=8, v=[0.0, 1.0])
    yield form("OneHot", "x.rank > 2", "of more than two axes", indices)


def _resizes() -> Iterator[Probe]:
    """Which element is the nearest depends on two attributes, and a compiler may know only some of their pairs."""
    transform = "coordinate_transformation_mode"
    for when, words, coordinates, rounding in (
        (
            f"{transform} == 'asymmetric' and nearest_mode != 'floor'",
            "from corners, not rounded down",
            "asymmetric",
            "ceil",
        ),
        (f"{transform} == 'align_corners'", "with align_corners", "align_corners", "floor"),
        (
            f"'half_pixel' in {transform} and 'round' not in nearest_mode",
            "from centres, not rounded to the nearest",
            "half_pixel",
            "floor",
        ),
    ):
        call = f'Resize<{transform}="{coordinates}", nearest_mode="{rounding}">(x, "", "", s)'
        yield form(
            "Resize", f"mode == 'nearest' and {when}", f"in nearest mode {words}", example(call, s=[1, 16, 24, 24])
        )
    for when, words, attributes, sizes in (
        ("mode == 'nearest' and y.size < x.size", "in nearest mode that shrinks", "", [1, 16, 4, 4]),
        (
            f"{transform} == 'pytorch_half_pixel' and any(a > b == 1 for a, b in zip(x.shape, y.shape))",
            "with pytorch_half_pixel to a size of 1",
            f'<mode="linear", {transform}="pytorch_half_pixel">',
            [1, 16, 4, 1],
        ),
    ):
        yield form("Resize", when, words, example(f'Resize{attributes}(x, "", "", s)', s=sizes))
