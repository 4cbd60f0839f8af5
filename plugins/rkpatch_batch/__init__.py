"""Make a graph hold for any batch, for quantizers that feed many samples at once."""

import rkpatch
from rkpatch_batch.batching import batch_agnostic


@rkpatch.hookimpl
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [batch_agnostic]
