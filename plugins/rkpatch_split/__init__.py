"""`--split`: the largest part of a model that the NPU can run, and the parts before and after it for the host."""

import rkpatch
from rkpatch_split.splitting import split_for_host, verify_parts


@rkpatch.hookimpl(tryfirst=True)  # the other INTERFACE passes then see the NPU's part as the model
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [split_for_host, verify_parts]
