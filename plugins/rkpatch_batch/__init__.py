"""Make a graph hold for any batch, for quantizers that feed many samples at once."""

import rkpatch
from rkpatch_batch.batching import batch_agnostic, frozen_state


@rkpatch.hookimpl
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [batch_agnostic]


@rkpatch.hookimpl
def rkpatch_checks(target: rkpatch.Target) -> list[rkpatch.Check]:
    return [frozen_state] if target.calibrates_in_batches else []
