"""Rename nodes and tensors, so that Acuity can import them and write them into C."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rkpatch import Graph, Job, Node, Stage, Value, graph_pass

IMPORTERS = ("acuity", "rknn1")  # Rockchip's first toolkit descends from Acuity
PLAIN = re.compile(r"n(\d+)_(\w+?)_n\1")


@graph_pass(Stage.LAST, needed=True)
def part_similar_names(job: Job) -> bool:
    """Rename each node and inner tensor that differs from an earlier one only in punctuation.

    The importer takes `/Reshape_1` and `Reshape_1` for one name, and fails on the second.
    """
    graph, is_renamed = job.graph, False
    interface = {*graph.inputs, *graph.outputs}
    groups: tuple[Sequence[Node | Value], ...] = (graph.nodes, sorted(graph.values(), key=lambda v: v not in interface))
    for group in groups if job.target.toolchain in IMPORTERS else ():
        taken: set[str] = set()
        for item in group:
            while (key := re.sub(r"[\W_]+", "_", item.name).strip("_")) in taken and item not in interface:
                item.name, is_renamed = graph.names.fresh(item.name), True
            taken.add(key)
    return is_renamed


def with_plain_names(graph: Graph) -> Graph:
    """A copy whose names are safe in C. Each holds the user's name between two marks, for `explain` to find."""
    graph = graph.copy()
    named: list[Value | Node] = [*graph.values(), *graph.nodes]
    for number, item in enumerate(named):
        node = item if isinstance(item, Node) else item.producer
        item.name = f"n{number}_{_stem(node.origin if node else item.name)}_n{number}"
    return graph


def nodes_for_plain_name(name: str, graph: Graph) -> list[Node]:
    """The nodes of the user's model that a plain name in a log may stand for."""
    found = PLAIN.search(name)
    return [node for node in graph.nodes if _stem(node.origin) == found[2]] if found else []


def _stem(name: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "_", name)[-36:].strip("_") or "x"
