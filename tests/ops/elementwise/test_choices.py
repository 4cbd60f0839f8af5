import numpy as np
import pytest

from fitting import assert_fits
from graphs.formulas import declines, holds, noise
from rkpatch_ops.elementwise import choices

TENSORS = {
    "x": np.float32([[-2, 0, 0.5], [0, 0, 0], [1e-3, 300, -1]]), "z": np.float32([[-2, 0, 0]]),
    "c": np.array([[True, False, True]]), "ZERO": 0.0, "ONE": 1.0, "K": 0.1, "SLOPES": [0.1, 0.2, 0.3],
    "W": noise(3, 2), "LOW": -np.inf, "HUGE": 1e10, "MIXED": [0, 1, -np.inf],
}  # fmt: skip


def tensors_of(body):
    return {name: value for name, value in TENSORS.items() if f"({name}" in body or f", {name}" in body}


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        (choices.choice_as_extremum, "t = Greater(x, z) y = Where(t, x, z)"),
        (choices.choice_as_extremum, "t = Less(x, K) y = Where(t, x, K)"),
        (choices.choice_as_leaky_relu, "t = Greater(x, ZERO) m = Mul(K, x) y = Where(t, x, m)"),
        (choices.choice_as_leaky_relu, "t = Less(x, ZERO) m = Mul(x, SLOPES) y = Where(t, m, x)"),
        (choices.choice_without_not, "t = Not(c) y = Where(t, x, z)"),
        (choices.cast_as_choice, "Cast<to=1>(c)"),
        (choices.choice_as_blend, "Where(c, x, K)"),
        (choices.choice_as_blend, "t = Greater(x, ZERO) l = Log(x) y = Where(t, l, z)"),
    ],
)
def test_values(rule, body):
    holds(rule, body, to=11, **TENSORS)


@pytest.mark.parametrize(
    "body",
    [
        "q = Div(x, z) t = Equal(z, ZERO) y = Where(t, ZERO, q)",
        "t = Equal(z, ZERO) d = Where(t, ONE, z) y = Div(x, d)",
        "r = Reciprocal(x) t = Greater(x, ZERO) y = Where(t, r, x)",
        "l = Log(x) m = Mul(x, l) t = LessOrEqual(x, ZERO) y = Where(t, ZERO, m)",
        "r = Sqrt(x) t = GreaterOrEqual(x, ZERO) y = Where(t, r, x)",
        "r = Pow(x, K) t = Less(x, ZERO) y = Where(t, x, r)",
        "e = Exp(x) s = Add(e, ONE) l = Log(s) t = Greater(x, ONE) y = Where(t, x, l)",
        "s = Abs(x) l = Log(s) t = IsInf(l) y = Where(t, K, l)",
        "n = ReduceL2<axes=[1]>(x) u = Div(x, n) m = MatMul(u, W) t = Greater(n, ZERO) y = Where(t, m, K)",
        "Where(c, x, LOW)",
        "Where(c, HUGE, x)",
    ],
)
def test_a_guard_keeps_its_effect_on_a_chip_without_where(body):
    assert_fits(body, **tensors_of(body))


def test_a_blend_keeps_and_drops_infinities():
    x = np.float32([[-np.inf, np.inf, np.inf], [np.finfo(np.float32).min, -np.inf, 1]])
    assert_fits("Where(c, x, z)", c=TENSORS["c"], x=x, z=TENSORS["z"])


def test_one_condition_for_a_whole_tensor_passes_any_operator():
    body = (
        "n = ReduceMax<axes=[1]>(x) u = Div(x, n) p = Softmax(u) m = MatMul(p, W) t = Greater(n, K) y = Where(t, m, K)"
    )
    assert_fits(body, x=np.zeros((1, 3), np.float32), W=TENSORS["W"], K=0.1)


@pytest.mark.parametrize(
    ("rule", "body", "because"),
    [
        (choices.choice_as_extremum, "t = Greater(x, z) y = Where(t, x, K)", ""),
        (choices.choice_as_extremum, "q = Div(x, z) t = Greater(q, ZERO) y = Where(t, q, ZERO)", "NaN"),
        (choices.cast_as_choice, "Cast<to=7>(c)", ""),
        (choices.choice_as_blend, "Where(c, x, MIXED)", "infinite"),
        (choices.choice_as_blend, "t = IsNaN(x) y = Where(t, K, x)", "NaN"),
        (choices.choice_as_blend, "q = Div(x, z) m = MatMul(q, x) y = Where(c, m, K)", "NaN"),
    ],
)
def test_declines(rule, body, because):
    declines(rule, body, because, **TENSORS)


def test_choice_of_equals():
    assert holds(choices.choice_of_equals, "Where(m, z, z)", m=np.eye(3, dtype=bool), z=TENSORS["z"]) == ["Expand"]
    declines(choices.choice_of_equals, "Where(c, x, z)", **TENSORS)
