"""The nodes that stay in 16 bits whatever the search finds."""

from __future__ import annotations

from fnmatch import fnmatchcase

from rkpatch import Job, UsageError, suggest
from rkpatch_quantize.outputs import channel_ranges


def named_by_user(job: Job) -> set[str]:
    """A pattern matches a node's name, its operator or the name of its result."""
    names = {node: (node.origin, node.op, *(value.name for value in node.writes)) for node in job.graph.nodes}
    kept: set[str] = set()
    for pattern in job.options.keep_float:
        found = {
            node.name for node, own in names.items() if pattern in own or any(fnmatchcase(x, pattern) for x in own)
        }
        if not found:
            known = dict.fromkeys(name for own in names.values() for name in own)
            raise UsageError(f"--keep-float matches no layer with {pattern}{suggest(pattern, known)}.")
        kept |= found
    return kept


def around_mixed_tensors(job: Job, notes: list[str]) -> set[str]:
    """Boxes and scores, say. A tensor stays in float16 only if its producer and all its consumers do."""
    job.progress("Measuring ranges")
    mixed = channel_ranges.mixed_tensors(job.graph, channel_ranges.measuring_samples(job))
    notes += [
        f"{value.name} stays in float16, since values up to {gap.large_peak:.3g} "
        f"and up to {gap.small_peak:.3g} cannot share one scale"
        for value, gap in mixed.items()
        if value.is_output
    ]
    return {node.name for node in job.graph.nodes if not mixed.keys().isdisjoint((*node.reads, *node.writes))}
