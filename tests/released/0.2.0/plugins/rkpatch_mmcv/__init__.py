"""rkpatch rules for mmcv's custom operators."""

import rkpatch
from rkpatch import Builder, Node, Value
from rkpatch_mmcv import references

RKPATCH_API = 1

DOMAINS = ("mmcv", "mmdeploy")


@rkpatch.rule("MMCVModulatedDeformConv2d", domain=DOMAINS, reference=references.modulated_deform_conv)
def mmcv_deform_conv(op: Builder, node: Node) -> Value:
    """ONNX's DeformConv, which takes the same tensors in another order."""
    x, offset, mask, weight, *bias = node.inputs
    stride, padding, dilation = (references.pair(node.arg(name)) for name in ("stride", "padding", "dilation"))
    return op.DeformConv(
        x,
        weight,
        offset,
        B=bias[0] if bias else None,
        mask=mask,
        strides=stride,
        pads=padding * 2,
        dilations=dilation,
        group=node.arg("groups"),
        offset_group=node.arg("deform_groups"),
    )


@rkpatch.rule("grid_sampler", domain=DOMAINS, reference=references.grid_sampler)
def mmcv_grid_sampler(op: Builder, node: Node) -> Value:
    """ONNX's GridSample, which has names for the modes that PyTorch numbers."""
    rkpatch.require(node.arg("interpolation_mode") < 2, "it is bicubic")
    return op.GridSample(
        *node.inputs,
        mode=("linear", "nearest")[node.arg("interpolation_mode")],
        padding_mode=("zeros", "border", "reflection")[node.arg("padding_mode")],
        align_corners=node.arg("align_corners"),
    )


@rkpatch.hookimpl
def rkpatch_rules() -> list[rkpatch.Rule]:
    return [mmcv_deform_conv, mmcv_grid_sampler]
