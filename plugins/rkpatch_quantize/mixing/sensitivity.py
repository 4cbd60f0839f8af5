"""Find what the rounding of each tensor, and of each layer's weights, does to the outputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rkpatch import Value
from rkpatch_quantize.simulation.layers import Layer
from rkpatch_quantize.simulation.quantized import Quantized
from rkpatch_quantize.simulation.simulator import Rounding
from rkpatch_quantize.simulation.trial import Trial

SHARES = (1, 0.6, 0.4, 0.3, 0.2, 0.2)  # of the sites, the worst so far, that are probed on each further sample
MOST_WORK = 6e12  # multiplications for all probes of one sample. A larger model is probed in groups of sites


@dataclass(eq=False)
class Site:
    """A tensor or a weight. It escapes rounding if all its `layers` are wide."""

    value: Value
    layers: Sequence[Layer]
    damage: float = 0  # the square of the excess that it alone causes. Those of independent errors add up


def rank_sites(model: Quantized, trial: Trial, samples: int = len(SHARES)) -> list[Site]:
    """The most harmful first."""
    simulator, sites = model.simulator, [Site(value, layers) for value, layers in model.sites.items()]
    size = math.ceil(len(sites) * sum(layer.multiplications for layer in simulator.layers) / 2 / MOST_WORK) or 1
    groups = [sites[start : start + size] for start in range(0, len(sites), size)]
    tallies: dict[int, list[np.ndarray]] = {number: [] for number in range(len(groups))}
    for share, index in zip(SHARES[:samples], _telling_samples(model, trial)):
        trace = simulator.trace(trial.samples[index])
        wanted = simulator.rerun(trace, Rounding())
        numbers = sorted(tallies, key=lambda number: -groups[number][0].damage)[: math.ceil(share * len(groups))]
        roundings = [model.rounding([site.value for site in groups[number]]) for number in numbers]
        results = simulator.map(functools.partial(simulator.rerun, trace), roundings)
        for number, got in zip(numbers, results):
            tallies[number].append(trial.goal.tally(got, wanted))
            for site in groups[number]:
                site.damage = trial.goal.excess(tallies[number]) ** 2 / len(groups[number])
    return sorted(sites, key=lambda site: -site.damage)


def _telling_samples(model: Quantized, trial: Trial) -> list[int]:
    """Those that lose most first. A picture with nothing to detect shows no harm."""
    lost = np.array(trial.tallies(model, model.sites))[..., 0]
    return np.argsort(-(lost / np.maximum(lost.sum(0), 1e-30)).sum(1), kind="stable").tolist()
