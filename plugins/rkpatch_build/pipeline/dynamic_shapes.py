"""One graph for several input shapes, where there is one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

import rkpatch
from rkpatch import TOLERANCE, Constant, Graph, Job, Node, Severity


def shared_graph(jobs: Sequence[Job]) -> Graph | None:
    """A graph with open sizes that gives the original's values at each job's shapes."""
    for graph in _candidates(jobs):
        if all(_agrees(graph, job) for job in jobs):
            for side in ("inputs", "outputs"):
                for value, *others in zip(getattr(graph, side), *(getattr(job.graph, side) for job in jobs)):
                    sizes = enumerate(zip(*(other.shape for other in others)))
                    value.known_shape = tuple(s[0] if len(set(s)) == 1 else f"{value.name}_{axis}" for axis, s in sizes)
            for value in (value for node in graph.nodes for value in node.writes if not value.is_output):
                value.known_shape = None
            return graph
    return None


def _candidates(jobs: Sequence[Job]) -> Iterator[Graph]:
    if merged := _merged([job.graph for job in jobs]):
        yield merged
    # A model that needs no rewrite keeps its own shape arithmetic, which the compiler folds for each shape.
    blockers = (item for job in jobs for item in job.report.obstacles if item.severity is Severity.BLOCKER)
    if not any(blockers) and not any(job.report.split_outputs for job in jobs):
        yield jobs[0].original.copy()


def _merged(graphs: Sequence[Graph]) -> Graph | None:
    """The first graph, with each Reshape's target shape made dynamic where the graphs differ in it."""
    if len({tuple(node.op for node in graph.nodes) for graph in graphs}) > 1:
        return None
    merged = graphs[0].copy()
    for node, *versions in zip(merged.nodes, *(graph.nodes for graph in graphs)):
        if node.op == "Reshape" and len({each.output.shape for each in versions}) > 1:
            target = np.array(_dynamic_target(versions), np.int64)
            node.inputs[1] = Constant(merged.names.fresh(f"{node.name}_shape"), target)
    return merged


def _dynamic_target(versions: Sequence[Node]) -> list[int]:
    """A size that all share; else 0 for one that the input has there too; else -1."""
    columns = itertools.zip_longest(
        zip(*(n.output.shape for n in versions)), zip(*(n.inputs[0].shape for n in versions))
    )
    return [out[0] if len(set(out)) == 1 else 0 if out == given else -1 for out, given in columns if out]


def _agrees(graph: Graph, job: Job) -> bool:
    sample = job.dataset.normalize(job.dataset.raw_noise())
    try:
        pairs = zip(rkpatch.run(graph, sample), rkpatch.run(job.graph, sample))
    except rkpatch.CannotRun:
        return False
    return all((rkpatch.deviation(got, wanted) or 0) <= TOLERANCE for got, wanted in pairs)
