"""Verify the new types of inputs and outputs against the model as it was given."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import rkpatch
from rkpatch import TOLERANCE, Draft, Graph, Job, Obstacle, Sample, Severity, Stage, StashKey, graph_pass

SAMPLES = 3
VERSIONS = StashKey[list[Graph]]()


def keep_as_given(job: Draft) -> None:
    """Call this before a type is changed."""
    job.stash[VERSIONS] = [*job.stash.get(VERSIONS, []), job.graph.copy()]


@graph_pass(Stage.LAST, needed=True)
def verify_io_types(job: Job) -> bool:
    """Run the model with its old types beside `job.original`, against which all later changes are verified."""
    if VERSIONS not in job.stash:
        return False
    given, new = job.stash[VERSIONS][0], job.original
    tensors = {value.name: value for value in given.values()}
    outputs = [tensors[value.name] for value in new.outputs if value.name in tensors]
    frozen = {
        value: twin.values
        for twin in new.values()
        if twin.is_constant and (value := tensors.get(twin.name)) in given.inputs
    }
    for name, sample in _samples(job):
        try:
            wanted = rkpatch.compute(outputs, frozen | {tensors[key]: array for key, array in sample.items()})
        except rkpatch.CannotRun:
            continue
        results = rkpatch.run(new, {value.name: sample[value.name].astype(value.dtype) for value in new.inputs})
        for value, got in zip(new.outputs, results):
            expected = wanted.get(tensors.get(value.name, value), got)
            expected = expected.astype(got.dtype) if isinstance(got, np.ndarray) else expected
            if (rkpatch.deviation(got, expected) or 0) > TOLERANCE:
                why = f"with the types that the target takes, the output {value.name} has other values on {name}"
                advice = (
                    "cut the model before its last Cast with --outputs, or export it with float32 inputs and outputs"
                )
                job.report.obstacles.append(Obstacle("(model)", "", Severity.BLOCKER, why, advice=advice))
                return False
    return False


def _samples(job: Job) -> Iterator[tuple[str, Sample]]:
    """In the old types, and with values that the new types hold too."""
    last, inputs = job.stash[VERSIONS][-1], job.original.inputs
    is_pinned = [(v.name, v.known_shape) for v in last.inputs] == [(v.name, v.known_shape) for v in inputs]
    graph = last if is_pinned and all(value.known_dtype is not None for value in last.inputs) else job.original

    def typed(sample: Sample) -> Sample:
        return {
            old.name: sample[old.name].astype(new.dtype).astype(old.dtype) for old, new in zip(graph.inputs, inputs)
        }

    noise = typed({value.name: rkpatch.noise(value) for value in graph.inputs})
    yield from (("a sample of the dataset", typed(sample)) for sample in job.dataset.samples(SAMPLES))
    yield "noise", noise
    yield from ((name, typed(sample)) for name, sample in rkpatch.edge_samples(graph, noise))
