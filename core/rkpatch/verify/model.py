"""Compare the whole patched model with the original, and find the step at which they part."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rkpatch.ir.graph import Graph
from rkpatch.opsets.inference import InvalidNode, misfit
from rkpatch.runtime import execution
from rkpatch.runtime.compare import NARROW, TOLERANCE, allowance, deviation, worst
from rkpatch.runtime.execution import CannotRun, Sample
from rkpatch.runtime.rounding_noise import Rounding

SAMPLES = 3
FEW_BYTES = 1 << 12

Results = list[dict[str, Any]]  # for each sample, the outputs by name


@runtime_checkable
class Samples(Protocol):
    """What verification asks of a dataset. Its length is 0 if the user gave none."""

    noise: Sample  # a raw sample that the model takes

    def __len__(self) -> int: ...
    def samples(self, most: int) -> Iterator[Sample]: ...
    def normalize(self, raw: Sample) -> Sample: ...
    def raw_noise(self, seed: int = 0, low: float = -1.0) -> Sample: ...


@dataclass(frozen=True)
class SplitOutput:
    """A graph output that a pass replaced with several. Joined along `axis`, the `parts` give it."""

    axis: int
    parts: list[str]

    def join(self, outputs: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([outputs[part] for part in self.parts], self.axis)


@dataclass
class OutputError:
    name: str
    error: float | None  # the largest of any element, as a share of its channel's largest value


@dataclass
class Verification:
    status: str = "unverified"  # or "passed", "inexact" (it moved by an accepted rewrite's error), "failed"
    detail: str = ""
    outputs: list[OutputError] = field(default_factory=list)


@dataclass(frozen=True)
class Step:
    """The graph as a pass or the rules left it."""

    name: str
    graph: Graph
    split_outputs: Mapping[str, SplitOutput]
    excused: float = 0  # the error that its inexact rewrites may cause


class Baseline:
    """The original's outputs."""

    def __init__(self, original: Graph, dataset: Samples) -> None:
        self._original, self._dataset = original, dataset
        self.samples: list[Sample] = list(dataset.samples(SAMPLES)) or [dataset.normalize(dataset.noise)]
        self._expected = self._run(original, {})
        if not dataset and _has_nan(self._expected):  # the model may take only positive values
            dataset.noise = dataset.raw_noise(low=0.05)
            self.samples.insert(0, dataset.normalize(dataset.noise))
            self._expected = self._run(original, {})
        self._rounding = Rounding(original, self.samples)

    def trials(self) -> list[Sample]:
        """For verifying single rewrites: the samples, and then noise, each draw also with the opposite sign."""
        dataset = self._dataset
        noise = dataset.normalize(dataset.raw_noise(1))
        if sum(array.nbytes for array in noise.values()) > FEW_BYTES:
            return [*self.samples, noise]
        draws = [dataset.normalize(dataset.raw_noise(seed)) for seed in range(1, 4)]
        mirrored = [{name: -x if x.dtype.kind == "f" else x for name, x in draw.items()} for draw in draws]
        return [
            *self.samples,
            *({name: np.asarray(x) for name, x in s.items()} for pair in zip(draws, mirrored) for s in pair),
        ]

    def verify(self, steps: Sequence[Step]) -> tuple[Verification, Step | None]:
        """The verdict on the last step, and the first step that is wrong, if one is."""
        final = self._run(steps[-1].graph, steps[-1].split_outputs) if steps else self._expected
        failures = [result for result in (self._expected, final) if isinstance(result, CannotRun)]
        if len(failures) == 2 and failures[0].node.origin == failures[1].node.origin and failures[1].is_misfit:
            raise misfit(InvalidNode(final))
        verification = self._compare(final, self._expected)
        if verification.status == "passed":
            return verification, None
        # Walk the steps: after an inexact one, or from the first that runs at all, that one is the measure.
        expected = self._expected
        for step in steps:
            results = final if step is steps[-1] else self._run(step.graph, step.split_outputs)
            outcome = self._compare(results, expected)
            error = worst([output.error for output in outcome.outputs]) or math.inf
            is_excused = isinstance(results, list) and error <= step.excused and _has_nan(results) <= _has_nan(expected)
            if outcome.status == "failed" and not is_excused:
                return outcome, step
            if outcome.status == "failed" or isinstance(expected, CannotRun):
                expected = results
        if verification.status == "failed":
            verification.status = "inexact"
        was_custom = isinstance(self._expected, CannotRun) and not self._expected.node.schema
        if was_custom and isinstance(final, CannotRun) and final.node.schema:  # what took its place does not fit
            return Verification("failed", str(final)), None
        return verification, None

    def _run(self, graph: Graph, split_outputs: Mapping[str, SplitOutput]) -> Results | CannotRun:
        names = [value.name for value in graph.outputs]
        try:
            results = [dict(zip(names, execution.run(graph, sample))) for sample in self.samples]
        except CannotRun as failure:
            return failure
        for outputs in results:
            joined = {name: split.join(outputs) for name, split in split_outputs.items() if name not in outputs}
            outputs |= joined
        return results

    def _compare(self, got: Results | CannotRun, expected: Results | CannotRun) -> Verification:
        if isinstance(expected, CannotRun):
            return Verification("unverified", f"there is nothing to compare with, since {expected}")
        if isinstance(got, CannotRun):
            return Verification("failed", str(got))
        halves = [np.zeros(0, v.dtype) for v in self._original.values() if str(v.known_dtype) in NARROW]
        allowed = allowance(TOLERANCE, [*halves[:1], *expected[0].values()])
        outputs = [
            OutputError(name, worst([deviation(a.get(name), b[name]) for a, b in zip(got, expected)]))
            for name in expected[0]
        ]
        count, dataset = len(self.samples), self._dataset
        detail = f"on {count} of the dataset's {len(dataset)} samples" if dataset else "on noise"
        if moved := [output for output in outputs if (output.error or 0) > allowed]:
            pairs = ((o.name, a.get(o.name), b[o.name]) for o in moved for a, b in zip(got, expected))
            if not all(self._rounding.explains(*pair) for pair in pairs):
                return Verification("failed", detail, outputs)
            names = ", ".join(output.name for output in moved)
            return Verification("unverified", f"{detail}, the original's own rounding moves {names} as far", outputs)
        if blank := [output.name for output in outputs if output.error is None]:
            return Verification("unverified", f"the original gives only NaN for {', '.join(blank)} {detail}", outputs)
        return Verification("passed", detail, outputs)


def _has_nan(results: Results | CannotRun) -> bool:
    arrays = [] if isinstance(results, CannotRun) else results[0].values()
    return any(isinstance(array, np.ndarray) and array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)
