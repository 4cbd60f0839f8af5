"""Lengths, caches and states on a chip with static shapes."""

from collections.abc import Callable
from typing import Any

import rkpatch
from rkpatch import Graph, Job, Options
from rkpatch_sequence import merged_decoder
from rkpatch_sequence.added_masks import add_masks
from rkpatch_sequence.flags import FLAGS
from rkpatch_sequence.grouped_heads import share_grouped_heads
from rkpatch_sequence.norm_scales import round_norm_scales
from rkpatch_sequence.passes import choose_largest_shapes, pad_open_axes
from rkpatch_sequence.plan import add_to_plan
from rkpatch_sequence.sequence import SEQUENCE
from rkpatch_sequence.split_parts import prepare_padded_part


@rkpatch.hookimpl
def rkpatch_flags() -> list[rkpatch.Flag]:
    return FLAGS


@rkpatch.hookimpl
def rkpatch_configure(options: Options) -> dict[str, Any] | None:
    return {"split": False, "splits_at_length": True} if options.extra.get("split") and options.max_length else None


@rkpatch.hookimpl
def rkpatch_prepare(graph: Graph, options: Options, prepare: Callable[[Graph, Options], Job]) -> Job | None:
    if merged_decoder.variants(graph, options):
        return merged_decoder.prepare_both(graph, options, prepare)
    return prepare_padded_part(graph, options, prepare) if options.splits_at_length else None


@rkpatch.hookimpl
def rkpatch_variants(graph: Graph, options: Options) -> list[dict[str, Any]] | None:
    return merged_decoder.variants(graph, options) or None


@rkpatch.hookimpl(tryfirst=True)  # before the shapes are pinned
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [choose_largest_shapes]


@rkpatch.hookimpl(specname="rkpatch_passes", trylast=True)
def rkpatch_passes_after_pinning() -> list[rkpatch.Pass]:
    return [pad_open_axes, share_grouped_heads, add_masks, round_norm_scales]


@rkpatch.hookimpl
def rkpatch_plan(job: Job, plan: dict[str, Any]) -> None:
    if SEQUENCE in job.stash:
        add_to_plan(plan, job.stash[SEQUENCE])
    if job.options.is_branch:
        merged_decoder.add_switch(plan)
    if merged_decoder.PROMPT in job.stash:
        plan["beside"] = merged_decoder.SUFFIX


@rkpatch.hookimpl
def rkpatch_companions(job: Job) -> list[rkpatch.Companion]:
    return merged_decoder.companions(job) if merged_decoder.PROMPT in job.stash else []
