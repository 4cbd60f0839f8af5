"""Verify the new types of inputs and outputs against the model as it was given."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import rkpatch
from rkpatch import TOLERANCE, Draft, Graph, Job, Obstacle, Sample, Severity, Stage, StashKey, graph_pass

SAMPLES = 3
ADVICE = "cut the model before its last Cast with --outputs, or leave the work that needs the old type to the host"
# The model before each change of types, and after the last. The last two have their shapes pinned.
VERSIONS = StashKey[list[Graph]]()


def keep_version(job: Draft) -> None:
    job.stash[VERSIONS] = [*job.stash.get(VERSIONS, []), job.graph.copy()]


@graph_pass(Stage.LAST, needed=True)
def verify_io_types(job: Job) -> bool:
    """Run the model with its old types beside that with the new ones, from which all other verification starts."""
    if VERSIONS not in job.stash:
        return False
    given, pinned, retyped = (job.stash[VERSIONS][index] for index in (0, -2, -1))
    for name, sample in _samples(job, pinned):
        fed = {value.name: sample[value.name].astype(value.dtype) for value in retyped.inputs}
        try:
            wanted = _run_as(given, pinned, sample)
        except rkpatch.CannotRun:
            continue
        for value, got, expected in zip(retyped.outputs, rkpatch.run(retyped, fed), wanted):
            converted = expected.astype(got.dtype) if isinstance(got, np.ndarray) else expected
            if (rkpatch.deviation(got, converted) or 0) > TOLERANCE:
                why = f"with the types that the target takes, the output {value.name} has other values on {name}"
                job.report.obstacles.append(Obstacle("(model)", "", Severity.BLOCKER, why, advice=ADVICE))
                return False
    return False


def _samples(job: Job, graph: Graph) -> Iterator[tuple[str, Sample]]:
    shapes = {value.name: value.shape for value in graph.inputs}
    dataset = job.dataset
    if dataset and any(value.dtype == np.float64 for value in graph.inputs):  # read it again, with all its digits
        dataset = job.plugins.hook.rkpatch_dataset(inputs=graph.inputs, options=job.options, progress=job.progress)
    for sample in dataset.samples(SAMPLES):
        if shapes == {name: array.shape for name, array in sample.items()}:  # another plugin may change the inputs
            yield "a sample of the dataset", sample
    yield "noise", (noise := {value.name: rkpatch.noise(value) for value in graph.inputs})
    for name, sample in rkpatch.edge_samples(graph, noise):
        yield name, {key: x.astype(np.float32) if x.dtype == np.float64 else x for key, x in sample.items()}


def _run_as(given: Graph, pinned: Graph, sample: Sample) -> list[np.ndarray]:
    """Run `given` with the input types, the frozen inputs and the outputs of `pinned`."""
    tensors = {value.name: value for value in given.values()}
    frozen = {v.name: v.values for v in pinned.values() if v.is_constant and tensors.get(v.name) in given.inputs}
    fed = frozen | {value.name: sample[value.name].astype(value.dtype) for value in pinned.inputs}
    outputs = [tensors[value.name] for value in pinned.outputs]
    results = rkpatch.compute(outputs, {tensors[name]: array for name, array in fed.items()})
    return [results[value] for value in outputs]
