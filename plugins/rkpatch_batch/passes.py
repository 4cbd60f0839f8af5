"""The pass: trace the batch, then check the result against the samples run one by one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import rkpatch
from rkpatch import (
    RESHAPES,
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
from rkpatch_batch.tracing import Tracer, Untraceable, trace_as_it_is

BATCHES = (2, 3)
ADVICE = "cut the model before it with --outputs, or pass --skip batch and calibrate one sample at a time"


def frozen_batch(target: Target, node: Node) -> Iterator[Finding]:
    """Importers size a recurrent layer's state, and some other results, for the model's own batch."""
    is_cut = node.kind == "Split" and not all(part.is_used for part in node.outputs)
    if ("Slice" if is_cut else node.kind) in ("LSTM", "GRU", "RNN", *target.settings.get("frozen_batch", ())):
        yield Finding(Severity.BLOCKER, f"{node.op} is imported for one sample, and fails on a batch", ADVICE)


@graph_pass(Stage.FINISH)
def keep_batch_moves(job: Job) -> bool:
    """Reshapes and Transposes that cancel for one sample may be what makes a model hold for many: put them back."""
    original = job.original
    if not _is_wanted(job) or _work(original) != _work(job.graph) or any(map(job.judge.findings, original.nodes)):
        return False
    if not trace_as_it_is(original.copy()):
        return False
    job.graph = original.copy()
    job.graph.opset = job.judge.opset
    return True


def _work(graph: Graph) -> set[tuple[str, str, bool]]:
    """The kinds of work that a graph does, layout operators aside. Folding and fusing change it."""
    nodes = [(node, all(value.is_constant for value in node.reads)) for node in graph.nodes]
    return {
        (node.kind, repr(sorted(node.attrs.items())), is_constant)
        for node, is_constant in nodes
        if is_constant or node.kind not in (*RESHAPES, "Transpose", "Identity")
    }


def _is_wanted(job: Job) -> bool:
    return job.target.calibrates_in_batches or job.options.batch_agnostic


@graph_pass(Stage.LAST, needed=True)
def batch_agnostic(job: Job) -> bool:
    """Write constant shapes that hold for any batch."""
    if not _is_wanted(job):
        return False
    job.progress("Tracing the batch")
    try:
        tracer = trace_as_it_is(job.graph.copy()) or Tracer(job.graph.copy()).trace()
    except Untraceable as stop:
        node = stop.node
        job.report.obstacles.append(Obstacle(node.origin, node.kind, Severity.BLOCKER, stop.why, advice=ADVICE))
        return False

    graph, report = tracer.graph, job.report
    axes = [tracer.lanes[value].axis if value in tracer.lanes else None for value in graph.outputs]
    samples = _samples(job)
    singles = [rkpatch.run(job.graph, sample) for sample in samples]
    rounding = rkpatch.Rounding(job.graph, samples)  # a batch is summed in another order, which some models feel

    def holds(candidate: Graph, size: int) -> bool:
        stacked = zip(zip(*singles[:size]), axes)
        expected = [parts[0] if axis is None else np.concatenate(parts, axis) for parts, axis in stacked]
        try:
            results = rkpatch.run(candidate, _batch(samples[:size]))
        except CannotRun:
            return False
        return all(map(rounding.explains, (value.name for value in graph.outputs), results, expected))

    if failed := [size for size in BATCHES if not holds(graph, size)]:
        why = f"a batch of {failed[0]} gives other values than its samples one by one"
        report.obstacles.append(Obstacle("(model)", "", Severity.BLOCKER, why, advice=ADVICE))
        return False

    if tracer.rewritten and not holds(job.original, 2):
        report.obstacles += [
            Obstacle(node.origin, node.kind, Severity.BLOCKER, f"{node.kind} assumes a batch of one", ["batch"])
            for node in tracer.rewritten
        ]
    nodes = "1 node" if len(tracer.rewritten) == 1 else f"{len(tracer.rewritten)} nodes"
    report.notes.append(f"batch: {nodes} rewritten; batches of 2 and 3 equal their samples")
    job.graph, report.extra["holds_for_any_batch"] = graph, True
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


def _batch(samples: list[Sample]) -> Sample:
    return {name: np.concatenate([s[name] for s in samples]) if a.ndim else a for name, a in samples[0].items()}
