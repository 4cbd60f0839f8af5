"""Make a graph hold for any batch, for quantizers that feed many samples at once."""

import functools

import rkpatch
from rkpatch_batch.larger_batch import keep_samples_apart
from rkpatch_batch.passes import batch_agnostic, frozen_batch, keep_batch_moves


@rkpatch.hookimpl
def rkpatch_flags() -> list[rkpatch.Flag]:
    return [rkpatch.Flag("batch_agnostic", "Make it right for any batch size.", panel="The model")]


@rkpatch.hookimpl(tryfirst=True)  # before another pass finishes the graph
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [keep_batch_moves, batch_agnostic]


@rkpatch.hookimpl(specname="rkpatch_passes", trylast=True)  # once the shapes are pinned
def rkpatch_passes_after_pinning() -> list[rkpatch.Pass]:
    return [keep_samples_apart]


@rkpatch.hookimpl
def rkpatch_checks(target: rkpatch.Target) -> list[rkpatch.Check]:
    return [functools.partial(frozen_batch, target)] if target.calibrates_in_batches else []
