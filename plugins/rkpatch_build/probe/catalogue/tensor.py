"""Layout operators, gathers, scatters and type conversions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rkpatch_build.probe.definitions import MAP, Example, Probe, example, form, operator

VOLUME = "float[1,3,4,4,6]"
HIGH_RANK = "of more than four axes"
WEIGHTS = "DequantizeLinear(...)"
CONSTANT = "inputs[1].constant"


def probes() -> Iterator[Probe]:
    for family in (_reshaping, _slicing, _joining, _gathering, _scattering, _converting):
        yield from family()


def _reshaping() -> Iterator[Probe]:
    yield from (operator(op, example(f"t = {op}(x) y = Relu(t)")) for op in ("Identity", "Dropout"))
    yield operator("Reshape", example("Reshape(x, s)", s=[1, 16, 4, 16]))
    yield operator("Flatten", example("Flatten(x)", x="float[1,16,1,1]"))
    yield operator("Squeeze", example("Squeeze(x, a)", x="float[1,16,1,8]", a=[2]))
    yield operator("Unsqueeze", example("Unsqueeze(x, a)", x="float[1,16,8]", a=[2]))
    yield operator("Transpose", example("Transpose<perm=[0,2,3,1]>(x)"))
    yield operator("Tile", example("Tile(x, r)", r=[1, 1, 2, 2]))


def _slice(axis: int, start: int, end: int, step: int = 1, x: str = MAP) -> Example:
    return example("Slice(x, s, e, a, t)", x=x, s=[start], e=[end], a=[axis], t=[step])


def _slicing() -> Iterator[Probe]:
    yield operator("Slice", example("Slice(x, s, e, a)", s=[1], e=[5], a=[2]), _slice(1, 1, 4))
    bare = example("t = Slice(x, s, e) y = Sigmoid(t)", x="float[4,4]", s=[0, 0], e=[1, 2])
    yield form("Slice", "not axes and x.rank < 4", "of fewer than four axes that does not name them", bare)
    yield form("Slice", "x.rank > 4", HIGH_RANK, _slice(4, 1, 3, x=VOLUME))

    # YOLOv5's first layer takes every second pixel, four times over, which compilers know as one convolution.
    once, twice = "Slice(x, ...)", "Slice(Slice(x, ...), ...)"
    in_focus = f"inside({', '.join(repr(f'Concat({cut}, {cut}, {cut}, {cut})') for cut in (once, twice))})"
    cuts = " ".join(
        f"r{i} = Slice(x, s{i}, e, h, t) c{i}0 = Slice(r{i}, s0, e, w, t) c{i}1 = Slice(r{i}, s1, e, w, t)"
        for i in "01"
    )
    body = f"{cuts} f = Concat<axis=1>(c00, c10, c01, c11) y = Conv(f, k)"
    focus = example(body, x="float[1,3,16,16]", s0=[0], s1=[1], e=[16], h=[2], w=[3], t=[2], k=(8, 12, 3, 3))
    in_focus = f"set(steps) == set([2]) and x.rank == 4 and min(axis % 4 for axis in axes) >= 2 and {in_focus}"
    yield form("Slice", in_focus, "that takes every second pixel, of four", focus)
    stepping = f"max(steps) > 1 and not ({in_focus})"
    yield form("Slice", stepping, "with a step", _slice(3, 0, 8, 2), _slice(1, 1, 16, 2))

    mirror = "steps == [-1] and axes[0] % x.rank == x.rank - 1 and x.shape == y.shape"
    yield form("Slice", mirror, "that mirrors the last axis", _slice(3, -1, -99, -1))
    backwards = _slice(1, -1, -99, -1), _slice(2, -1, 0, -2)
    yield form("Slice", f"min(steps) < 0 and not ({mirror})", "with a negative step", *backwards)

    yield operator("Split", example("y, y1 = Split<axis=1>(x, s)", s=[8, 8]))
    uneven = example("y, y1, y2 = Split<axis=1, num_outputs=3>(x)")
    yield form("Split", "x.shape[axis] % num_outputs", "into a number of parts that are not equal", uneven)
    when = "axis % x.rank == x.rank - 1 and max(part.shape[-1] for part in outputs) > 8192"
    long = example("y, y1 = Split<axis=2>(x, s)", x="float[1,4,9000]", s=[8500, 500])
    yield form("Split", when, "along the last axis, into a part longer than 8192", long)
    yield form("Split", "x.rank > 4", HIGH_RANK, example("y, y1 = Split<axis=4>(x, s)", x=VOLUME, s=[2, 4]))


def _joining() -> Iterator[Probe]:
    yield operator("Concat", example("Concat<axis=1>(x, z)", z=MAP))
    yield form("Concat", "x.rank > 4", HIGH_RANK, example("Concat<axis=4>(x, z)", x=VOLUME, z=VOLUME))
    yield form("Concat", "axis % x.rank == 0", "along the batch", example("Concat<axis=0>(x, z)", z=MAP))
    empty = example("t = Concat<axis=1>(z, x) y = Relu(t)", z=np.zeros((1, 0, 8, 8)))
    yield form("Concat", "any(part.size == 0 for part in inputs)", "with an empty input", empty)

    # x[:, 2:4] += 1, which a compiler may fold into one operator on the whole of x.
    others = "(p for p in y.results[0].sources if p.producer in ('Slice', 'Split') and p.sources[0] == part.sources[0])"
    is_rejoined = f"y.readers == ['Concat'] and y.size + sum(p.size for p in {others}) == part.sources[0].size > y.size"
    is_cut = f"any(part.producer in ('Slice', 'Split') and {is_rejoined} for part in inputs)"
    for op in ("Add", "Div", "Mul", "Sub"):
        body = f"a, b, c = Split<axis=2>(x, s) t = {op}(b, k) y = Concat<axis=2>(a, t, c)"
        when = f"any(k.constant and k.size == 1 for k in inputs) and {is_cut}"
        yield form(
            op, when, "of a number and one part of a tensor that is joined again", example(body, s=[2, 2, 4], k=2.0)
        )

    yield operator("Expand", example("Expand(x, s)", x="float[1,16,1,1]", s=[1, 16, 8, 8]))
    grows = "y.rank in (3, 4) and y.shape[0] > (x.shape[0] if x.rank == y.rank else 1) and x.shape[-1] == y.shape[-1]"
    batches = example("Expand(x, s)", s=[3, 16, 8, 8]), example("Expand(x, s)", x="float[1,4,8]", s=[3, 4, 8])
    yield form("Expand", grows, "along the batch", *batches)
    yield form("Expand", "y.rank > 4", HIGH_RANK, example("Expand(x, s)", x="float[1,2,1,4,8]", s=[1, 2, 3, 4, 8]))
    yield operator("Trilu", example("Trilu(x)"))


def _gathering() -> Iterator[Probe]:
    def gather(axis: int, indices: object, x: str = MAP) -> Example:
        return example(f"Gather<axis={axis}>(x, i)", x=x, i=indices)

    yield operator("Gather", example("Gather(w, x)", x="int64[1,16]", w=(32, 16)))
    fixed = f"{CONSTANT} and x.dtype in ('float32', 'float16')"
    one = gather(1, 3), gather(1, -1, "float[1,16,8]"), gather(0, 1, "float[3,1,4,16,8]")
    yield form(
        "Gather", f"{fixed} and inputs[1].size == 1 and y.rank <= 4", "with one constant index", *one, always_tried=True
    )
    several = gather(1, [3, 1, 7]), gather(2, [-1, 2, 0]), gather(3, [[3, 1], [0, 2]], "float[1,4,1,8]")
    when = f"{fixed} and inputs[1].size > 1 and x.rank <= 4"
    yield form("Gather", when, "with constant indices", *several, always_tried=True)
    when = f"{CONSTANT} and inputs[1].size > 1 and axis % x.rank == x.rank - 1 and max(x.shape[-1], y.shape[-1]) > 8192"
    yield form("Gather", when, "along a last axis longer than 8192", gather(2, [8300, 1, 7, 5000], "float[1,4,8400]"))
    table = np.arange(512).reshape(32, 16).astype(np.uint8)
    lookup = example(
        "t = Gather(w, x) y = DequantizeLinear(t, s, z)", x="int64[1,16]", w=table, s=0.01, z=np.uint8(128)
    )
    yield form("Gather", "x.constant and 'DequantizeLinear' in y.readers", "from a quantized table", lookup)

    yield operator("GatherElements", example("GatherElements<axis=3>(x, i)", i="int64[1,16,8,8]"))
    yield operator("GatherND", example("GatherND(x, i)", i="int64[3,2]"))
    yield form("GatherND", CONSTANT, "with constant indices", example("GatherND(x, i)", i=[[0, 3], [0, 1]]))
    batched = example("GatherND<batch_dims=1>(x, i)", x="float[2,4,3]", i="int64[2,2,1]")
    yield form("GatherND", "batch_dims > 0", "with batch_dims", batched)
    yield operator("OneHot", example("OneHot(x, d, v)", x="int64[1,16]", d=8, v=[0.0, 1.0]))
    floats = example("OneHot<axis=1>(x, d, v)", x="float[2,2]", d=8.0, v=[1.0, 3.0], low=0.0)
    yield form("OneHot", "x.dtype == 'float32'", "of floats", floats)
    yield operator("ReverseSequence", example("ReverseSequence(x, n)", x="float[4,2,8]", n=[2, 4]))


def _grid(*positions: Sequence[int]) -> np.ndarray:
    """Indices as PyTorch writes them for an assignment to a slice."""
    return np.stack(np.meshgrid(*positions, indexing="ij"), -1)


def _scattering() -> Iterator[Probe]:
    yield operator("ScatterND", example("ScatterND(x, i, u)", i="int64[1,2]", u="float[1,8,8]"))
    reducing = [
        example(f'ScatterND<reduction="{how}">(x, i, u)', i="int64[3,2]", u="float[3,8,8]") for how in ("add", "max")
    ]
    yield form("ScatterND", "reduction in ('add', 'mul', 'max', 'min')", "with a reduction", *reducing)
    is_grid = "inputs[1].rank == inputs[1].shape[-1] + 1"
    box = example("ScatterND(x, i, u)", i=_grid([0], range(16), [2, 3], [4, 5]), u="float[1,16,2,2]")
    yield form("ScatterND", f"{CONSTANT} and {is_grid}", "into a slice", box)
    row = example("ScatterND(x, i, u)", i=[[0, 3]], u="float[1,8,8]")
    points = example("ScatterND(x, i, u)", x="float[1,2,2,2]", i=[[0, 1, 0, 1], [0, 0, 1, 1]], u="float[2]")
    yield form("ScatterND", f"{CONSTANT} and not {is_grid}", "with a constant list of indices", row, points)
    yield operator(
        "ScatterElements", example("ScatterElements<axis=3>(x, i, u)", i="int64[1,16,8,1]", u="float[1,16,8,1]")
    )


def _converting() -> Iterator[Probe]:
    def cast_input(kind: str) -> Example:
        return example("t = Cast<to=1>(x) y = Relu(t)", x=f"{kind}[1,16,8,8]")

    def cast_output(to: int) -> Example:
        return example(f"t = Mul(x, k) y = Cast<to={to}>(t)", k=100.0, low=0.0)

    yield form("Cast", "x.dtype == 'uint8'", "from uint8", cast_input("uint8"))
    yield form("Cast", "y.dtype == 'uint8'", "to uint8", cast_output(2))
    yield form("Cast", "x.dtype == 'float64' and not x.producer", "of an input of float64", cast_input("double"))
    brain = example("t = Cast<to=16>(x) y = Cast<to=1>(t)")
    yield form("Cast", "'bfloat16' in (x.dtype, y.dtype)", "to or from bfloat16", brain)

    for op in ("QuantizeLinear", "DequantizeLinear"):
        body = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) r = Relu(d)"
        body += " p = QuantizeLinear(r, s, z) y = DequantizeLinear(p, s, z)"
        yield operator(op, example(body, s=0.01, z=np.int8(0)))
    w, s = (np.arange(128).reshape(8, 16, 1, 1) % 19 - 9).astype(np.int8), np.full(8, 0.01)
    body = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) k = DequantizeLinear(w, s, z) m = MatMul(d, k)"
    body += " p = Add(m, b) r = QuantizeLinear(p, s, z) y = DequantizeLinear(r, s, z)"
    linear = example(body, x="float[1,8]", w=w[..., 0, 0], b=(16,), s=0.01, z=np.int8(0))
    layers = [f"QuantizeLinear(Add(MatMul(_, {k}), _), ...)" for k in (WEIGHTS, f"Transpose({WEIGHTS})")]
    when = f"x.rank == 2 and inside({', '.join(map(repr, layers))})"
    yield form("MatMul", when, "with quantized weights and a bias", linear)
    bare = example("k = DequantizeLinear<axis=0>(w, s) y = Conv(x, k)", w=w, s=s)
    yield form("DequantizeLinear", "x.constant and len(inputs) < 3", "of weights with no zero point", bare)
    only = example("k = DequantizeLinear<axis=0>(w, s, z) y = Conv(x, k)", z=np.zeros(8, np.int8), w=w, s=s)
    is_alone = "x.constant and len(inputs) == 3 and y.results[0].sources[0].producer != 'DequantizeLinear'"
    yield form("DequantizeLinear", is_alone, "of weights for an input that is not quantized", only)
