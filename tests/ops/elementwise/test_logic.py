import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fitting import assert_fits
from graphs.formulas import SHAPES, declines, holds, noise
from rkpatch.testing import check_rule
from rkpatch_ops.elementwise import logic


def test_is_nan():
    check_rule(logic.is_nan, "(float[3] x) => (bool[3] y) { y = IsNaN(x) }", inputs={"x": [1, np.nan, np.inf]})


TENSORS = {
    "x": np.float32([[-2, 0, 0.5], [1e-30, 3, -1]]), "z": np.float32([-2, 1, 0]), "i": np.int32([[0], [2], [9999]]),
    "a": np.array([[True], [False]]), "b": np.array([True, False, True]), "w": np.float32([np.inf, -np.inf, np.nan, 1]),
    "K": 0.1, "CODES": np.int32([0, 1, 2]),
}  # fmt: skip


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        (logic.is_inf, "IsInf(w)"),
        (logic.is_inf, "IsInf<detect_positive=0>(w)"),
        (logic.is_inf, "IsInf<detect_negative=0>(w)"),
        (logic.logic_on_numbers, "c = Not(a) y = Cast<to=1>(c)"),
        (logic.logic_on_numbers, "c = Or(a, b) y = Cast<to=1>(c)"),
        (logic.not_as_arithmetic, "Not(a)"),
        (logic.or_equal, "GreaterOrEqual(w, w)"),
        (logic.or_equal, "LessOrEqual(x, z)"),
        (logic.or_equal, "LessOrEqual(i, CODES)"),
        (logic.equal_as_peak, "c = Equal(CODES, i) y = Cast<to=1>(c)"),
        (logic.greater_as_step, "c = Less(z, x) y = Cast<to=1>(c)"),
        (logic.equal_as_peak, "c = Equal(x, z) y = Cast<to=1>(c)"),
        (logic.greater_as_step, "c = Greater(i, CODES) y = Cast<to=1>(c)"),
        (logic.or_equal_as_step, "c = LessOrEqual(x, z) y = Cast<to=1>(c)"),
        (logic.or_equal_as_step, "c = GreaterOrEqual(i, CODES) y = Cast<to=1>(c)"),
    ],
)
def test_values(rule, body):
    holds(rule, body, to=11, **TENSORS)


@given(st.sampled_from(["And", "Or", "Xor"]), SHAPES)
def test_logic_as_arithmetic(kind, shape):
    holds(logic.logic_as_arithmetic, f"{kind}(a, b)", a=noise(*shape) > 0, b=noise(*shape[1:], seed=1) > 0)


@pytest.mark.parametrize("kind", ["Greater", "Less", "GreaterOrEqual", "LessOrEqual", "Equal"])
def test_comparisons_are_exact_on_ties_and_infinities(kind):
    numbers = np.float32([-np.inf, np.finfo(np.float32).min, -1, 0, 1e-30, 1, 1 + 2**-23, np.inf])
    a, b = np.meshgrid(numbers, numbers)
    body = f"c = {kind}(a, b) p = Clip(a, LOW, K) q = Clip(b, LOW, K) s = Add(p, q) y = Where(c, s, LOW)"
    holds(logic.comparison_as_cast, body, a=a, b=b, LOW=-5.0, K=9.0)
    for target in ("rk3399pro", "rv1106"):
        assert_fits(body, target, a=a, b=b, LOW=-5.0, K=9.0)


@pytest.mark.parametrize("body", ["Sign(x)", "c = GreaterOrEqual(x, z) y = Cast<to=1>(c)"])
def test_steps_on_a_chip_without_floor(body):
    assert_fits(body, "rv1106", **{name: TENSORS[name] for name in "xz" if name in body})


def test_is_nan_quotient():
    body = "p = MatMul(a, W) q = MatMul(b, W) r = Div(p, q) y = IsNaN(r)"
    a, b = np.float32([[0, 0, 1, 1]]), np.float32([[0, 1, 0, 1]])
    holds(logic.is_nan_quotient, body, np.array([[True, False, False, False]]), a=a, b=b, W=np.eye(4))
    declines(logic.is_nan_quotient, "r = Div(a, b) y = IsNaN(r)", "NaN", a=a, b=b)


def test_declines():
    declines(logic.equal_as_peak, "c = Equal(i, K) y = Cast<to=1>(c)", "2048", i=np.int32([1]), K=np.int32(5000))
    declines(logic.comparison_as_cast, "Less(i, CODES)", **TENSORS)
    for rule, kind in ((logic.greater_as_step, "Less"), (logic.or_equal_as_step, "LessOrEqual")):
        declines(rule, f"q = Div(x, z) c = {kind}(q, K) y = Cast<to=1>(c)", "NaN", **TENSORS)
