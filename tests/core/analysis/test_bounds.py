import math

import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model

INF, LOWEST = math.inf, float(np.finfo(np.float32).min)
CAUSAL = np.where(np.tri(4), 0, -INF)


def bounds_of(body, name="y", inputs="float[4,4] x, float[4,4] z", output="float[4,4]", **weights):
    graph = rkpatch.to_graph(make_model(f"({inputs}) => ({output} y) {{ {body} }}", zero=0.0, one=1.0, **weights))
    for node in graph.nodes:
        rkpatch.infer(node)
    return rkpatch.bounds(next(value for value in graph.values() if value.name == name))


@pytest.mark.parametrize(
    ("body", "low", "high"),
    [
        ("s = Sigmoid(x) y = Add(s, one)", 1, 2),
        ("t = Tanh(x) y = Mul(t, t)", 0, 1),
        ("t = Tanh(x) u = Tanh(z) y = Mul(t, u)", -1, 1),
        ("t = Tanh(x) y = MatMul(t, t)", -4, 4),
        ("y = Clip(x, zero, one)", 0, 1),
        ("h = MatMul(x, z) m = ReduceMax(h) d = Sub(h, m) y = Exp(d)", 0, 1),
        ("i = ArgMax<axis=1>(x) y = Cast<to=1>(i)", 0, 3),
    ],
)
def test_bounds_follow_the_operators(body, low, high):
    found = bounds_of(body, output="float[?,?]")
    assert found.is_finite and found.is_bounded
    assert (found.low, found.high) == pytest.approx((low, high), 1e-4)


@pytest.mark.parametrize(
    ("body", "may_be_nan", "may_be_infinite"),
    [
        ("y = Div(x, z)", True, True),
        ("y = Div(one, z)", False, True),
        ("a = Abs(z) b = Add(a, one) y = Div(x, b)", False, False),
        ("y = Sqrt(x)", True, False),
        ("s = Mul(x, x) y = Log(s)", False, True),
        ("h = MatMul(x, z) y = Exp(h)", False, True),
        ("h = MatMul(x, z) e = Exp(h) y = Mul(e, z)", True, True),
        ("h = MatMul(x, z) y = MatMul(h, h)", False, False),
        ("y = my.Unknown(x)", True, True),
    ],
)
def test_nan_and_infinity_are_possible_unless_ruled_out(body, may_be_nan, may_be_infinite):
    found = bounds_of(body)
    assert (found.may_be_nan, found.may_be_infinite) == (may_be_nan, may_be_infinite)


def test_a_small_factor_makes_no_proved_bound_of_an_assumed_one():
    assert not bounds_of("y = Mul(x, k)", k=1e-20).is_bounded


def test_two_masks_of_the_lowest_float_add_up_to_infinity():
    assert bounds_of("h = MatMul(x, z) y = Add(h, k)", k=LOWEST).is_finite
    assert bounds_of("h = MatMul(x, z) a = Add(h, k) y = Add(a, k)", k=LOWEST).may_be_infinite


@pytest.mark.parametrize(
    "body",
    [
        "h = MatMul(x, z) c = Greater(h, zero) l = Log(h) y = Where(c, l, zero)",
        "h = MatMul(x, z) c = Less(h, zero) r = Sqrt(h) y = Where(c, zero, r)",
        "h = MatMul(x, z) r = Sqrt(h) c = IsNaN(r) y = Where(c, zero, r)",
    ],
)
def test_a_guard_counts(body):
    assert bounds_of(body).is_finite


def test_a_guard_on_another_value_does_not():
    assert bounds_of("h = MatMul(x, z) c = Greater(x, zero) l = Log(h) y = Where(c, l, zero)").may_be_nan


@pytest.mark.parametrize(
    ("mask", "weights", "may_be_nan"),
    [
        ("a = Add(h, k)", {"k": CAUSAL}, False),
        ("a = Add(h, k)", {"k": np.where(np.tri(4, k=-1), 0, -INF)}, True),
        ("a = Where(c, h, k)", {"c": np.tri(4, dtype=bool), "k": -INF}, False),
        ("a = Add(h, z)", {}, True),
        ("t = Sigmoid(h) p = Mul(t, k) a = Add(p, m)", {"k": -3e38, "m": CAUSAL}, False),
        ("t = Sigmoid(h) p = Mul(t, k) a = Add(p, k)", {"k": -3e38}, True),
    ],
)
def test_a_softmax_is_nan_only_if_a_whole_row_may_be_masked(mask, weights, may_be_nan):
    assert bounds_of(f"h = MatMul(x, x) {mask} y = Softmax(a)", **weights).may_be_nan == may_be_nan


def test_an_input_may_be_infinite_only_if_the_model_absorbs_that():
    body = "h = MatMul(x, x) a = Add(h, z) y = Softmax(a)"
    assert bounds_of(body, "x").is_finite
    assert bounds_of(body, "z").may_be_infinite


def test_an_input_may_be_nan_only_if_the_model_tests_it():
    body = "c = IsNaN(x) y = Where(c, z, x)"
    assert bounds_of(body, "x").may_be_nan
    assert not bounds_of(body, "z").may_be_nan


def test_a_mask_that_becomes_a_bias_holds_only_0_and_1():
    body = "h = MatMul(x, x) i = Sub(one, z) b = Mul(i, k) a = Add(h, b) y = Softmax(a)"
    assert bounds_of(body, "z", k=LOWEST) == rkpatch.Bounds(0, 1, is_whole=True)
    assert bounds_of(body, k=LOWEST).is_finite
    assert not bounds_of(body, "z", k=-2.0).is_bounded


def test_whole_numbers():
    assert bounds_of("f = Floor(x) g = Mul(f, k) y = Add(g, one)", k=3.0).is_whole
    assert not bounds_of("f = Floor(x) y = Div(f, k)", k=3.0).is_whole


def test_an_integer_that_may_wrap_around_may_be_anything():
    found = bounds_of("y = Add(x, k)", inputs="uint8[4] x", output="uint8[4]", k=np.uint8(1))
    assert (found.low, found.high) == (0, 255)
