import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.windows import single
from rkpatch.testing import check_declines, check_rule
from rkpatch_ops.nn import resize
from rkpatch_opset import changed_operators
from support import ops_of

RULES = st.sampled_from([resize.resize_as_products, resize.resize_by_taps])
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
PICTURE = [2, 3, 5, 8]


@st.composite
def resizes(draw):
    mode = draw(st.sampled_from(["nearest", "linear", "cubic"]))
    attrs = {"mode": mode, resize.COORDINATES: draw(st.sampled_from(COORDINATES))}
    if mode == "nearest":
        attrs["nearest_mode"] = draw(st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]))
    else:
        attrs["antialias"] = draw(st.integers(0, 1))
        attrs["exclude_outside"] = draw(st.integers(0, int(mode == "cubic" or attrs["antialias"])))
    shape = [2, 3, draw(st.integers(3, 9)), draw(st.integers(3, 9))]
    if draw(st.booleans()):
        scales = [draw(st.sampled_from([0.4, 0.5, 0.75, 1, 1.1, 1.5, 2, 3])) for _ in range(2)]
        return single("Resize", shape, None, np.array([1.0, 1, *scales]), **attrs)
    return single("Resize", shape, None, None, np.array([2, 3, *(draw(st.integers(1, 14)) for _ in range(2))]), **attrs)


@given(RULES, resizes())
def test_every_mode(rule, model):
    assert "Resize" not in ops_of(check_rule(rule, model, opset=11))


@pytest.mark.parametrize("rule", [resize.resize_as_products, resize.resize_by_taps])
@pytest.mark.parametrize(("shape", "scales"), [([6], [2]), ([2, 3, 4], [1, 1, 2]), ([1, 2, 3, 4, 2], [1, 1, 2, 2, 3])])
def test_other_ranks(rule, shape, scales):
    check_rule(rule, single("Resize", shape, None, np.array(scales, float), mode="linear"))


@pytest.mark.parametrize("rule", [resize.resize_as_products, resize.resize_every_axis])
def test_crop_with_axes(rule):
    attrs = {"mode": "linear", "axes": [3, 2], "extrapolation_value": 9.0, resize.COORDINATES: "tf_crop_and_resize"}
    check_rule(rule, single("Resize", PICTURE, np.array([0.2, -0.3, 1.4, 0.9]), None, np.array([4, 6]), **attrs))


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy):
    model = single("Resize", PICTURE, None, None, np.array([7, 7]), axes=[2, 3], keep_aspect_ratio_policy=policy)
    check_rule(resize.resize_by_taps, model, opset=11)
    check_declines(resize.resize_every_axis, model, "rounded")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("op", "opset", "scale"), [("Upsample", 9, 2.5), ("Resize", 10, 3.0), ("Resize", 10, 0.6)])
def test_up_across_11(op, opset, scale, mode):
    model = single(op, PICTURE, np.array([1, 1, scale, scale]), opset=opset, mode=mode)
    assert ops_of(check_rule(changed_operators.resize_since_11, model, opset=13)) == ["Resize"]


@pytest.mark.parametrize(("opset", "op"), [(10, "Resize"), (9, "Upsample"), (7, "Upsample")])
def test_down_across_11(opset, op):
    doubled = PICTURE, None, np.array([1.0, 1, 2, 2])
    assert ops_of(check_rule(resize.resize_before_11, single("Resize", *doubled), opset=opset)) == [op]
    check_declines(resize.resize_before_11, single("Resize", *doubled, mode="linear"), "other coordinates", opset=opset)


def test_open_sizes_cross_11():
    def model(*operands, **attrs):
        return single("Resize", "float[1,2,H,W]", *operands, np.array([1.0, 1, 2, 2]), mode="linear", **attrs)

    newer = model(None, **{resize.COORDINATES: "asymmetric"})
    inputs = {"x0": np.arange(24).reshape(1, 2, 3, 4)}
    check_rule(resize.resize_before_11, newer, opset=9, inputs=inputs)
    check_rule(changed_operators.resize_since_11, model(opset=10), opset=13, inputs=inputs)


def test_declines():
    long = single("Resize", [1, 1, 2000], None, np.array([1.0, 1, 2]), mode="linear")
    check_declines(resize.resize_as_products, long, "weights")
    whole = single("Resize", "uint8[1,1,2,2]", None, np.array([1.0, 1, 2, 2]), mode="linear")
    check_declines(resize.resize_by_taps, whole, "uint8")
