"""Say how to go on when some nodes cannot run on the NPU."""

from __future__ import annotations

import shlex

from rkpatch import Graph, Job, downstream


def advise_cut(job: Job) -> None:
    blocked = {obstacle.node for obstacle in job.report.obstacles if obstacle.blocks}
    if job.options.split or not blocked or not (names := _last_tensors_before(job.graph, blocked)):
        return
    if names == [value.name for value in job.graph.outputs]:  # no node is at fault, so no cut helps
        return
    cut = f"--outputs {shlex.quote(','.join(names))}"
    job.report.next_step = f"To run the rest on the host, pass --split, or cut the model with {cut}"


def _last_tensors_before(graph: Graph, blocked: set[str]) -> list[str]:
    """The graph outputs that keep all that does not depend on the blocked nodes."""
    seeds = [node for node in graph.nodes if node.origin in blocked]
    beyond = {*seeds, *downstream(graph.nodes, [value for node in seeds for value in node.writes])}
    crossing = [*(value for node in graph.nodes if node in beyond for value in node.reads), *graph.outputs]
    fed = set(downstream(graph.nodes, graph.inputs)) - beyond
    return list(dict.fromkeys(value.name for value in crossing if value.producer in fed))
