import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.windows import single
from rkpatch.testing import check_declines, check_rule
from rkpatch_ops.nn import grid_sample, roi_align
from rkpatch_opset import changed_operators
from support import ops_of

FLAGS = st.integers(0, 1)
BOXES = np.array([[0.3, 1.1, 9.2, 7.4], [-5.2, 2.1, 4.3, 30.2], [3.1, 3.3, 3.6, 3.9]])


@given(
    st.sampled_from([grid_sample.grid_sample_as_product, grid_sample.grid_sample_by_gathers]),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["zeros", "border", "reflection"]),
    FLAGS,
    st.lists(st.integers(2, 5), min_size=2, max_size=3),
    st.booleans(),
)
def test_grid_sample(rule, mode, padding, align, sizes, is_constant):
    sizes = sizes[:2] if mode == "cubic" else sizes
    grid = np.random.default_rng(0).uniform(-2.5, 2.5, [2, *[3, 4, 2][: len(sizes)], len(sizes)])
    attrs = {"mode": mode, "padding_mode": padding, "align_corners": align}
    model = single("GridSample", [2, 3, *sizes], grid if is_constant else list(grid.shape), opset=20, **attrs)
    check_rule(rule, model, opset=11, inputs={"x1": grid})


@given(st.lists(st.integers(2, 5), min_size=2, max_size=3), FLAGS)
def test_affine_grid(sizes, align):
    theta = [2, len(sizes), len(sizes) + 1]
    model = single("AffineGrid", theta, np.array([2, 1, *sizes]), opset=20, align_corners=align)
    check_rule(grid_sample.affine_grid_as_product, model, opset=11)


@pytest.mark.parametrize(("groups", "offset_groups", "has_mask"), [(1, 1, False), (2, 2, True), (1, 4, True)])
def test_deform_conv(groups, offset_groups, has_mask):
    offset, mask = ([2, offset_groups * 6 * each, 3, 5] for each in (2, 1))
    attrs = {
        "group": groups,
        "offset_group": offset_groups,
        "strides": [2, 1],
        "dilations": [1, 2],
        "pads": [1, 0, 1, 1],
    }
    model = single(
        "DeformConv", [2, 4, 5, 6], (6, 4 // groups, 3, 2), offset, (6,), mask if has_mask else None, **attrs
    )
    assert ops_of(check_rule(grid_sample.deform_conv_by_sampling, model)).count("GridSample") == 1


def roi_model(boxes, opset=16, **attrs):
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    return single("RoiAlign", [2, 3, 6, 7], boxes, np.array([1, 0, 1]), opset=opset, **sizes, **attrs)


@given(
    st.sampled_from(
        [(roi_align.roi_align_as_products, "avg"), *((roi_align.roi_align_by_gathers, m) for m in ("avg", "max"))]
    ),
    st.sampled_from(["half_pixel", "output_half_pixel"]),
    st.integers(0, 3),
    st.booleans(),
)
def test_roi_align(way, coordinates, ratio, is_constant):
    rule, mode = way
    boxes = BOXES if is_constant or (mode, ratio) == ("max", 0) else [3, 4]
    model = roi_model(boxes, mode=mode, sampling_ratio=ratio, coordinate_transformation_mode=coordinates)
    check_rule(rule, model, opset=11, inputs={"x1": BOXES})


def test_roi_align_across_16():
    check_rule(changed_operators.roi_align_across_16, roi_model([3, 4], opset=10), opset=16, inputs={"x1": BOXES})
    check_rule(changed_operators.roi_align_across_16, roi_model(BOXES * 8), opset=11)
    check_declines(changed_operators.roi_align_across_16, roi_model(BOXES), "smaller than a pixel", opset=11)


def test_declines():
    check_declines(
        grid_sample.grid_sample_as_product, single("GridSample", [1, 1, 80, 80], [1, 80, 80, 2]), "too large"
    )
    check_declines(roi_align.roi_align_by_gathers, roi_model([3, 4], mode="max"), "computed")
