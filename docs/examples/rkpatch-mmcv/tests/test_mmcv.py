import numpy as np
import pytest
from rkpatch_mmcv import mmcv_deform_conv, mmcv_grid_sampler

from rkpatch.testing import check_declines, check_rule, make_model


@pytest.mark.parametrize(("bias", "groups", "stride", "side"), [("", 1, 1, 6), (", b", 2, 2, 3)])
def test_deform_conv(bias, groups, stride, side):
    attributes = f"stride=[{stride},{stride}], padding=[1,1], dilation=[1,1], groups={groups}, deform_groups={groups}"
    text = f"""
        (float[2,4,6,6] x, float[2,{18 * groups},{side},{side}] o, float[2,{9 * groups},{side},{side}] m)
        => (float[2,8,{side},{side}] y)
        {{ y = mmcv.MMCVModulatedDeformConv2d<{attributes}>(x, o, m, w{bias}) }}"""
    check_rule(mmcv_deform_conv, make_model(text, w=(8, 4 // groups, 3, 3), b=(8,)))


def sampler(mode, padding=0, align=0):
    attributes = f"interpolation_mode={mode}, padding_mode={padding}, align_corners={align}"
    return f"(float[1,2,5,6] x, float[1,4,3,2] g) => (float[1,2,4,3] y) {{ y = mmdeploy.grid_sampler<{attributes}>(x, g) }}"


@pytest.mark.parametrize(("mode", "padding", "align"), list(np.ndindex(2, 3, 2)))
def test_grid_sampler(mode, padding, align):
    check_rule(mmcv_grid_sampler, sampler(mode, padding, align))


def test_bicubic_is_declined():
    check_declines(mmcv_grid_sampler, sampler(2), because="bicubic")
