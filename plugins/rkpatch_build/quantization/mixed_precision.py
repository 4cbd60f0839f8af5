"""Mixed precision: choose the nodes of a quantized model that stay in float16."""

from __future__ import annotations

from collections.abc import Iterator

from rkpatch import Graph, Job, Target, Value
from rkpatch_build.quantization import channel_ranges

SHARES = (1 / 32, 1 / 8, 1 / 4, 1 / 2, 1)  # of the tensors, noisiest first, that each further attempt keeps in float16


def supports_mixed_precision(target: Target, precision: str) -> bool:
    return precision in target.settings.get("raisable", ())


def float16_node_sets(job: Job, min_cosine: float | None, notes: list[str]) -> Iterator[list[str]]:
    """Larger and larger sets of nodes to keep in float16. Each has those whose channels cannot share one scale."""
    graph = job.graph
    job.progress("Measuring ranges")
    mixed = channel_ranges.mixed_tensors(graph, channel_ranges.measuring_samples(job))
    for value, gap in mixed.items():
        if value.is_output:
            notes.append(
                f"{value.name} stays in float16, since values up to {gap.large_peak:.3g} "
                f"and up to {gap.small_peak:.3g} cannot share one scale"
            )
    yield _nodes_around(graph, list(mixed))
    if min_cosine is not None:
        ranked = channel_ranges.noisiest_first(graph, job.dataset.samples(4))
        for count in dict.fromkeys(max(1, round(share * len(ranked))) for share in SHARES):
            yield _nodes_around(graph, [*mixed, *ranked[:count]])


def _nodes_around(graph: Graph, values: list[Value]) -> list[str]:
    """A tensor stays in float16 only if its producer and all its consumers do."""
    chosen = set(values)
    return [node.name for node in graph.nodes if not chosen.isdisjoint((*node.reads, *node.writes))]
