"""Activations, arithmetic, logic, reductions and normalisations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from rkpatch_build.probe.definitions import MAP, Example, Probe, example, form, operator

UNARY = """Abs Acos Asin Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor HardSigmoid HardSwish LeakyRelu Mish Neg Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh IsNaN IsInf Softmax LogSoftmax Hardmax"""
BINARY = "Add Sub Mul Max Min Mean Sum Equal Greater GreaterOrEqual Less LessOrEqual"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"

TOKENS, VOLUME, LONGS = "float[1,20,16]", "float[1,4,3,8,8]", "int64[1,16,8,8]"
INTEGERS = "'int' in y.dtype"

GATE = "Add(Erf(Div(x, 1.41421)), 1)"
GELUS = (
    *(f"Mul({a}, {b})" for a, b in ((f"Mul(x, {GATE})", 0.5), (0.5, f"Mul(x, {GATE})"))),
    *(text for half in (f"Mul({GATE}, 0.5)", f"Mul(0.5, {GATE})") for text in (f"Mul(x, {half})", f"Mul({half}, x)")),
)
INVERSE_RMS = "Div(1, Sqrt(Add(ReduceMean(Pow(x, 2), ...), _)))"
IN_RMS_NORM = f"inside('Mul(x, {INVERSE_RMS})', 'Mul({INVERSE_RMS}, x)')"
IN_NORM = "inside('Div(_, Sqrt(Add(ReduceMean(...), _)))')"
ROWS, LONG_ROWS = "float[2,4,1040]", "min(x.shape[:2]) > 1 and x.shape[1] % 16 and prod(x.shape[2:]) > 1024"
BATCH_NORM = "BatchNormalization(x, s, b, m, v)"
SPREAD = "p = Pow(d, two) v = ReduceMean(p, a) w = Add(v, e) s = Sqrt(w)"


def probes() -> Iterator[Probe]:
    for family in (_plain, _activations, _arithmetic, _extrema, _types, _reductions, _normalisations):
        yield from family()


def _affine(body: str, weights: Any, **more: Any) -> Example:
    """A normalisation whose scale `s` and bias `b` are alike."""
    return example(body, s=weights, b=weights, **more)


def _plain() -> Iterator[Probe]:
    yield from (operator(op, example(f"{op}(x)")) for op in UNARY.split())
    yield from (operator(op, example(f"{op}(x)", low=0.1)) for op in ("Log", "Reciprocal", "Sqrt"))
    yield from (operator(op, example(f"{op}(x, z)", z=MAP)) for op in BINARY.split())
    yield from (operator(f"Reduce{op}", example(f"Reduce{op}(x, a)", low=0.5, a=[3])) for op in REDUCTIONS.split())
    for op in ("And", "Or", "Xor"):
        yield operator(op, example(f"a = Greater(x, k) b = Greater(z, k) y = {op}(a, b)", z=MAP, k=0.0))
    yield operator("Not", example("a = Greater(x, k) y = Not(a)", k=0.0))
    yield operator("Where", example("Where(c, x, z)", c="bool[1,16,8,8]", z=MAP))
    yield operator("Cast", example("Cast<to=1>(x)", x="int32[1,16,8,8]"))
    yield operator("Acosh", example("a = Add(x, k) y = Acosh(a)", k=3.0))
    yield operator("Atanh", example("a = Mul(x, k) y = Atanh(a)", k=0.5))
    yield operator("ThresholdedRelu", example("ThresholdedRelu<alpha=0.3>(x)"))
    yield operator("Div", example("Div(x, z)", low=0.3, z=MAP))
    yield operator("Mod", example("Mod<fmod=1>(x, k)", k=0.75))
    yield operator("Pow", example("Pow(x, k)", k=2.0))
    yield operator("Clip", example("Clip(x, a, b)", a=-0.5, b=0.5))
    yield operator("PRelu", example("PRelu(x, s)", s=(16, 1, 1)))
    yield from (operator(op, example(f"{op}<axis=1, keepdims=1>(x)")) for op in ("ArgMax", "ArgMin"))
    yield operator("TopK", example("y, y1 = TopK(x, k)", x="float[1,16]", k=[3]))
    yield operator("CumSum", example("CumSum(x, a)", a=3))
    yield operator("BatchNormalization", _affine(BATCH_NORM, (16,), m=(16,), v=np.ones(16)))
    yield operator("InstanceNormalization", _affine("InstanceNormalization(x, s, b)", (16,)))
    yield operator("LayerNormalization", _affine("LayerNormalization<axis=-1, epsilon=0.001>(x, s, b)", (8,)))
    yield operator("GroupNormalization", _affine("GroupNormalization<num_groups=4>(x, s, b)", (4,), opset=18))
    yield operator("LpNormalization", example("LpNormalization<axis=-1>(x)"))
    yield operator("MeanVarianceNormalization", example("MeanVarianceNormalization<axes=[0,2,3]>(x)"))
    yield operator("LRN", example("LRN<size=3>(x)"))


def _activations() -> Iterator[Probe]:
    gelu = example("d = Div(x, r) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, h)", r=2**0.5, one=1.0, h=0.5)
    yield form("Erf", f"inside{GELUS}", "in a GELU in PyTorch's order", gelu, always_tried=True)
    yield form("Div", f"inside{GELUS}", "in a GELU in PyTorch's order", gelu, always_tried=True)
    yield form(
        "Exp",
        "inside('Div(e := Exp(_), ReduceSum(e, ...))') and len(y.readers) == 2 and max(y.shape) <= 16384"
        " and any(z.rank == y.rank and sum(a != b for a, b in zip(y.shape, z.shape)) == 1 for z in y.results)",
        "in a softmax that is written out",
        example("e = Exp(x) s = ReduceSum(e, a) y = Div(e, s)", a=[1]),
        always_tried=True,
    )
    yield form("PRelu", "not inputs[1].constant", "with a computed slope", example("PRelu(x, s)", s="float[16,1,1]"))
    yield form(
        "Clip",
        "any(bound and not bound.constant for bound in inputs[1:])",
        "with a computed bound",
        example("m = ReduceMean<keepdims=0>(z) y = Clip(x, m, k)", z="float[1,4]", k=2.0),
    )


def _arithmetic() -> Iterator[Probe]:
    yield form(
        "Div",
        f"x.constant and not {IN_RMS_NORM}",
        "of a constant",
        example("Div(k, x)", low=0.3, k=2.0),
    )
    yield form(
        "Div",
        "(y.rank == 1 or y.shape[2:] == [1, 1] or (y.rank == 2 and x.producer))"
        " and not inputs[1].constant"
        " and not (x.size > inputs[1].size and inputs[1].producer in ('Sqrt', 'ReduceSum', 'ReduceL2', 'Clip'))"
        " and not inside('Div(_, Expand(Clip(...), _))')",
        "with one element to a channel",
        example("Div(x, z)", low=0.3, x="float[1,16,1,1]", z="float[1,16,1,1]"),
    )
    yield form(
        "Sub",
        "x.constant and y.rank == 4 and x.size < y.size and prod(x.shape[-2:]) > 1",
        "from a constant that is broadcast over the channels",
        example("Sub(k, x)", k=(8, 8)),
    )
    for op in ("Add", "Sub", "Mul", "Div"):
        yield form(
            op,
            "x.rank == inputs[1].rank > 4 and sum((a == b) != (c == d)"
            " for a, b, c, d in zip(x.shape, inputs[1].shape, x.shape[1:], inputs[1].shape[1:])) > 3",
            "with a broadcast that does not fit four dimensions",
            example(f"{op}(x, z)", low=0.3, x="float[2,3,4,5,6]", z="float[2,1,4,1,6]"),
        )
    yield form(
        "Pow",
        "inputs[1].rank < 2 and inputs[1].size == 1 and all(Y not in (k, [k]) for k in (1, 2, 3, 0.5, -0.5))",
        "with an exponent other than 1, 2, 3, 0.5 or -0.5",
        example("Pow(x, k)", low=0.3, k=1.5),
    )
    roots = [example("Pow(x, k)", low=0.3, k=k) for k in (0.5, -0.5)]
    when = "inputs[1].rank < 2 and inputs[1].size == 1 and Y in (0.5, -0.5, [0.5], [-0.5])"
    yield form("Pow", when, "with an exponent of 0.5 or -0.5", *roots)
    yield form(
        "Pow",
        "not inputs[1].constant or inputs[1].size > 1",
        "with a tensor of exponents",
        example("Pow(x, z)", low=0.3, z=MAP),
    )
    yield form(
        "Sqrt",
        "x.rank > 4 and not inside('Div(_, Sqrt(Add(ReduceMean(...), _)))')",
        "with more than four dimensions",
        example("Sqrt(x)", low=0.1, x=VOLUME),
    )
    yield form("Sum", "len(inputs) == 1", "of one input", example("s = Sum(x) y = Relu(s)"))


def _extrema() -> Iterator[Probe]:
    yield form("Max", "len(inputs) == 1", "of one input", example("Max(x)"))
    yield form("Max", "len(inputs) > 2", "of more than two inputs", example("Max(x, z, w)", z=MAP, w=MAP))
    yield form(
        "Max",
        "any(other.constant and other.size < y.size for other in inputs)",
        "with a constant that is broadcast",
        example("Max(x, k)", k=0.1),
    )
    yield form(
        "Max",
        "any(other.rank < 4 and not other.constant for other in inputs)",
        "with fewer than four dimensions",
        example("Max(x, z)", x=TOKENS, z=TOKENS),
    )


def _types() -> Iterator[Probe]:
    for op in ("Add", "Sub"):
        yield form(op, "y.dtype == 'int64'", "of int64", example(f"{op}(x, k)", x=LONGS, k=3))
    for op in ("Mul", "Div", "Max", "Clip"):
        yield form(op, INTEGERS, "of integers", example(f"{op}(x, k)", x=LONGS, k=3))
    yield form("Expand", INTEGERS, "of integers", example("Expand(x, s)", x="int64[1,16,1]", s=[1, 16, 8]))
    yield form(
        "CumSum",
        INTEGERS,
        "of integers",
        *(example("CumSum(x, a)", x=f"{kind}[1,16]", a=1) for kind in ("int32", "int64")),
    )
    yield form("Concat", INTEGERS, "of integers", example("Concat<axis=2>(x, x)", x="int64[1,16,1]"))
    yield form("Abs", INTEGERS, "of integers", example("Abs(x)", x=LONGS))
    yield form("Where", INTEGERS, "of integers", example("Where(c, x, k)", c="bool[1,16,8,8]", x=LONGS, k=3))
    yield form("ReduceSum", INTEGERS, "of integers", example("ReduceSum(x, a)", x=LONGS, a=[3]))
    yield form("Cast", "x.dtype == 'int64' != y.dtype", "from int64", example("Cast<to=1>(x)", x=LONGS))
    yield form(
        "Cast",
        "'float' in x.dtype and y.dtype in ('bool', 'int32', 'int64')",
        "from floats to flags or integers",
        example("r = Relu(x) y = Cast<to=9>(r)"),
    )


def _reductions() -> Iterator[Probe]:
    for op in ("ReduceSum", "ReduceMean", "ReduceL2"):
        everything = example(f"{op}(x, a)", low=0.1, x="float[3,2,2]", a=np.zeros(0, np.int64))
        yield form(op, "inputs[1].size == 0", "with an empty list of axes", everything)
    yield form(
        "Hardmax",
        "x.shape[-1] % 8",
        "with a width not divisible by 8",
        example("Hardmax(x)", x="float[1,16,8,5]"),
    )
    for op in ("ArgMax", "ArgMin"):
        tied = example(f"t = Floor(x) y = {op}<axis=1, keepdims=1, select_last_index=1>(t)")
        yield form(op, "select_last_index", "of the last index", tied)
    yield form(
        "ReduceMean",
        "any(axis % x.rank == 0 for axis in axes) and len(axes) < x.rank and (len(axes) > 1 or x.rank != 4)"
        f" and {IN_NORM}",
        "in a normalisation over the batch",
        example(
            f"m = ReduceMean(x, a) d = Sub(x, m) {SPREAD} y = Div(d, s)",
            x="float[3,4,5,2]",
            a=[0, 2, 3],
            two=2.0,
            e=1e-3,
        ),
    )


def _normalisations() -> Iterator[Probe]:
    def layer_norm(axis: int, outputs: str = "y") -> str:
        return f"{outputs} = LayerNormalization<axis={axis}, epsilon=0.001>(x, s, b)"

    computed = "any(other and not other.constant for other in inputs[1:])", "with computed weights"
    yield form("LayerNormalization", *computed, _affine(layer_norm(-1), "float[8]"))
    yield form("InstanceNormalization", *computed, _affine("InstanceNormalization(x, s, b)", "float[16]"))
    yield form("BatchNormalization", *computed, _affine(BATCH_NORM, "float[16]", m="float[16]", v=np.ones(16)))
    yield form(
        "LayerNormalization",
        "'axis' not in written or 'epsilon' not in written",
        "with axis or epsilon left unwritten",
        _affine("m = ReduceMean<keepdims=0>(x, a) y = LayerNormalization(m, s, b)", (16,), a=[-2, -1]),
    )
    yield form(
        "LayerNormalization",
        "x.rank - axis % x.rank > 2",
        "over more than two axes",
        _affine(layer_norm(1), (16, 8, 8)),
    )
    yield form(
        "LayerNormalization",
        "any(other and other.size != prod(x.shape[axis:]) for other in inputs[1:])",
        "with weights that are broadcast",
        _affine(layer_norm(2), (8,)),
    )
    yield form(
        "LayerNormalization",
        "any(outputs[1:])",
        "with its mean or deviation as an output",
        _affine(layer_norm(-1, "n, m, d") + " a = Add(n, m) y = Mul(a, d)", (8,)),
    )
    yield form(
        "InstanceNormalization",
        f"{LONG_ROWS} and (x.rank == 3 or x.producer == 'Reshape')",
        "of a batch of long rows",
        _affine("InstanceNormalization(x, s, b)", (4,), x=ROWS),
    )
    for op, body in (("LayerNormalization", layer_norm(-1)), ("LpNormalization", "LpNormalization<axis=-1>(x)")):
        when = f"x.rank == 3 and axis in (2, -1) and {LONG_ROWS}"
        yield form(op, when, "of a batch of long rows", _affine(body, (1040,), x=ROWS))
    yield form(
        "ReduceMean",
        f"x.rank == 3 and axes in ([2], [-1]) and {LONG_ROWS} and {IN_NORM}",
        "in a normalisation of a batch of long rows",
        example(f"{SPREAD} y = Div(d, s)", d=ROWS, x=0.0, a=[-1], two=2.0, e=1e-3),
    )
    yield form(
        "LpNormalization",
        "x.rank > 2 and axis % x.rank == 0",
        "along the batch",
        example("LpNormalization<axis=0>(x)", x="float[3,4,5]"),
    )
