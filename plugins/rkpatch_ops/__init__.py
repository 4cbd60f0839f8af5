"""Rules that replace unsupported operators, in one folder for each family, and the passes that go with them."""

import rkpatch
from rkpatch_ops.attention import masks, rotary, softmax_attention, stateful
from rkpatch_ops.contrib import fused_attention, fused_layers
from rkpatch_ops.elementwise import (
    activations,
    arithmetic,
    broadcasting,
    casts,
    choices,
    exponentials,
    extrema,
    logic,
    roots,
    round_mod,
    trigonometry,
)
from rkpatch_ops.float16.overflow import rescale_overflows
from rkpatch_ops.float16.whole_numbers import keep_integers
from rkpatch_ops.general import board_forms, control_flow, defaults, fences, function_bodies, node_order
from rkpatch_ops.linalg import einsum, fourier, matmul
from rkpatch_ops.long_axes import classes, cuts, lines, signals
from rkpatch_ops.nn import (
    conv_pool_3d,
    convolution,
    grid_sample,
    normalization,
    pooling,
    quantized,
    recurrent,
    resize,
    roi_align,
    window_attributes,
)
from rkpatch_ops.passes.constant_outputs import tie_constant_outputs
from rkpatch_ops.passes.layout_chains import merge_moves
from rkpatch_ops.reduction import argmax_topk, axis_layout, cumulative, reduce
from rkpatch_ops.tensor import gather, padding, scatter, slicing, space_depth, transposes
from rkpatch_ops.tiling.regions import tile_long_axes

# Rules are tried in this order, so changing it can change a patched model.
# Those that keep the operator as it is come first, and ONNX's own function bodies are the last resort.
RULE_MODULES = (
    defaults, board_forms,
    activations, arithmetic, softmax_attention, axis_layout, casts, fused_layers, fused_attention, node_order, cuts,
    lines, classes, space_depth, control_flow, convolution, cumulative, einsum, exponentials, gather, masks, choices,
    logic, matmul, normalization, padding, broadcasting, pooling, quantized, recurrent, reduce, roi_align, resize,
    rotary, round_mod, grid_sample, scatter, argmax_topk, extrema, fourier, slicing, stateful, trigonometry,
    transposes, conv_pool_3d, signals, roots, window_attributes, function_bodies, fences,
)  # fmt: skip


@rkpatch.hookimpl
def rkpatch_rules() -> list[rkpatch.Rule]:
    return rkpatch.rules_in(*RULE_MODULES)


@rkpatch.hookimpl(trylast=True)  # once shapes are known
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [keep_integers, masks.finite_masks, merge_moves, tile_long_axes, tie_constant_outputs, rescale_overflows]
