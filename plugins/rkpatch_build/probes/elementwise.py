"""Activations, arithmetic, logic, reductions and normalisations."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rkpatch_build.probes.model import MAP, Probe, example, form, operator

UNARY = """Abs Acos Asin Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor HardSigmoid HardSwish LeakyRelu Mish Neg Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh IsNaN IsInf Softmax LogSoftmax Hardmax
    LpNormalization MeanVarianceNormalization"""
BINARY = "Add Sub Mul Max Min Mean Sum Equal Greater GreaterOrEqual Less LessOrEqual"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def probes() -> Iterator[Probe]:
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
    yield from (operator(op, example(f"{op}<axis=1>(x)")) for op in ("ArgMax", "ArgMin"))
    yield operator("TopK", example("y, y1 = TopK(x, k)", x="float[1,16]", k=[3]))
    yield operator("CumSum", example("CumSum(x, a)", a=3))
    yield operator("BatchNormalization", example("BatchNormalization(x, s, s, s, v)", s=(16,), v=np.ones(16)))
    yield operator("InstanceNormalization", example("InstanceNormalization(x, s, s)", s=(16,)))
    yield operator("LayerNormalization", example("LayerNormalization<axis=-1, epsilon=0.001>(x, s, s)", s=(8,)))
    yield form(
        "LayerNormalization",
        "'axis' not in written or 'epsilon' not in written",
        "with axis or epsilon left unwritten",
        example("m = ReduceMean<keepdims=0>(x, a) y = LayerNormalization(m, s, s)", a=[-2, -1], s=(16,)),
    )
    yield operator("LRN", example("LRN<size=3>(x)"))
