"""Measure a way to quantize against the goal, with simulated rounding."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from rkpatch import Sample, Value
from rkpatch_quantize.accuracy.goal import Goal, Results
from rkpatch_quantize.simulation.layers import Layer
from rkpatch_quantize.simulation.quantized import Quantized


@dataclass(frozen=True)
class Trial:
    goal: Goal
    samples: Sequence[Sample]
    wanted: Sequence[Results]  # for each, the outputs in float

    def tallies(self, model: Quantized, sites: Collection[Value]) -> list[np.ndarray]:
        """For each sample, with these sites rounded."""
        simulator, rounding = model.simulator, model.rounding(sites)

        def tally(index: int) -> np.ndarray:
            return self.goal.tally(simulator.run(self.samples[index], rounding), self.wanted[index])

        return list(simulator.map(tally, range(len(self.samples))))

    def excess_from(self, model: Quantized, sites: Collection[Value]) -> float:
        return self.goal.excess(self.tallies(model, sites))

    def excess(self, model: Quantized, wide: Collection[Layer] = ()) -> float:
        return self.excess_from(model, model.rounded(wide))
