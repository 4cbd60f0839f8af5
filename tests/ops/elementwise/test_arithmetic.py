import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fitting import patched
from graphs.formulas import SHAPES, declines, holds, noise
from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.elementwise import arithmetic as rules
from rkpatch_ops.elementwise import broadcasting, roots, round_mod

TENSORS = {
    "x": noise(2, 3), "z": noise(3, seed=1), "p": noise(2, 3, low=0.1), "i": np.arange(-3, 3).reshape(2, 3),
    "j": np.array([2, -2, 3]), "K": noise(3, seed=2), "ONE": 1.0, "HALF": 0.5, "LOW": -np.inf, "N": 3,
}  # fmt: skip


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        (rules.sum_as_additions, "Sum(x, z, K)"),
        (rules.sum_as_additions, "Mean(x, p, x)"),
        (rules.mean_of_sum, "Mean(x, p, x)"),
        (rules.subtraction_as_addition, "Sub(K, x)"),
        (rules.neg, "Neg(i)"),
        (rules.absolute, "Abs(x)"),
        (rules.absolute, "Abs(i)"),
        (rules.sign, "Sign(x)"),
        (rules.sign, "Sign(i)"),
        (rules.extremum_in_pairs, "Min(x)"),
        (rules.extremum_in_pairs, "Max(x, z, K)"),
        (rules.extremum_as_clip, "Max(HALF, x)"),
        (rules.extremum_as_clip, "Min(x, HALF)"),
        (rules.extremum_as_clip, "Max(x, LOW)"),
        (rules.min_as_max, "Min(x, z, K)"),
        (rules.max_with_constant, "Max(K, x)"),
        (rules.product_as_quotient, "r = Reciprocal(p) y = Mul(r, z)"),
        (rules.reciprocal_root, "r = Sqrt(p) y = Div(ONE, r)"),
        (rules.reciprocal, "Reciprocal(x)"),
        (rules.division_by_constant, "Div(x, K)"),
        (rules.division_by_tensor, "Div(x, HALF)"),
        (rules.division_by_tensor, "Div(x, K)"),
        (rules.division_of_constant, "Div(HALF, x)"),
        (rules.division_of_constant, "Div(K, x)"),
        (rules.power_of_one_type, "Pow(x, j)"),
        (rules.power_of_one_type, "Pow(i, N)"),
        (roots.sqrt, "Sqrt(p)"),
        (round_mod.ceil, "Ceil(x)"),
        (round_mod.floored_modulo, "Mod(i, j)"),
        (round_mod.truncated_modulo, "Mod<fmod=1>(i, j)"),
        (round_mod.truncated_modulo, "Mod<fmod=1>(x, z)"),
    ],
)
def test_values(rule, body):
    holds(rule, body, to=11, **TENSORS)


def test_floored_modulo_of_floats():
    x, z = np.float32([-4.3, 7.2, 6, 4.3, -7.2, 0]), np.float32([2.1, -3.4, -3, -2.1, 3.4, -5])
    holds(round_mod.floored_modulo, "Mod(x, z)", np.mod(x, z), opset=28, to=11, x=x, z=z)


@pytest.mark.parametrize("divisor", [41.0, -7.0, 360.0, 0.1, 6.2831855])
def test_remainders_of_whole_numbers_are_exact(divisor):
    x = np.arange(-200, 200, dtype=np.float32)[None]
    np.testing.assert_array_equal(patched("Mod<fmod=1>(x, K)", x=x, K=divisor), np.fmod(x, np.float32(divisor)))


def test_rounding_keeps_infinity():
    x = np.float32([-0.0, 0, 2])
    holds(round_mod.round_half_to_even, "r = Reciprocal(x) y = Round(r)", np.float32([-np.inf, np.inf, 0]), x=x)


def test_halves_round_to_even():
    x = np.float32([*np.arange(-4, 4, 0.25), 0.49999997, -1e-9, 2**23 + 1])
    holds(round_mod.round_half_to_even, "Round(x)", x=x)


