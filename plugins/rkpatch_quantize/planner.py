"""Find the cheapest way to quantize a model that, with simulated rounding, meets the goal."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rkpatch_build import Attempt, Compilation
from rkpatch_data import Dataset
from rkpatch_quantize.accuracy.judge import Judge
from rkpatch_quantize.mixing.cost import Costs
from rkpatch_quantize.mixing.selection import Selector
from rkpatch_quantize.mixing.sensitivity import Site, rank_sites
from rkpatch_quantize.simulation.arithmetic import Arithmetic
from rkpatch_quantize.simulation.layers import Layer
from rkpatch_quantize.simulation.quantized import Calibration, Quantized
from rkpatch_quantize.simulation.trial import Trial
from rkpatch_quantize.tuning import Tuner

FITTING, CHECKING = 24, 20  # samples


@dataclass(frozen=True)
class Plan:
    attempt: Attempt
    rewrites: Sequence[str] = ()
    excess: float = 0  # as simulated
    cost: float = 0  # as estimated, if the search made layers wide
    wide_cost: float = math.inf  # that of the whole model in 16 bits


class Planner:
    def __init__(
        self, compilation: Compilation, judge: Judge, precision: str, slack: float, kept: Collection[str]
    ) -> None:
        """`kept` names the nodes that must be wide."""
        self._compilation, self._job, self._precision, self._kept = compilation, judge.job, precision, kept
        goal = dataclasses.replace(judge.goal if judge.goal.criteria else judge.usual_goal, slack=slack)
        self._job.progress("Measuring ranges")
        samples, checking = _divide(judge.samples.calibration or judge.samples.trials)
        model = Quantized.calibrate(self._job.graph, Arithmetic.of(precision, compilation.backend), samples)
        self._trial = Trial(goal, *zip(*judge.examples(checking)))
        self._costs = Costs(self._job.target) if compilation.mixes(precision) else None
        clips = compilation.backend.clips and self._job.options.algorithm in (None, "normal")
        clips &= not any(criterion.measure.needs_extremes for criterion in goal.criteria)
        self._tuner = Tuner(model, self._trial, kept, self._costs, clips, self._job.progress)
        self._ranking: tuple[Quantized, list[Site]] | None = None

    @property
    def model(self) -> Quantized:
        return self._tuner.model

    def plan(self, excess: float) -> Plan:
        """The cheapest whose simulated excess is at most this. Failing that, the most accurate."""
        if len(self._compilation.jobs) == 1:  # a dynamic graph is not the one that is simulated
            self._tuner.tune(excess if self._costs else excess / 2)  # with no mixing, nothing else gives a margin
        wide, rewrites = self.model.layers_of(self._kept), list(self._tuner.rewrites)
        if self._costs and self._tuner.excess > excess:
            selector = Selector(self.model, self._trial, self.sites(), self._costs, wide)
            self._job.progress("Choosing the layers to keep in 16 bits")
            wide = selector.cheapest(excess)
            costs = selector.cost(wide), selector.cost(self.model.simulator.layers)
            plan = Plan(self._attempt(wide), rewrites, selector.excess(wide), *costs)
        else:
            plan = Plan(self._attempt(wide), rewrites, self._tuner.excess)
        self.model.unload()
        return plan

    def sites(self) -> list[Site]:
        """The tensors and weights, the most harmful first."""
        if self._ranking is None or self._ranking[0] is not self.model:
            self._job.progress("Finding the tensors that lose most")
            self._ranking = self.model, rank_sites(self.model, self._trial)
        return self._ranking[1]

    def _attempt(self, wide: Collection[Layer]) -> Attempt:
        model, rounded = self.model, self.model.rounded(wide)
        graph = model.export(rounded) if self._tuner.rewrites else self._compilation.graph
        raised = [node.name for layer in model.simulator.layers if layer in wide for node in layer.nodes]
        clipping = {value.name: model.clipping[value] for value in rounded if value in model.clipping}
        return Attempt(graph, self._precision, raised, clipping)


def _divide(dataset: Dataset) -> tuple[Calibration, Dataset]:
    """Rewrites are fitted to some samples, and measured on others. With no samples, both are noise."""
    fitting = dataset.spread(min(FITTING, (len(dataset) + 1) // 2))
    others = dataset.subset(sorted(set(range(len(dataset))) - set(fitting)) or fitting)
    noise = [] if dataset else [dataset.normalize(dataset.noise)]
    return Calibration(noise or list(dataset.subset(fitting)), noise or others), others.subset(others.spread(CHECKING))
