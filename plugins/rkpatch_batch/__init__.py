"""Make a graph hold for any batch, for quantizers that feed many samples at once."""

import functools

import rkpatch
from rkpatch_batch.batching import batch_agnostic, frozen_batch, keep_batch_moves


@rkpatch.hookimpl(tryfirst=True)  # before another pass finishes the graph
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [keep_batch_moves, batch_agnostic]


@rkpatch.hookimpl
def rkpatch_checks(target: rkpatch.Target) -> list[rkpatch.Check]:
    return [functools.partial(frozen_batch, target)] if target.calibrates_in_batches else []
