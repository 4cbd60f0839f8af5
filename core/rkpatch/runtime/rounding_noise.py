"""How far rounding alone moves a model's outputs: no rewrite can be held to less."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Value
from rkpatch.runtime import execution
from rkpatch.runtime.compare import TOLERANCE, deviation
from rkpatch.runtime.execution import Sample

JITTER = 1e-6  # a few of float32's last bits
TRIALS, MARGIN = 3, 4
FEW = 0.05  # of an output's elements, which near-ties may move even if the trials met hardly any
LARGEST = 1 << 18  # elements of a weight that is shaken


class Rounding:
    """What shaking the last bits of a model's inputs and weights does to its outputs.

    That is much where nearly equal numbers are subtracted, or where near-ties decide a class or the order of rows.
    A `pinned` tensor counts as an output, and its readers get it unshaken.
    """

    def __init__(self, graph: Graph, samples: Sequence[Sample], pinned: Sequence[Value] = ()) -> None:
        self._graph, self._samples, self._pinned = graph, samples, pinned

    def explains(self, output: str, got: Any, wanted: Any) -> bool:
        """Whether `got` is within `TOLERANCE`, or else is off no further, and in no more elements, than by shaking."""
        error, share = _movement(got, wanted)
        if error <= TOLERANCE:
            return True
        furthest, most = self._shaken.get(output, (0, 0))
        return error <= MARGIN * furthest and share <= MARGIN * most + FEW

    @cached_property
    def _shaken(self) -> dict[str, tuple[float, float]]:
        found: dict[str, tuple[float, float]] = {}
        with contextlib.suppress(execution.CannotRun):
            for name, (error, share) in (pair for sample in self._samples for pair in self._trials(sample)):
                furthest, most = found.get(name, (0, 0))
                found[name] = max(furthest, error), max(most, share)
        return found

    def _trials(self, sample: Sample) -> Iterator[tuple[str, tuple[float, float]]]:
        graph, rng = self._graph, np.random.default_rng(0)
        wanted, fed = [*graph.outputs, *self._pinned], {value: sample[value.name] for value in graph.inputs}
        expected = execution.compute(wanted, fed)
        edits = {value: partial(lambda pin, _: pin, expected[value]) for value in self._pinned}
        weights = [v for v in graph.values() if v.is_constant and v.dtype == np.float32 and 4 < v.size < LARGEST]
        for _ in range(TRIALS):
            shaken = {
                value: _jittered(array, rng)
                for value, array in (fed | {weight: weight.values for weight in weights}).items()
                if array.dtype.kind == "f"
            }
            results = execution.compute_with(wanted, fed | shaken, edits)
            yield from ((value.name, _movement(results[value], expected[value])) for value in wanted)


def _jittered(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    with np.errstate(over="ignore"):  # a mask of the lowest float may become infinite
        return np.asarray(array * (1 + JITTER * rng.uniform(-1, 1, array.shape)), array.dtype)


def _movement(got: Any, wanted: Any) -> tuple[float, float]:
    """The `deviation`, and the share of the elements that moved."""
    error = deviation(got, wanted) or 0
    are_alike = isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray) and got.shape == wanted.shape
    if not (error and are_alike and wanted.dtype.kind in "biuf"):
        return error, float(error > 0)
    return error, 1 - np.isclose(got, wanted, TOLERANCE * (wanted.dtype.kind == "f"), JITTER, equal_nan=True).mean()
