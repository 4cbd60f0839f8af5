import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.formulas import SHAPES, declines, holds, noise, some_axes
from rkpatch_ops.reduction import argmax_topk, axis_layout, cumulative
from rkpatch_ops.reduction import reduce as rules

REDUCTIONS = [
    (rules.reduce_l1, "L1"),
    (rules.reduce_l2, "L2"),
    (rules.reduce_sum_square, "SumSquare"),
    (rules.reduce_log_sum, "LogSum"),
    (rules.reduce_log_sum_exp, "LogSumExp"),
    (rules.reduce_min_as_max, "Min"),
    (rules.reduce_max_as_pools, "Max"),
    (rules.reduce_by_halving, "Max"),
    (rules.reduce_by_halving, "Prod"),
]
FLAGS = st.integers(0, 1)


def an_axis(shape):
    return st.integers(-len(shape), len(shape) - 1)


@pytest.mark.parametrize(("rule", "kind"), REDUCTIONS)
def test_reductions(rule, kind):
    x = noise(2, 3, 4, low=0.5 if kind == "LogSum" else -2, high=2)
    holds(rule, f"Reduce{kind}(x)", to=11, x=x)
    holds(rule, f"Reduce{kind}<keepdims=0>(x, A)", to=11, x=x, A=[-1, 0])
    holds(rule, f"Reduce{kind}<noop_with_empty_axes=1>(x)", to=11, x=x)


@given(st.sampled_from(REDUCTIONS), SHAPES, FLAGS, st.data())
def test_any_axes(case, shape, keep, data):
    rule, kind = case
    x = noise(*shape, low=0.9, high=1.1)
    holds(rule, f"Reduce{kind}<keepdims={keep}>(x, A)", x=x, A=data.draw(some_axes(shape)))


@given(st.sampled_from(["Sum", "Mean", "Min"]), SHAPES.filter(lambda shape: len(shape) != 4), FLAGS, st.data())
def test_reduction_in_four_dimensions(kind, shape, keep, data):
    body = f"Reduce{kind}<keepdims={keep}>(x, A)"
    holds(rules.reduce_in_four_dimensions, body, x=noise(*shape, low=1), A=data.draw(some_axes(shape)))


@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 257, 6, 5), 1), ((1, 8400, 11), 2), ((1, 11, 840), 1), ((2, 9000), 1), ((1, 2, 9, 23), 3)]
)
def test_pools_over_long_axes_of_negative_values(shape, axis):
    holds(rules.reduce_max_as_pools, "ReduceMax(x, A)", x=noise(*shape, high=-1), A=[axis])


def test_special_reductions():
    assert holds(rules.reduce_nothing, "ReduceProd<keepdims=0>(x, A)", x=noise(2, 1), A=[1]) == ["Reshape"]
    holds(rules.reduce_flags, "ReduceMin(x, A)", opset=20, to=11, x=noise(6, 2) > -1, A=[1])
    holds(rules.reduce_log_sum_exp, "ReduceLogSumExp(x)", x=np.float32([1000, 1001]))


@given(st.sampled_from(["by doubling", "as product", "as matrix"]), SHAPES, FLAGS, FLAGS, st.data())
def test_running_totals(way, shape, exclusive, reverse, data):
    x, axis = noise(*shape, low=0.5), data.draw(an_axis(shape))
    kind, run, neutral = ("CumProd", np.cumprod, 1) if way == "as product" else ("CumSum", np.cumsum, 0)
    rows = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    rows = np.concatenate([np.full_like(rows[:1], neutral), rows[:-1]]) if exclusive else rows
    expected = np.moveaxis(run(rows, 0)[:: -1 if reverse else 1], 0, axis)
    rule = cumulative.cumsum_as_matmul if way == "as matrix" else cumulative.cumulate_by_doubling
    holds(rule, f"{kind}<exclusive={exclusive}, reverse={reverse}>(x, A)", expected, opset=26, to=11, x=x, A=axis)


def test_log_cumsum_exp():
    x = np.float32([[-np.inf, -np.inf, 1, 2, 0], [-200, -100, 100, 100, 99]])
    expected = np.logaddexp.accumulate(x, 1)
    holds(cumulative.log_cumsum_exp, "LogCumSumExp<axis=1>(x)", expected, opset=29, to=11, x=x)


@given(SHAPES, FLAGS, st.data())
def test_selections_with_ties(shape, flag, data):
    x, axis = np.round(noise(*shape)), data.draw(an_axis(shape))
    last = f"<axis={axis}, keepdims={flag}, select_last_index=1>(x)"
    holds(argmax_topk.last_index_from_first, f"ArgMax{last}", to=11, x=x)
    holds(argmax_topk.argmin_as_argmax, f"ArgMin{last}", x=x)
    holds(argmax_topk.hardmax, f"Hardmax<axis={axis}>(x)", x=x)
    holds(argmax_topk.top_one, f"y, y1 = TopK<axis={axis}, largest={flag}>(x, K)", x=x, K=[1])
    holds(argmax_topk.smallest_as_largest, f"y, y1 = TopK<axis={axis}, largest=0>(x, K)", x=x, K=[shape[axis]])


@pytest.mark.parametrize("rule", [axis_layout.axis_in_four_dimensions, axis_layout.axis_moved_last])
@pytest.mark.parametrize("call", ["Softmax<axis=1>(x)", "LpNormalization<axis=0>(x)", "CumSum<reverse=1>(x, A)"])
def test_other_layouts(rule, call):
    holds(rule, call, x=noise(2, 3, 4), A=-2)


def test_other_layouts_of_old_and_indexing_forms():
    holds(axis_layout.axis_in_four_dimensions, "Softmax(x)", opset=11, x=noise(2, 3, 4))
    holds(axis_layout.axis_in_four_dimensions, "ArgMax<axis=2, keepdims=0>(x)", x=noise(2, 3, 4, 2, 2))
    holds(axis_layout.axis_moved_last, "y, y1 = TopK<axis=0>(x, K)", x=noise(4, 3), K=[2])


def test_declines():
    declines(rules.reduce_max_as_pools, "ReduceMax(x)", "floats", x=np.arange(3))
    declines(rules.reduce_max_as_pools, "ReduceMax(x)", "longer than", x=noise(4099))
    declines(rules.reduce_min_as_max, "ReduceMin(x)", "unsigned", x=np.uint8([1, 2]))
    declines(rules.reduce_l1, "ReduceL1(x, a)", "not a constant", x=noise(1), a=np.array([0]))
    declines(cumulative.cumsum_as_matmul, "CumSum(x, A)", "longer than", x=noise(600), A=0)
