"""Operator substitutions, one module a family."""

import rkpatch
from rkpatch_ops import (
    activations,
    arithmetic,
    attention,
    axes,
    blocks,
    casts,
    contrib,
    contrib_attention,
    control_flow,
    convolution,
    cumulative,
    defaults,
    einsum,
    exponentials,
    fallback,
    indexing,
    logic,
    matrices,
    normalization,
    padding,
    pointwise,
    pooling,
    quantized,
    recurrent,
    reductions,
    regions,
    reordering,
    resize,
    rotary,
    rounding,
    sampling,
    scatter,
    selection,
    signal,
    slicing,
    stateful,
    trigonometry,
    views,
    volumes,
    windows,
)
from rkpatch_ops.moves import merge_moves
from rkpatch_ops.outputs import tie_constant_outputs
from rkpatch_ops.overflow import rescale_overflows

# Rules are tried in this order: a mere respelling first, and the schemas' own function bodies as the last resort.
FAMILIES = (
    defaults,
    activations, arithmetic, attention, axes, blocks, casts, contrib, contrib_attention, control_flow, convolution,
    cumulative, einsum, exponentials, indexing, logic, matrices, normalization, padding, pointwise, pooling,
    quantized, recurrent, reductions, regions, reordering, resize, rotary, rounding, sampling, scatter, selection,
    signal, slicing, stateful, trigonometry, views, volumes, windows,
    fallback,
)  # fmt: skip


@rkpatch.hookimpl
def rkpatch_rules() -> list[rkpatch.Rule]:
    return rkpatch.rules_in(*FAMILIES)


@rkpatch.hookimpl(trylast=True)  # once shapes are known
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [merge_moves, tie_constant_outputs, rescale_overflows]
