"""Compare what the vendor's simulator gave with what the user's own model gives."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

import rkpatch
from rkpatch import Graph, Job, Sample
from rkpatch_build import OutputAccuracy, SampleSets
from rkpatch_data import Dataset, dataset_of
from rkpatch_quantize.accuracy.closeness import AccuracyMeter
from rkpatch_quantize.accuracy.goal import Goal, Results

EXAMPLES = 64  # float results from which each output's task is told
EXAMPLE_BYTES = 1 << 27


class OutputMismatch(Exception):
    """The compiled model has other outputs than the ONNX model."""


class Judge:
    """For one set of input shapes."""

    def __init__(self, job: Job, samples: SampleSets) -> None:
        self.job, self.samples = job, samples
        # Where the original has a custom operator that nothing runs, the patched model is the nearest thing to it.
        self._reference = job.original if job.report.verification.outputs else job.graph
        self._known: dict[tuple[Path, ...], Results] = {}

    @cached_property
    def _run(self) -> Callable[..., list[np.ndarray]]:
        return rkpatch.as_function(self._reference.outputs, self._reference.inputs)

    def unload(self) -> None:
        """Let go of the original's weights, since a compiler may need all the memory."""
        vars(self).pop("_run", None)

    @cached_property
    def goal(self) -> Goal:
        """What the user asks for."""
        if (cosine := self.job.options.min_cosine) is None:
            return self.usual_goal
        return Goal.by_cosine(self.job, cosine) if cosine else Goal([])

    @cached_property
    def usual_goal(self) -> Goal:
        job = self.job
        if not self.samples.trials:
            return Goal.on_noise(job)
        job.progress("Finding what each output is for")
        size = sum(value.nbytes for value in job.graph.outputs if value.is_static)
        dataset = max(dataset_of(job), self.samples.trials, key=len)
        some = dataset.subset(dataset.spread(max(4, min(EXAMPLES, EXAMPLE_BYTES // (size + 1)))))
        self._known = {entry: wanted for entry, (_, wanted) in zip(some.entries, self.examples(some))}
        return Goal.by_task(job, list(self._known.values()))

    def examples(self, dataset: Dataset) -> Iterator[tuple[Sample, Results]]:
        """Each sample, or else noise, with what the original makes of it."""
        if not dataset:
            yield (noise := dataset.normalize(dataset.noise)), self._wanted(noise)
        for entry, sample in zip(dataset.entries, dataset):
            yield sample, self._known.get(entry) or self._wanted(sample)

    def _wanted(self, sample: Sample) -> Results:
        """The original's outputs, split as the patched model's are."""
        job, reference = self.job, self._reference
        results = self._run({value: sample[value.name] for value in reference.inputs})
        wanted = dict(zip((value.name for value in reference.outputs), results))
        shapes = {value.name: value.known_shape or () for value in job.graph.outputs}
        for name, split in job.report.split_outputs.items():
            if name in wanted:
                ends = np.cumsum([shapes[part][split.axis] for part in split.parts])
                wanted |= zip(split.parts, np.split(wanted[name], ends, split.axis))
        return [wanted[value.name] for value in job.graph.outputs]

    def assess(self, files: Sequence[Path], slack: float = 1) -> list[OutputAccuracy]:
        """Each file has the outputs for one trial. `slack` multiplies the loss that is allowed."""
        goal, meters, tallies = dataclasses.replace(self.goal, slack=slack), self._meters(), []
        figures: list[dict[str, list[float]]] = [defaultdict(list) for _ in goal.criteria]
        for got, wanted in self._pairs(files):
            tallies.append(goal.tally(got, wanted))
            for meter, *pair in zip(meters, got, wanted):
                meter.add(*pair)
            for criterion, found in zip(goal.criteria, figures):
                for name, figure in criterion.figures(got, wanted).items():
                    found[name].append(figure)
        outputs = [meter.result() for meter in meters]
        for criterion, loss, allowed, found in zip(goal.criteria, goal.losses(tallies), goal.allowed, figures):
            for output in (outputs[position] for position in criterion.positions):
                output.measure, output.loss, output.allowed = criterion.measure.name, float(loss), float(allowed)
                output.figures = {name: float(np.mean(each)) for name, each in found.items()}
        return outputs

    def closeness(self, file: Path, graph: Graph) -> list[OutputAccuracy]:
        """Of the outputs for the first trial, to those of this graph, which may be rewritten for quantization."""
        sample, meters = self.samples.trials.normalize(next(self.samples.raw_trials())), self._meters()
        with np.load(file) as simulated:
            for meter, *pair in zip(meters, simulated.values(), rkpatch.run(graph, sample)):
                meter.add(*pair)
        return [meter.result() for meter in meters]

    def _meters(self) -> list[AccuracyMeter]:
        is_ranked = any(node.op == "TopK" for node in self.job.graph.nodes)
        return [AccuracyMeter(value.name, is_ranked) for value in self.job.graph.outputs]

    def _pairs(self, files: Sequence[Path]) -> Iterator[tuple[Results, Results]]:
        for number, (path, (_, wanted)) in enumerate(zip(files, self.examples(self.samples.trials)), 1):
            self.job.progress(f"Comparing sample {number} of {len(files)}")
            with np.load(path) as simulated:
                got = list(simulated.values())
            if [array.size for array in got] != [np.size(array) for array in wanted]:
                raise OutputMismatch
            yield [array.reshape(np.shape(like)) for array, like in zip(got, wanted)], wanted
