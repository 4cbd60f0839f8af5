import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from graphs.formulas import SHAPES, declines, holds, noise
from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.elementwise import logic
from support import ops_of, session

GUARDED = """(float[2,2] x) => (float[2,2] y) {
    m = MatMul(x, x) s = Add(m, mask) p = Softmax(s) n = IsNaN(p) y = Where(n, zero, p) }"""


def test_nan_guard():
    rule = logic.softmax_without_nan_guard
    check_rule(rule, make_model(GUARDED, mask=[[0, -np.inf], [0, 0]], zero=0.0))
    check_declines(rule, make_model(GUARDED, mask=[[-np.inf, -np.inf], [0, 0]], zero=0.0), "whole row")


@pytest.mark.parametrize("target", ["rk3588", "vim3"])
def test_a_mask_that_is_fed_keeps_its_guard(target):
    text = GUARDED.replace("x)", "x, float[4] fed)", 1).replace("m =", "mask = Reshape(fed, square) m =")
    model = make_model(text, square=[2, 2], zero=0.0)
    check_declines(logic.softmax_without_nan_guard, model, "whole row")
    patched = rkpatch.apply(model, target=target).to_onnx()
    assert "IsNaN" not in ops_of(patched)
    feeds = {"x": noise(2, 2), "fed": np.float32([-np.inf, -np.inf, 0, -np.inf])}
    np.testing.assert_array_equal(session(patched).run(None, feeds)[0], [[0, 0], [1, 0]])


def test_is_nan():
    check_rule(logic.is_nan, "(float[3] x) => (bool[3] y) { y = IsNaN(x) }", inputs={"x": [1, np.nan, np.inf]})


TENSORS = {
    "x": np.float32([[-2, 0, 0.5], [1e-30, 3, -1]]), "z": np.float32([-2, 1, 0]), "i": np.int32([[0], [2], [9999]]),
    "a": np.array([[True], [False]]), "b": np.array([True, False, True]), "w": np.float32([np.inf, -np.inf, np.nan, 1]),
    "ZERO": 0.0, "K": 0.1, "SLOPES": [0.1, 0.2, 0.3], "CODES": np.int32([0, 1, 2]), "LOW": -np.inf,
}  # fmt: skip


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        (logic.is_inf, "IsInf(w)"),
        (logic.is_inf, "IsInf<detect_positive=0>(w)"),
        (logic.is_inf, "IsInf<detect_negative=0>(w)"),
        (logic.choice_as_extremum, "c = Greater(x, z) y = Where(c, x, z)"),
        (logic.choice_as_extremum, "c = Less(x, K) y = Where(c, x, K)"),
        (logic.choice_as_leaky_relu, "c = Greater(x, ZERO) m = Mul(K, x) y = Where(c, x, m)"),
        (logic.choice_as_leaky_relu, "c = Less(x, ZERO) m = Mul(x, SLOPES) y = Where(c, m, x)"),
        (logic.choice_without_not, "c = Not(a) y = Where(c, x, z)"),
        (logic.logic_on_numbers, "c = Not(a) y = Cast<to=1>(c)"),
        (logic.logic_on_numbers, "c = Or(a, b) y = Cast<to=1>(c)"),
        (logic.not_as_arithmetic, "Not(a)"),
        (logic.or_equal, "GreaterOrEqual(w, w)"),
        (logic.or_equal, "LessOrEqual(x, z)"),
        (logic.or_equal, "LessOrEqual(i, CODES)"),
        (logic.equal_as_peak, "c = Equal(CODES, i) y = Cast<to=1>(c)"),
        (logic.greater_as_step, "c = Less(z, x) y = Cast<to=1>(c)"),
        (logic.choice_as_blend, "Where(a, x, K)"),
    ],
)
def test_values(rule, body):
    holds(rule, body, to=11, **TENSORS)


@given(st.sampled_from(["And", "Or", "Xor"]), SHAPES)
def test_logic_as_arithmetic(kind, shape):
    holds(logic.logic_as_arithmetic, f"{kind}(a, b)", a=noise(*shape) > 0, b=noise(*shape[1:], seed=1) > 0)


def test_declines():
    declines(logic.choice_as_blend, "Where(a, x, LOW)", "infinite", **TENSORS)
    declines(logic.choice_as_extremum, "c = Greater(x, z) y = Where(c, x, K)", **TENSORS)
    declines(logic.equal_as_peak, "c = Equal(i, K) y = Cast<to=1>(c)", "2048", i=np.int32([1]), K=np.int32(5000))


@pytest.mark.parametrize(
    "body",
    [
        "m = Where(a, x, K) y = Softmax(m)",
        "s = Add(x, K) m = Where(a, K, s) t = Add(m, z) y = Softmax(t)",
        "r = Relu(x) c = IsInf(r) y = Where(c, K, r)",
        "r = Relu(x) n = IsNaN(r) c = Or(n, a) y = Where(c, K, r)",
        "r = Relu(x) c = Equal(r, r) y = Where(c, r, K)",
        "r = Neg(x) c = Greater(r, LOW) y = Where(c, r, K)",
    ],
)
def test_no_blend_of_what_may_not_be_finite(body):
    declines(logic.choice_as_blend, body, "infinite", **TENSORS)
