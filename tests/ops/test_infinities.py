"""Rules that move elements by a product with 0, or subtract a maximum, on tensors that hold a mask."""

import numpy as np
import pytest

import rkpatch
from fitting import assert_fits
from graphs.formulas import declines, formula, holds, noise
from rkpatch_ops.elementwise import activations, exponentials
from rkpatch_ops.nn import normalization, pooling
from rkpatch_ops.reduction import cumulative, reduce
from rkpatch_ops.tensor import gather, padding, scatter, space_depth
from support import ops_of

MASKED = np.where(np.tri(4, k=-1, dtype=bool), noise(1, 4, 4, 4), np.float32(-np.inf))
WEIGHTS = {"ONE": [1], "END": [4], "LAST": [3], "TWO": [2], "PLACES": [3, 0, 2], "AXIS": 3}
MOVES = {
    "Slice(x, ONE, END, LAST, TWO)": space_depth.step_as_stride,
    "SpaceToDepth<blocksize=2>(x)": space_depth.blocks_by_convolution,
    "Gather<axis=3>(x, PLACES)": gather.gather_as_product,
    "MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)": pooling.max_pool_by_convolutions,
}


@pytest.mark.parametrize(("move", "rule"), MOVES.items())
def test_a_mask_is_not_moved_by_a_product(move, rule):
    declines(rule, f"m = {move} y = Exp(m)", "infinite", x=MASKED, **WEIGHTS)


def test_logarithms_are_not_added_up_by_a_product():
    body = "s = Abs(x) l = Log(s) y = CumSum(l, AXIS)"
    declines(cumulative.cumsum_as_matmul, body, "infinite", x=noise(1, 4, 4, 4), **WEIGHTS)


def test_a_nan_counts_only_before_a_guard():
    body, tensors = "q = Div(x, z) m = SpaceToDepth<blocksize=2>(q)", {"x": noise(1, 1, 2, 2), "z": noise(1, low=1)}
    holds(space_depth.blocks_by_convolution, f"{body} y = Neg(m)", **tensors)
    declines(space_depth.blocks_by_convolution, f"{body} n = IsNaN(m) y = Where(n, z, m)", "NaN", **tensors)


@pytest.mark.parametrize("target", ["rk3588", "rk3399pro"])
@pytest.mark.parametrize("move", [*MOVES, "Trilu(x)"])
def test_a_mask_is_moved_in_another_way(move, target):
    assert_fits(f"m = {move} y = Exp(m)", target, x=MASKED, **WEIGHTS)


def test_minus_infinity_around_an_image_becomes_pads_of_a_max_pool():
    body = "p = Pad(x, PADS, K) y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(p)"
    tensors = {"x": noise(1, 2, 4, 4, high=-1), "PADS": [0, 0, 0, 0, 0, 0, 1, 1]}
    assert holds(padding.pad_into_max_pool, body, K=-np.inf, **tensors) == ["MaxPool"]
    declines(padding.pad_into_max_pool, body, "maximum", K=0.0, **tensors)


def test_a_mask_is_scattered():
    tensors = {"x": noise(4, 1), "i": np.array([[2], [0]]), "u": np.float32([[0], [1]])}
    holds(scatter.scatter_as_mask, "s = Abs(u) l = Log(s) y = ScatterND(x, i, l)", **tensors)


def test_a_row_that_is_masked_whole_stays_minus_infinity():
    assert_fits("ReduceLogSumExp<axes=[3]>(x)", x=MASKED)
    holds(reduce.reduce_max_as_pools, "m = ReduceMax(x, LAST) y = IsInf(m)", x=MASKED, **WEIGHTS)


@pytest.mark.parametrize(
    ("rule", "kind"), [(activations.thresholded_relu, "ThresholdedRelu"), (activations.shrink, "Shrink")]
)
def test_a_threshold_makes_zero_of_nan(rule, kind):
    holds(rule, f"q = Div(x, z) y = {kind}(q)", np.float32([0, 0, 3]), x=np.float32([0, 1, 3]), z=np.float32([0, 4, 1]))


def test_a_guarded_softmax_with_no_maximum_stays_in_parts():
    body = "e = Exp(x) t = ReduceSum(e, ONE) p = Div(e, t) n = IsNaN(p) y = Where(n, x, p)"
    declines(exponentials.softmax_from_parts, body, "guard", x=noise(2, 3), **WEIGHTS)


def test_a_quiet_vector_is_normalized():
    x = np.float32([[3e-10, -4e-10], [0, 0]])
    holds(normalization.lp_normalization, "LpNormalization(x)", np.float32([[0.6, -0.8], [0, 0]]), x=x)


@pytest.mark.parametrize(("end", "is_folded"), [("y = Add(m, x)", True), ("n = IsNaN(m) y = Where(n, K, x)", False)])
def test_a_product_with_zero_is_folded_unless_a_guard_tests_it(end, is_folded):
    model, _ = formula(f"m = Mul(x, K) {end}", 17, {"x": noise(1, 2, 2, 2), "K": 0.0})
    assert ("Mul" not in ops_of(rkpatch.apply(model, target="rk3588").to_onnx())) == is_folded
