"""How far rounding alone moves a model's outputs: no rewrite can be held to less."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from rkpatch import runtime
from rkpatch.compare import deviation
from rkpatch.graph import Graph
from rkpatch.runtime import Sample

JITTER = 1e-6  # a few of float32's last bits
TRIALS, MARGIN = 3, 4
LARGEST = 1 << 18  # elements of a weight that is shaken


def rounding_allowance(graph: Graph, samples: Iterable[Sample]) -> list[float]:
    """The `deviation` to excuse in each output: a few times what shaking the inputs' and weights' last bits causes.

    It is large where nearly equal numbers are subtracted, or where near-ties decide the order of rows.
    """
    return [MARGIN * max(errors) for errors in zip(*(_moved(graph, sample) for sample in samples))]


def _moved(graph: Graph, sample: Sample) -> list[float]:
    rng, expected = np.random.default_rng(0), runtime.run(graph, sample)
    fed = {value: sample[value.name] for value in graph.inputs}
    weights = {v: v.values for v in graph.values() if v.is_constant and v.dtype == np.float32 and 4 < v.size < LARGEST}
    errors = [0.0] * len(expected)
    for _ in range(TRIALS):
        shaken = {
            value: np.asarray(array * (1 + JITTER * rng.uniform(-1, 1, array.shape)), array.dtype)
            for value, array in (fed | weights).items()
            if array.dtype.kind == "f"
        }
        results = runtime.compute(graph.outputs, fed | shaken)
        moved = [deviation(results[value], wanted) or 0 for value, wanted in zip(graph.outputs, expected)]
        errors = list(map(max, errors, moved))
    return errors