def test_a_vector_is_cut_into_rows():
    holds(broadcasting.pointwise_in_four_dimensions, "Div(x, z)", x=noise(2, 24, 1, 1), z=noise(24, 1, 1, low=1))


def test_broadcast_by_expanding():
    assert holds(broadcasting.broadcast_by_expanding, "Div(z, x)", **TENSORS) == ["Expand", "Div"]


def test_narrow_integers_wrap():
    holds(broadcasting.in_wider_integers, "Add(x, x)", to=11, x=np.uint8([1, 100, 200]))


@given(st.integers(-40, 40).filter(bool))
def test_powers(eighths):
    x = noise(7, low=0.5) * (1 if eighths % 8 else np.float32([1, -1, 1, -1, 1, -1, 1]))
    holds(rules.power_as_products, "Pow(x, K)", x=x, K=eighths / 8)


@given(SHAPES.filter(lambda shape: len(shape) != 4), st.data())
def test_four_dimensions(shape, data):
    split = data.draw(st.integers(0, len(shape)))
    other = data.draw(st.sampled_from([shape[split:], shape[:split] + (1,) * (len(shape) - split)]))
    holds(broadcasting.pointwise_in_four_dimensions, "Div(x, z)", x=noise(*shape), z=noise(*other, low=1))


def test_declines():
    declines(rules.min_as_max, "Min(x, x)", "unsigned", x=np.uint32([1]))
    declines(rules.division_by_constant, "Div(x, K)", "float16", x=noise(3), K=1e6)
    declines(rules.division_by_constant, "Div(i, N)", **TENSORS)
    declines(rules.power_as_products, "Pow(x, K)", "multiple of 1/8", x=noise(3), K=2.2)
    declines(rules.negative_power, "Pow(x, K)", x=noise(2), K=[-1.5, 2.0])
    declines(rules.extremum_as_clip, "Max(x, K)", x=noise(1), K=np.ones(3))
    declines(rules.max_with_constant, "Max(x, K)", "too large", x=noise(2), K=[0, -1e9])
    declines(rules.max_with_constant, "Max(x, K)", "digits", x=noise(2), K=[1e-3, -1e4])
    declines(rules.division_by_tensor, "Div(i, N)", **TENSORS)
    x, z = noise(2, 2, 2, 2, 2), noise(2, 1, 2, 1, 2)
    declines(broadcasting.pointwise_in_four_dimensions, "Add(x, z)", "too many axes", x=x, z=z)


def test_negative_power():
    x = noise(4, 2, low=0.1)
    assert (
        holds(rules.negative_power, "Pow(x, K)", x ** np.float32([-1.7, -0.2]), x=x, K=[-1.7, -0.2])[0] == "Reciprocal"
    )


def test_convolution_subtracted():
    x, w, b = noise(1, 2, 4, 4), noise(2, 1, 1, 1, seed=1), noise(2)
    body = "c = Conv<group=2>(x, W, B) y = Add(c, x)"
    expected = x * w.reshape(2, 1, 1) + b.reshape(2, 1, 1) + x
    assert holds(rules.convolution_subtracted, body, expected, x=x, W=w, B=b) == ["Conv", "Sub"]
    declines(rules.convolution_subtracted, "c = Relu(x) y = Add(c, x)", x=x)


def test_branch_subtracted():
    x, w = noise(1, 1, 4, 4), noise(1, 1, 1, 1, seed=1)
    body = "c = Conv(x, W) d = Add(c, B) y = Add(x, d)"
    assert holds(rules.branch_subtracted, body, x + x * w + 2, x=x, W=w, B=2.0)[-1] == "Sub"
    declines(rules.branch_subtracted, "c = Conv(x, W) y = Add(x, c)", x=x, W=w)


@pytest.mark.parametrize("op", ["Add", "PRelu"])
def test_constant_at_full_rank(op):
    result = check_rule(
        broadcasting.constant_at_full_rank,
        make_model(f"(float[1,4,4] x) => (float[1,4,4] y) {{ y = {op}(x, k) }}", k=(4,)),
    )
    assert result.graph.initializer[0].dims == [1, 1, 4]
    check_declines(broadcasting.constant_at_full_rank, result)
