"""The accuracy that a build must reach: a measure for each output.

A **loss** is what a measure finds. An **excess** is the worst loss as a multiple of the one that is aimed for.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from rkpatch import Job
from rkpatch_quantize.accuracy.measures import Deviation, Direction, Measure
from rkpatch_quantize.accuracy.recognition import Output, has_ranking

Results = Sequence[np.ndarray]  # the outputs of the patched model, for one sample

RUINED = 1e3  # the loss that stands for NaN


@dataclass(frozen=True)
class Criterion:
    """One output of the user's model, which the patched model may give in parts."""

    measure: Measure
    positions: Sequence[int]
    axis: int

    def pair(self, got: Results, wanted: Results) -> tuple[np.ndarray, np.ndarray]:
        """What was got and what was wanted, less the elements that are not finite even in the original."""
        found, expected = (_joined([side[i] for i in self.positions], self.axis) for side in (got, wanted))
        found, expected = found.reshape(expected.shape).astype(float), expected.astype(float)
        if not (is_known := np.isfinite(expected)).all():
            filler = expected[is_known].min(initial=0)
            found, expected = np.where(is_known, found, filler), np.where(is_known, expected, filler)
        return found, expected

    def tally(self, got: Results, wanted: Results) -> tuple[float, float]:
        found, expected = self.pair(got, wanted)
        if not np.isfinite(found).all():
            total = self.measure.compare(expected, expected)[1]
            return RUINED * total, total
        return self.measure.compare(found, expected)

    def figures(self, got: Results, wanted: Results) -> dict[str, float]:
        found, expected = self.pair(got, wanted)
        return self.measure.figures(found, expected) if np.isfinite(found).all() else {}


@dataclass(frozen=True)
class Goal:
    criteria: Sequence[Criterion]
    slack: float = 1  # how many times its usual loss each measure is allowed

    @classmethod
    def by_task(cls, job: Job, examples: Sequence[Results]) -> Goal:
        """`examples` are float results on the user's samples."""
        criteria, originals = [], {value.name: value for value in job.original.outputs}
        for name, positions, axis in _whole_outputs(job):
            value = job.graph.outputs[positions[0]] if len(positions) == 1 else originals[name]
            output = Output(value, [_joined([results[i] for i in positions], axis) for results in examples])
            criteria.append(Criterion(job.plugins.hook.rkpatch_measure(output=output), positions, axis))
        return cls(criteria)

    @classmethod
    def on_noise(cls, job: Job) -> Goal:
        """Noise has no top class and no detections, and its ties make integers jump."""
        floats = ((index, value) for index, value in enumerate(job.graph.outputs) if value.dtype.kind == "f")
        return cls([Criterion(Deviation(are_ranked=has_ranking(v)), [index], 0) for index, v in floats])

    @classmethod
    def by_cosine(cls, job: Job, cosine: float) -> Goal:
        measure = Direction(allowed=max(math.sqrt(2 - 2 * cosine), 1e-9), is_one_vector=True)
        return cls([Criterion(measure, [index], 0) for index in range(len(job.graph.outputs))])

    @property
    def allowed(self) -> np.ndarray:
        return np.array([criterion.measure.allowed * self.slack for criterion in self.criteria])

    @property
    def aims(self) -> np.ndarray:
        """The losses to plan for."""
        return self.allowed * [criterion.measure.aim for criterion in self.criteria]

    def tally(self, got: Results, wanted: Results) -> np.ndarray:
        """For one sample: [criteria, (lost, total)]."""
        return np.reshape([criterion.tally(got, wanted) for criterion in self.criteria], (-1, 2))

    def losses(self, tallies: Iterable[np.ndarray]) -> np.ndarray:
        lost, total = np.sum(list(tallies), 0).T
        return lost / np.maximum(total, 1e-30)

    def excess(self, tallies: Iterable[np.ndarray]) -> float:
        """The worst loss as a multiple of its aim. At 1 or less, the goal is met."""
        return float((self.losses(tallies) / self.aims).max(initial=0))


def _whole_outputs(job: Job) -> list[tuple[str, list[int], int]]:
    positions = {value.name: index for index, value in enumerate(job.graph.outputs)}
    splits = [
        (name, [positions.pop(part) for part in split.parts], split.axis)
        for name, split in job.report.split_outputs.items()
        if all(part in positions for part in split.parts)
    ]
    return splits + [(name, [index], 0) for name, index in positions.items()]


def _joined(parts: Results, axis: int) -> np.ndarray:
    return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts, axis)
