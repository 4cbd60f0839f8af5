"""How far rounding alone moves a model's outputs: no rewrite can be held to less."""

from __future__ import annotations

import numpy as np

from rkpatch import runtime
from rkpatch.compare import deviation
from rkpatch.graph import Graph
from rkpatch.runtime import Sample

JITTER = 1e-6  # a few of float32's last bits
TRIALS = 3
LARGEST = 1 << 18  # elements of a weight that is shaken


def rounding_error(graph: Graph, sample: Sample, tolerance: float) -> list[float]:
    """Each output's deviation when the inputs and the weights are shaken in their last bits.

    It is large where nearly equal numbers are subtracted, or where near-ties decide the order of rows.
    """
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
        moved = [deviation(results[value], wanted, tolerance) or 0 for value, wanted in zip(graph.outputs, expected)]
        errors = list(map(max, errors, moved))
    return errors
