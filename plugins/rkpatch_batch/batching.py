"""The pass: trace the batch, then check the result against the samples run one by one."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

import rkpatch
from rkpatch import (
    TOLERANCE,
    CannotRun,
    Finding,
    Graph,
    Job,
    Node,
    Obstacle,
    Sample,
    Severity,
    Stage,
    Target,
    graph_pass,
)
from rkpatch_batch.tracing import Tracer, Untraceable

BATCHES = (2, 3)
ADVICE = "cut the model before it with --outputs, or pass --skip batch and calibrate one sample at a time"


def frozen_batch(target: Target, node: Node) -> Iterator[Finding]:
    """Importers size a recurrent layer's state, and some other results, for the model's own batch."""
    is_cut = node.kind == "Split" and not all(part.is_output or part.readers for part in node.outputs)
    if ("Slice" if is_cut else node.kind) in ("LSTM", "GRU", "RNN", *target.settings.get("frozen_batch", ())):
        yield Finding(Severity.BLOCKER, f"{node.op} is imported for one sample, and fails on a batch", ADVICE)


@graph_pass(Stage.LAST, needed=True)
def batch_agnostic(job: Job) -> bool:
    """Write constant shapes that hold for any batch."""
    if not (job.target.calibrates_in_batches or job.options.batch_agnostic):
        return False
    job.progress("Tracing the batch")
    graph, report = job.graph.copy(), job.report
    tracer = Tracer(graph)
    try:
        tracer.trace()
    except Untraceable as stop:
        report.obstacles.append(Obstacle(stop.node.origin, stop.node.kind, Severity.BLOCKER, stop.why, advice=ADVICE))
        return False

    axes = [tracer.lanes[value].axis if value in tracer.lanes else None for value in graph.outputs]
    samples = _samples(job)
    singles = [rkpatch.run(job.graph, sample) for sample in samples]
    errors = {size: _batch_error(graph, samples[:size], singles[:size], axes) for size in BATCHES}
    allowed = TOLERANCE
    if max(errors.values()) > allowed:  # a batch is summed in another order, which some models feel
        allowed = max(allowed, *rkpatch.rounding_allowance(job.graph, samples))
    if failed := [size for size, error in errors.items() if error > allowed or error == math.inf]:
        why = f"a batch of {failed[0]} gives other values than its samples one by one"
        report.obstacles.append(Obstacle("(model)", "", Severity.BLOCKER, why, advice=ADVICE))
        return False

    if tracer.rewritten and _batch_error(job.original, samples[:2], singles[:2], axes) > allowed:
        report.obstacles += [
            Obstacle(node.origin, node.kind, Severity.BLOCKER, f"{node.kind} assumes a batch of one", ["batch"])
            for node in tracer.rewritten
        ]
    count = len(tracer.rewritten)
    report.notes.append(f"batch: {count} node{'s' * (count != 1)} rewritten; batches of 2 and 3 equal their samples")
    job.graph, job.holds_for_any_batch = graph, True
    return bool(tracer.rewritten)


def _samples(job: Job) -> list[Sample]:
    """Different samples, since equal ones would hide a mix-up. Scalar inputs have no batch, and stay the same."""
    dataset, count = job.dataset, max(BATCHES)
    samples = list(dataset.samples(count))
    samples += [
        dataset.normalize(dataset.raw_noise(seed, low=-1 if seed else 0.05)) for seed in range(len(samples), count)
    ]
    scalars = {name: array for name, array in samples[0].items() if not array.ndim}
    return [sample | scalars for sample in samples]


def _batch_error(graph: Graph, samples: list[Sample], singles: list[list[np.ndarray]], axes: list[int | None]) -> float:
    batch = {name: np.concatenate([s[name] for s in samples]) if a.ndim else a for name, a in samples[0].items()}
    try:
        results = rkpatch.run(graph, batch)
    except CannotRun:
        return math.inf
    expected = [parts[0] if axis is None else np.concatenate(parts, axis) for parts, axis in zip(zip(*singles), axes)]
    return max(rkpatch.deviation(got, wanted) or 0 for got, wanted in zip(results, expected))
