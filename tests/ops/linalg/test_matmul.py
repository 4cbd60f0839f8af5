import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.calls import call, check_by_reference, normal
from graphs.formulas import declines, holds, noise
from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.linalg import matmul

FLAG, FACTOR = st.integers(0, 1), st.sampled_from([1.0, 0.5, -2.0])


def product(left, right):
    return call("MatMul", 19, {"a": normal(*left), "b": normal(*right, seed=1)})


@given(
    st.sampled_from([(), (3,), (2, 3)]), FLAG, FLAG, FACTOR, FACTOR, st.sampled_from([None, (), (5,)]), st.booleans()
)
def test_gemm_of_any_rank(rows, trans_a, trans_b, alpha, beta, bias, is_constant):
    a, b = normal(*rows, 4), normal(4, 5)
    tensors = {"a": a.swapaxes(-1, -2) if trans_a and rows else a, "b": b.T if trans_b else b}
    tensors["c"] = None if bias is None else normal(*bias)
    case = call(
        "Gemm", 29, tensors, "bc" if is_constant else "", alpha=alpha, beta=beta, transA=trans_a, transB=trans_b
    )
    check_by_reference(matmul.gemm_as_matmul, *case, 11)


@given(FLAG, FLAG, FACTOR, FACTOR, st.sampled_from([None, (), (4,), (1, 4), (4, 1), (4, 4)]))
def test_gemm_with_plain_factors(trans_a, trans_b, alpha, beta, bias):
    tensors = {"a": normal(4, 4), "b": normal(4, 4, seed=1), "c": None if bias is None else normal(*bias)}
    case = call("Gemm", 19, tensors, "bc", alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)
    check_by_reference(matmul.gemm_with_plain_factors, *case, 9)


@pytest.mark.parametrize(("left", "right"), [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,))])
def test_vectors(left, right):
    check_by_reference(matmul.matmul_of_matrices, *product(left, right))


@given(st.lists(st.sampled_from([(1, 2), (3, 1), (2, 2), (1, 1)]), max_size=3), st.booleans())
def test_broadcasts(axes, is_swapped):
    stacks = [[2, *(pair[0] for pair in axes)], [pair[1] for pair in axes]]
    left, right = stacks[::-1] if is_swapped else stacks
    check_by_reference(matmul.matmul_without_broadcast, *product((*left, 3, 4), (*right, 4, 2)))


@pytest.mark.parametrize("right", [(9000, 3), (9000,)])
def test_long_inner_axis(right):
    check_by_reference(matmul.matmul_in_parts, *product((2, 9000), right))


@pytest.mark.parametrize("rule", [matmul.matmul_of_matrices, matmul.matmul_without_broadcast, matmul.matmul_in_parts])
def test_a_plain_product_is_left_alone(rule):
    check_declines(rule, product((2, 3, 4), (2, 4, 3))[0])


def test_outer_product():
    check_by_reference(matmul.outer_product, *product((2, 3, 1), (1, 4)))
    check_declines(matmul.outer_product, product((2, 3, 1), (1,))[0])


def test_unfolded_factor():
    text = "(float[3,4] x) => (float[3,4] y) { t = MatMul(x, w) y = Mul(m, t) }"
    check_rule(matmul.unfolded_factor, make_model(text, w=(4, 4), m=(3, 1)))
    check_declines(matmul.unfolded_factor, make_model(text.replace("(m,", "(x,"), w=(4, 4)))


@given(FLAG, st.integers(1, 3), st.sets(st.sampled_from("wib")), st.booleans())
def test_grouped_matmul(trans_b, groups, weights, has_bias):
    chosen = np.arange(8).reshape(4, 2) ** 2 % groups
    tensors = {"x": normal(4, 3), "w": normal(groups, *(3, 5)[:: -1 if trans_b else 1]), "i": chosen}
    tensors["b"] = normal(groups, 5) if has_bias else None
    check_by_reference(matmul.grouped_matmul, *call("GroupedMatMul", 29, tensors, weights, transB=trans_b), 11)


@given(st.sampled_from([(), (3,), (2, 2)]), st.integers(1, 6))
def test_determinant(stack, order):
    check_by_reference(matmul.determinant, *call("Det", 19, {"x": normal(*stack, order, order)}))


def test_a_large_determinant_is_declined():
    check_declines(matmul.determinant, "(float[9,9] x) => (float y) { y = Det(x) }", "more than 8")


def test_summed_products():
    tensors = {"x": noise(2, 4), "V": noise(4, 4, seed=1), "W": noise(4, 4, seed=2), "B": noise(4)}
    rule, body = matmul.summed_products_as_one, "a = {} b = {} y = Add(a, b)"
    assert holds(rule, body.format("Gemm<transB=1>(x, V)", "Gemm<transB=1>(x, W, B)"), **tensors) == ["Gemm"]
    assert holds(rule, body.format("MatMul(x, V)", "MatMul(x, W)"), **tensors) == ["MatMul"]
    declines(rule, body.format("Gemm<transB=1>(x, V)", "Gemm(x, W)"), "differ", **tensors)
