import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.formulas import SHAPES, declines, holds, noise
from rkpatch_ops.elementwise import exponentials as rules


@pytest.mark.parametrize("middle", [-100, -10, 0, 10, 18])
def test_exp(middle):
    holds(rules.exp_as_sigmoids, "Exp(x)", x=noise(50) + middle)


@pytest.mark.parametrize("scale", [1e-8, 1e-3, 1])
def test_near_zero(scale):
    x = noise(50, low=-0.9) * np.float32(scale)
    holds(rules.log1p, "l = Log1p(x) y = Div(l, x)", np.log1p(x) / x, opset=29, to=11, x=x)
    holds(rules.expm1, "e = Expm1(x) y = Div(e, x)", np.expm1(x) / x, opset=29, to=11, x=x)


def test_power_of_constant():
    holds(rules.power_of_constant, "Pow(K, x)", x=noise(2, 3), K=[0.5, 2, 10])
    declines(rules.power_of_constant, "Pow(K, x)", "not positive", x=noise(3), K=-2.0)


@given(st.sampled_from(["Softmax", "LogSoftmax"]), st.sampled_from([11, 13]), SHAPES, st.data())
def test_softmax_in_parts(kind, opset, shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    holds(rules.softmax_in_parts, f"{kind}<axis={axis}>(x)", opset=opset, x=noise(*shape) + 500)


@pytest.mark.parametrize(
    "body",
    [
        "e = Exp(x) s = ReduceSum(e, A) y = Div(e, s)",
        "m = ReduceMax(x, A) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, A) y = Div(e, s)",
        """m = ReduceMax<keepdims=0>(x, A) n = Max(LOW, m) k = Unsqueeze(n, A) d = Sub(x, k) e = Exp(d)
        s = ReduceSum<keepdims=0>(e, A) t = Unsqueeze(s, A) u = Expand(t, S) y = Div(e, u)""",
    ],
)
@pytest.mark.parametrize("axes", [[1], [-1], [1, 2]])
def test_softmax_from_parts(body, axes):
    ops = holds(rules.softmax_from_parts, body, x=noise(2, 3, 4), A=axes, LOW=-np.inf, S=[2, 3, 4])
    assert set(ops) - {"Reshape"} == {"Softmax"}


@pytest.mark.parametrize(
    "body",
    [
        "e = Exp(x) s = ReduceSum<keepdims=0>(e, A) y = Div(e, s)",
        "m = ReduceMax(x, B) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, A) y = Div(e, s)",
    ],
)
def test_what_only_looks_like_a_softmax(body):
    declines(rules.softmax_from_parts, body, "line up", x=noise(3, 3), A=[1], B=[0])
