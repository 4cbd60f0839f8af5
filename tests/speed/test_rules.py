"""Each rule's values against ONNX Runtime, and where it declines. Whether it pays is the engine's matter."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.formulas import declines, formula, holds, noise
from rkpatch.testing import check_rule
from rkpatch_speed import branches, concats, decoding, layout, scales, stems, sums

X = noise(1, 4, 6, 6)
W, V, B = noise(4, 4, 3, 3, seed=1) / 6, noise(4, 4, 1, 1, seed=2) / 2, noise(4, seed=3)
PADDED = "Conv<pads=[1,1,1,1]>"


@settings(max_examples=25)
@given(st.sampled_from([2, 3, 4, 6]), st.integers(0, 3), st.integers(0, 3), st.integers(0, 3), st.integers(12, 15))
def test_stems(stride, overlap, before, after, size):
    call = f"Conv<strides=[{stride},{stride}], pads=[{before},0,{after},{before}]>(x, W, B)"
    weights = noise(4, 3, stride + overlap, stride + 1, seed=1)
    assert holds(stems.stem_by_space_to_depth, call, x=noise(1, 3, size, 13), W=weights, B=B)[:2] == ["Conv", "Conv"]


@pytest.mark.parametrize("window", ["", "<strides=[2,1]>", "<strides=[2,2], dilations=[2,2]>", "<strides=[4,4]>"])
def test_stems_decline(window):
    declines(stems.stem_by_space_to_depth, f"Conv{window}(x, W)", x=X, W=W)


@pytest.mark.parametrize(
    "affine",
    ["m = Mul(K, x) t = Add(m, C)", "m = Sub(C, x) t = Div(m, K)", "m = Neg(x) t = BatchNormalization(m, G, B, B, G)"],
)
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_scales(affine, groups):
    tensors = {"x": X, "K": noise(4, 1, 1, low=1), "C": 0.7, "G": noise(4, low=1), "B": B, "W": W[:, : 4 // groups]}
    assert holds(scales.scale_into_next_conv, f"{affine} y = Conv<group={groups}>(t, W, B)", **tensors) == ["Conv"]
    declines(scales.scale_into_next_conv, f"{affine} y = Conv<group={groups}, pads=[1,1,1,1]>(t, W)", "pads", **tensors)
    assert holds(scales.scales_as_batch_norm, f"{affine} y = Relu(t)", **tensors) == ["BatchNormalization", "Relu"]


def test_scales_that_stay():
    body = f"t = Mul(x, K) y = {PADDED}(t, W)"
    assert holds(scales.scale_into_next_conv, body, x=X, K=-2.0, W=W) == ["Conv"]
    declines(scales.scale_into_next_conv, body, "int8", x=X, K=np.reshape([1, 1, 1, 50.0], [4, 1, 1]), W=W)
    declines(scales.scale_into_next_conv, body, "float16", x=X, K=1e-6, W=W)
    declines(scales.scale_into_next_conv, body, x=noise(1, 4, 4, 4), K=noise(4, low=1), W=W)  # along the width
    declines(scales.scale_into_next_conv, f"{body} y1 = Relu(t)", "other layers", x=X, K=2.0, W=W)
    declines(scales.scales_as_batch_norm, "Mul(x, K)", x=X, K=2.0)


def test_scale_into_previous_conv():
    body = "c = Conv(x, W, B) r = LeakyRelu(c) p = MaxPool<kernel_shape=[2,2]>(r) y = Mul(p, K)"
    assert "Mul" not in holds(scales.scale_into_previous_conv, body, x=X, W=W, B=B, K=3.0)
    declines(scales.scale_into_previous_conv, body, "above 0", x=X, W=W, B=B, K=-3.0)


@pytest.mark.parametrize("activation", ["a = Identity(c)", "a = Relu(c)", "g = Sigmoid(c) a = Mul(c, g)"])
def test_splits(activation):
    body = f"c = Conv(x, W, B) {activation}".replace("c = Conv(x, W, B) a = Identity(c)", "a = Conv(x, W, B)")
    made = holds(branches.split_into_convs, f"{body} y, y1 = Split<axis=1>(a, S)", x=X, W=W, B=B, S=[1, 3])
    assert made.count("Conv") == 2 and "Split" not in made
    assert "Slice" not in holds(branches.split_into_convs, f"{body} y = Slice(a, S, E, S)", x=X, W=W, B=B, S=[1], E=[3])
    declines(branches.split_into_convs, f"{body} y, y1 = Split<axis=2>(a, S)", x=X, W=W, B=B, S=[1, 3])


def test_a_split_undoes_a_concat_of_levels():
    level = "a{0} = Conv({1}, V) b{0} = Conv({1}, V, B) j{0} = Concat<axis=1>(a{0}, b{0}) f{0} = Reshape(j{0}, F) "
    body = level.format(0, "x") + level.format(1, "z") + "j = Concat<axis=2>(f0, f1) y, y1 = Split<axis=1>(j, S)"
    made = holds(branches.split_into_convs, body, x=X, z=noise(1, 4, 3, 3), V=V, B=B, F=[1, 8, -1], S=[4, 4])
    assert made.count("Concat") == 2 and "Split" not in made
    declines(branches.split_into_convs, "t = Abs(x) y, y1 = Split<axis=1>(t, S)", "no Conv", x=X, S=[2, 2])


def test_joined_convs():
    body = "a = Conv(x, V, B) b = Conv(x, U) p = Relu(a) q = {}(b) y = Concat<axis=1>(x, p, q)"
    tensors = {"x": X, "V": V, "U": V[:3], "B": B}
    assert holds(branches.joined_convs_as_one, body.format("Relu"), **tensors) == ["Conv", "Relu", "Concat"]
    declines(branches.joined_convs_as_one, body.format("Tanh"), **tensors)
    mirrored = "a = Conv(x, V, B) n = Neg(a) y = Concat<axis=1>(a, n)"
    assert holds(branches.joined_convs_as_one, mirrored, **tensors) == ["Conv"]


@pytest.mark.parametrize("stride", [1, 2])
def test_summed_convs(stride):
    body = f"a = Conv<strides=[{stride},1]>(x, V, B) b = Conv<strides=[{stride},1], pads=[1,1,1,1]>(x, W) y = Add(a, b)"
    assert holds(branches.summed_convs_as_one, body, x=X, V=V, W=W, B=B) == ["Conv"]
    dilated = "a = Conv(x, V) b = Conv<dilations=[2,2], pads=[2,2,2,2]>(x, W) y = Add(a, b)"
    declines(branches.summed_convs_as_one, dilated, "dilated", x=X, V=V, W=W)


def test_chained_convs():
    assert holds(branches.chained_convs_as_one, f"a = {PADDED}(x, W, B) y = Conv(a, V, B)", x=X, V=V, W=W, B=B) == [
        "Conv"
    ]
    declines(branches.chained_convs_as_one, f"a = Conv(x, V, B) y = {PADDED}(a, W)", x=X, V=V, W=W, B=B)


def test_residual_into_conv():
    body = "f = Tanh(z) s = Add(z, f) j = Concat<axis=1>(x, {}, s) y = Conv(j, W)"
    tensors = {"x": X, "z": noise(1, 4, 6, 6, seed=5), "W": noise(3, 12, 3, 3)}
    assert "Add" not in holds(concats.residual_into_conv, body.format("z"), **tensors)
    declines(concats.residual_into_conv, body.format("x"), **tensors)


def test_concat_as_sum():
    body = 'r = Resize(z, "", S) j = Concat<axis=1>(x, r) y = Conv(j, W, B)'
    tensors = {"x": X, "z": noise(1, 2, 3, 3), "S": [1.0, 1.0, 2.0, 2.0], "B": B}
    made = holds(concats.concat_as_sum_of_convs, body, W=noise(4, 6, 1, 1), **tensors)
    assert made.index("Conv") < made.index("Resize") and "Concat" not in made
    declines(concats.concat_as_sum_of_convs, body, W=noise(4, 6, 3, 3), **tensors)


def test_sums():
    body = "m = Mul(x, g) y = Add(x, m)"
    assert holds(sums.gate_plus_one, body, x=X, g=noise(1, 4, 1, 1)) == ["Add", "Mul"]
    declines(sums.gate_plus_one, body, x=X, g=X + 1)
    body = "a = Conv(x, V) b = Conv(x, V, B) s = Add(a, b) y = Add(s, z)"
    holds(sums.sum_through_convs, body, x=X, z=X + 1, V=V, B=B)
    declines(sums.sum_through_convs, "s = Add(x, z) y = Add(s, z)", x=X, z=X + 1)


@pytest.mark.parametrize(("opset", "order"), [
    (19, "t = Transpose<perm=[0,2,1,3]>(r) p = Softmax<axis=1>(t)"),
    (12, "t = Transpose<perm=[0,3,1,2]>(r) m = Softmax<axis=3>(t) p = Transpose<perm=[0,3,2,1]>(m)"),
])  # fmt: skip
def test_boxes_by_level(opset, order):
    head = f"r = Reshape(j, BINS) {order} c = Conv(p, W) y = Reshape(c, SIDES)"
    tensors = {"F": [2, 24, -1], "BINS": [2, 4, 6, -1], "SIDES": [2, 4, -1], "W": noise(1, 6, 1, 1), "opset": opset}
    levels = "a = Reshape(x, F) b = Reshape(z, F) j = Concat<axis=2>(a, b)"
    made = holds(decoding.boxes_by_level, f"{levels} {head}", x=noise(2, 24, 4, 3), z=noise(2, 24, 2, 2), **tensors)
    assert made.count("Softmax") == 2
    declines(decoding.boxes_by_level, f"j = Tanh(x) {head}", "pixels", x=noise(2, 24, 9), **tensors)


def test_channel_arithmetic():
    corners = "l, r = Split<axis=1>(x, S) a = Sub(G, l) b = Add(G, r) s = Add(a, b) c = Div(s, K) w = Sub(b, a)"
    tensors = {"x": noise(1, 4, 9), "S": [2, 2], "G": noise(1, 2, 9, seed=1), "K": 2.0}
    rule = decoding.channel_arithmetic_as_conv
    assert holds(rule, f"{corners} y = Concat<axis=1>(c, w)", **tensors) == ["Conv", "Add"]
    declines(rule, f"{corners} y = Concat<axis=1>(r, l)", "only moves", **tensors)
    declines(rule, f"{corners} m = Mul(l, r) y = Concat<axis=1>(c, m)", **tensors)


def test_activation_into_convs():
    body = "a = Conv(x, V) b = Conv(x, W) p = Reshape(a, F) q = Reshape(b, F) j = Concat<axis=2>(p, q) y = Sigmoid(j)"
    assert holds(layout.activation_into_convs, body, x=X, V=V, W=W, F=[1, 4, -1]).count("Sigmoid") == 2
    pooled = "a = Conv(x, V) p = MaxPool<kernel_shape=[2,2]>(a) y = {}(p)"
    assert holds(layout.activation_into_convs, pooled.format("Relu"), x=X, V=V) == ["Conv", "Relu", "MaxPool"]
    declines(layout.activation_into_convs, pooled.format("HardSwish"), x=X, V=V)  # it falls before it rises


@pytest.mark.parametrize(("groups", "left"), [(2, 1), (8, 2), (6, 2)])
def test_narrow_groups(groups, left):
    model, _ = formula(
        f"Conv<group={groups}>(x, W)", 19, {"x": noise(1, 8 * groups, 4, 4), "W": noise(4 * groups, 8, 3, 3)}
    )
    (conv,) = check_rule(branches.narrow_groups_merged, model).graph.node
    assert {each.name: each.i for each in conv.attribute}["group"] == left
    declines(branches.narrow_groups_merged, "Conv<group=4>(x, W)", x=X, W=W[:, :1])
