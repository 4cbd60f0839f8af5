import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from graphs.windows import single, sliding_windows
from rkpatch.testing import check_declines, check_rule
from rkpatch_ops.nn import pooling, window_attributes
from rkpatch_ops.tensor import scatter

FLAGS = st.integers(0, 1)


def pool(op, window, **attrs):
    return single(op, [2, 3, *window[0]], opset=22, **window[1] | attrs)


@given(sliding_windows(), FLAGS)
def test_max_by_taps(window, ceil_mode):
    check_rule(pooling.max_pool_by_taps, pool("MaxPool", window, ceil_mode=ceil_mode))


@given(sliding_windows())
def test_max_by_convolutions(window):
    check_rule(pooling.max_pool_by_convolutions, pool("MaxPool", window, pads=None))


@given(sliding_windows(kernel=24, dilation=1), FLAGS)
def test_max_in_stages(window, ceil_mode):
    assume(max(window[1]["kernel_shape"]) > 7)
    check_rule(pooling.max_pool_in_stages, pool("MaxPool", window, ceil_mode=ceil_mode))


def test_max_of_a_whole_axis_takes_few_stages():
    result = check_rule(pooling.max_pool_in_stages, single("MaxPool", [1, 2, 3, 300], kernel_shape=[2, 300]))
    assert len(result.graph.node) == 3


@given(sliding_windows(kernel=12, stride=12), st.sampled_from(["MaxPool", "AveragePool"]))
def test_long_strides(window, op):
    assume(max(window[1]["strides"]) > 7)
    check_rule(pooling.pool_by_blocks, pool(op, window, **{"pads": None} if op == "AveragePool" else {}), opset=19)


@given(sliding_windows(kernel=3, ranks=(1, 2, 3)), FLAGS)
def test_indices(window, order):
    model = pool("MaxPool", window, outputs="y, i", storage_order=order)
    ties = np.random.default_rng(0).integers(0, 4, [2, 3, *window[0]])
    check_rule(pooling.max_pool_indices, model, inputs={"x0": ties})


@pytest.mark.parametrize("is_constant", [True, False])
def test_unpool(is_constant):
    indices = np.array([5, 2, 8, 15, 16, 19, 29, 26]).reshape(1, 2, 2, 2)
    operand = indices if is_constant else "int64[1,2,2,2]"
    model = single("MaxUnpool", [1, 2, 2, 2], operand, kernel_shape=[2, 2], strides=[2, 2])
    check_rule(scatter.max_unpool_as_scatter, model, inputs={"x1": indices})


@given(sliding_windows(), FLAGS, FLAGS)
def test_average(window, ceil_mode, counts_pads):
    assume(not (ceil_mode and counts_pads and max(window[1]["dilations"]) > 1))
    model = pool("AveragePool", window, ceil_mode=ceil_mode, count_include_pad=counts_pads)
    check_rule(pooling.average_pool_as_convolution, model, opset=11)


@given(sliding_windows(ranks=(1, 2, 3)), st.integers(1, 4))
def test_lp(window, p):
    check_rule(pooling.lp_pool_as_mean, pool("LpPool", window, p=p), opset=11)


def test_global_pools():
    def norm(x0):
        return np.linalg.norm(x0, 3, axis=2, keepdims=True)

    check_rule(pooling.lp_pool_as_mean, single("GlobalLpPool", [2, 3, 5], p=3), expected=norm)
    check_rule(pooling.lp_pool_as_mean, single("GlobalLpPool", [1, 1, 2]), inputs={"x0": [[[0, 0]]]})
    for op in ("GlobalMaxPool", "GlobalAveragePool"):
        check_rule(pooling.global_pool_as_window, single(op, [2, 3, 4, 5]))
        check_rule(pooling.global_pool_of_square, single(op, [1, 2, 9000]))


@given(sliding_windows(dilation=1, ranks=(1, 2, 3)), st.sampled_from(["MaxPool", "AveragePool"]))
def test_ceil_mode_as_pads(window, op):
    check_rule(window_attributes.explicit_pads, pool(op, window, ceil_mode=1), opset=9)


def test_declines():
    plain = single("MaxPool", [1, 2, 8, 8], kernel_shape=[3, 3], strides=[2, 2])
    for rule in (
        pooling.pool_by_blocks,
        pooling.max_pool_in_stages,
        pooling.max_pool_indices,
        window_attributes.explicit_pads,
    ):
        check_declines(rule, plain)
    check_declines(pooling.max_pool_by_taps, single("MaxPool", [1, 1, 99], kernel_shape=[70]), "64 taps")
    check_declines(pooling.global_pool_of_square, single("GlobalMaxPool", [1, 1, 8209]), "no factors")
    padded = single("AveragePool", [1, 1, 30], kernel_shape=[9], strides=[9], pads=[1, 1])
    check_declines(pooling.pool_by_blocks, padded, "over pads")
    disputed = single(
        "AveragePool", [1, 1, 4], kernel_shape=[2], strides=[2], dilations=[2], ceil_mode=1, count_include_pad=1
    )
    check_declines(pooling.average_pool_as_convolution, disputed, "disagree")
    hanging = single("AveragePool", [1, 1, 4], kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1)
    check_declines(window_attributes.explicit_pads, hanging, "hangs over")
