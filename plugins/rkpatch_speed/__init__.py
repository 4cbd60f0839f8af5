"""Exact rewrites that only save time. The engine keeps each where the estimate shows a clear gain."""

import rkpatch
from rkpatch_speed import branches, concats, decoding, layout, scales, stems, sums

RULE_MODULES = (stems, scales, branches, concats, sums, decoding, layout)


@rkpatch.hookimpl
def rkpatch_rules() -> list[rkpatch.Rule]:
    return rkpatch.rules_in(*RULE_MODULES)
