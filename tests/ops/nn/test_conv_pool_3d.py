import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import rkpatch
from graphs.formulas import inferred
from rkpatch.testing import check_declines, check_rule
from rkpatch_ops.nn import conv_pool_3d


def triples(low, high):
    return st.lists(st.integers(low, high), min_size=3, max_size=3)


@given(
    st.integers(1, 2),
    st.sampled_from([1, 2, 4]),
    triples(1, 3),
    triples(1, 3),
    triples(1, 2),
    triples(0, 2),
    triples(0, 1),
)
def test_convolution(batch, group, kernel, strides, dilations, before, after):
    call = f"y = Conv<group={group}, strides={strides}, dilations={dilations}, pads={before + after}>(x, w, b)"
    model = inferred((batch, 4, 6, 5, 7), call, w=(8, 4 // group, *kernel), b=(8,))
    result = check_rule(conv_pool_3d.volume_convolution, model)
    assert all(len(weight.dims) <= 4 for weight in result.graph.initializer)


@given(
    st.integers(1, 2),
    st.sampled_from([1, 2]),
    triples(1, 3),
    triples(1, 3),
    triples(1, 2),
    triples(0, 1),
    st.booleans(),
)
def test_transposed_convolution(batch, group, kernel, strides, dilations, pads, extra):
    extras = [min(stride - 1, int(extra)) for stride in strides]
    attributes = (
        f"group={group}, strides={strides}, dilations={dilations}, pads={pads + pads[::-1]}, output_padding={extras}"
    )
    model = inferred(
        (batch, 4, 4, 3, 5), f"y = ConvTranspose<{attributes}>(x, w, b)", w=(4, 6 // group, *kernel), b=(6,)
    )
    check_rule(conv_pool_3d.volume_transposed_convolution, model)


@given(
    st.sampled_from(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,", "LpPool<"]),
    triples(1, 3),
    triples(1, 2),
    st.booleans(),
    st.booleans(),
)
def test_pool(start, kernel, strides, padded, ceil):
    assume(not ceil or (min(kernel) > 1 and not padded))
    pads = [size // 2 if padded else 0 for size in kernel] * 2
    call = f"y = {start}kernel_shape={kernel}, strides={strides}, pads={pads}, ceil_mode={int(ceil)}>(x)"
    assume(max(kernel) > 1)
    check_rule(conv_pool_3d.volume_pool, inferred((2, 3, 6, 5, 7), call))


@pytest.mark.parametrize("call", ["GlobalMaxPool(x)", "InstanceNormalization(x, s, s)"])
def test_columns(call):
    check_rule(conv_pool_3d.volume_as_columns, inferred((2, 3, 4, 5, 6), f"y = {call}", s=(3,)))
    check_declines(conv_pool_3d.volume_as_columns, inferred((2, 3, 4, 5), f"y = {call}", s=(3,)))


@pytest.mark.parametrize(
    ("rule", "call"),
    [
        (conv_pool_3d.volume_convolution, "Conv(x, w)"),
        (conv_pool_3d.volume_transposed_convolution, "ConvTranspose(x, w)"),
        (conv_pool_3d.volume_pool, "MaxPool<kernel_shape=[2,2]>(x)"),
    ],
)
def test_2d_operators_are_left_alone(rule, call):
    check_declines(rule, inferred((1, 2, 4, 4), f"y = {call}", w=(2, 2, 1, 1)))


def test_check_predicts_an_oversized_file():
    model = inferred((1, 32, 25, 14, 14), "[wide] y = Conv(x, w)", w=(64, 32, 1, 5, 5))
    (obstacle,) = rkpatch.check(model, target="rk3588").obstacles
    assert (obstacle.node, obstacle.severity, "64 MB" in obstacle.why) == ("wide", "bloat", True)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_convolution_along_time_of_large_frames(batch):
    model = inferred(
        (batch, 2, 5, 50, 48), "y = Conv<pads=[1,0,0,1,0,0], strides=[2,1,1]>(x, w, b)", w=(3, 2, 3, 1, 1), b=(3,)
    )
    check_rule(conv_pool_3d.volume_convolution, model)


def test_channels_as_frames():
    check_rule(conv_pool_3d.channels_as_frames, inferred((1, 5, 4, 3), "y = Reshape(x, s)", s=[5, 1, 4, 3]))
    check_declines(conv_pool_3d.channels_as_frames, inferred((1, 5, 4, 3), "y = Reshape(x, s)", s=[5, 1, 3, 4]))


def test_a_small_volume_is_left_to_the_compiler():
    model = inferred((1, 4, 12, 24, 48), "y = Conv<kernel_shape=[3,3,3], pads=[1,1,1,1,1,1], strides=[2,2,2], dilations=[1,1,1]>(x, w)", w=(8, 4, 3, 3, 3))  # fmt: skip
    assert not rkpatch.apply(model, target="rk3588").rewrites
