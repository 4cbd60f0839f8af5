"""Acuity's importer takes `/Reshape_1` and `Reshape_1` for one name, and fails on the second."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rkpatch import Job, Node, Stage, Value, graph_pass

IMPORTERS = ("acuity", "rknn1")  # Rockchip's first toolkit descends from Acuity


@graph_pass(Stage.LAST, needed=True)
def part_similar_names(job: Job) -> bool:
    """Rename each node and inner tensor that differs from an earlier one only in punctuation."""
    graph, is_renamed = job.graph, False
    ends = {*graph.inputs, *graph.outputs}
    groups: tuple[Sequence[Node | Value], ...] = (graph.nodes, sorted(graph.values(), key=lambda v: v not in ends))
    for group in groups if job.target.toolchain in IMPORTERS else ():
        taken: set[str] = set()
        for item in group:
            while (key := re.sub(r"[\W_]+", "_", item.name).strip("_")) in taken and item not in ends:
                item.name, is_renamed = graph.names.fresh(item.name), True
            taken.add(key)
    return is_renamed
