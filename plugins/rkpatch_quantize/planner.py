"""Find the cheapest way to quantize a model that, with simulated rounding, meets the goal."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from rkpatch import Graph
from rkpatch_build import Attempt, Compilation
from rkpatch_quantize.accuracy.judge import Judge
from rkpatch_quantize.mixing.cost import Costs
from rkpatch_quantize.mixing.selection import Selector, WideSet
from rkpatch_quantize.mixing.sensitivity import Site, rank_sites
from rkpatch_quantize.rewrites.clipping import clip_ranges
from rkpatch_quantize.rewrites.equalization import equalize
from rkpatch_quantize.rewrites.masks import shrink_masks
from rkpatch_quantize.rewrites.weight_rounding import round_weights
from rkpatch_quantize.simulation.arithmetic import Arithmetic
from rkpatch_quantize.simulation.quantized import Calibration, Quantized
from rkpatch_quantize.simulation.trial import Trial

Rewrite = Callable[[Quantized], Quantized | None]

FITTING, CHECKING = 24, 20  # samples
RUINED = 4  # an excess at which a few tensors hide what a rewrite does for all others
MEMORY_CYCLES = 0.0424  # for each byte, on an RK3588


@dataclass(frozen=True)
class Plan:
    attempt: Attempt
    rewrites: Sequence[str] = ()
    excess: float = 0  # as simulated
    share_of_wide: float = 0  # what it costs beside the whole model in 16 bits, if the search made layers wide


class Planner:
    def __init__(
        self, compilation: Compilation, judge: Judge, precision: str, slack: float, kept: Collection[str]
    ) -> None:
        """`kept` names the nodes that must be wide."""
        self._compilation, self._job, self._precision, self._kept = compilation, judge.job, precision, kept
        dataset = judge.samples.calibration or judge.samples.trials
        fitting = dataset.spread(min(FITTING, (len(dataset) + 1) // 2))
        others = dataset.subset(sorted(set(range(len(dataset))) - set(fitting)) or fitting)
        checking = list(others.samples(CHECKING)) or [dataset.normalize(dataset.noise)]
        samples = Calibration(list(dataset.subset(fitting)) or checking, others or checking)
        self._job.progress("Measuring ranges")
        self.model = Quantized.calibrate(self._job.graph, Arithmetic.of(precision, compilation.backend), samples)
        goal = dataclasses.replace(judge.goal if judge.goal.criteria else judge.usual_goal, slack=slack)
        self._trial = Trial(goal, checking, [judge.wanted(sample) for sample in checking])
        self._excess = self._trial.excess(self.model, self._layers_of(kept))
        self._untried, self._rewrites = self._usable_rewrites(), list[str]()
        self._sites: list[Site] | None = None

    def plan(self, excess: float) -> Plan:
        """The cheapest whose simulated excess is at most this. Failing that, the most accurate."""
        self._rewrite(excess)
        wide = self._layers_of(self._kept)
        plan = Plan(self._attempt(wide), list(self._rewrites), self._excess)
        if self._excess > excess and self._compilation.mixes(self._precision):
            costs = Costs(self._job.target.settings.get("memory_cycles", MEMORY_CYCLES))
            selector = Selector(self.model, self._trial, self.sites(), costs, wide)
            self._job.progress("Choosing the layers to keep in 16 bits")
            wide = selector.cheapest(excess)
            share = selector.cost(wide) / max(selector.cost(self.model.simulator.layers), 1)
            plan = Plan(self._attempt(wide), plan.rewrites, selector.excess(wide), share)
        self.model.unload()
        return plan

    def sites(self) -> list[Site]:
        """The tensors and weights, the most harmful first."""
        if self._sites is None:
            self._job.progress("Finding the tensors that lose most")
            self._sites = rank_sites(self.model, self._trial)
        return self._sites

    def _usable_rewrites(self) -> list[Rewrite]:
        arithmetic, options = self.model.arithmetic, self._job.options
        if len(self._compilation.jobs) > 1 or arithmetic.bits is None:  # a dynamic graph is not the one simulated
            return []
        clips = self._compilation.backend.clips and options.algorithm in (None, "normal")
        usable: list[Rewrite] = [shrink_masks, equalize]
        if arithmetic.bits == 8:
            usable += [clip_ranges, round_weights] if clips else [round_weights]
        return usable

    def _rewrite(self, excess: float) -> None:
        """Try each in turn until the goal is met, and keep it if it measures better."""
        culprits, spared = set[str](), 1.0
        while self._untried and self._excess > excess:
            rewrite = self._untried.pop(0)
            self._job.progress(f"Trying {rewrite.__name__}")
            if (candidate := rewrite(self.model)) is None:
                continue
            if not culprits and self._excess > RUINED and self._compilation.mixes(self._precision):
                culprits = {*self._kept, *self._culprits()}
                spared = self._trial.excess(self.model, self._layers_of(culprits))
            found = self._trial.excess(candidate, self._layers_of(self._kept, candidate))
            found_spared = self._trial.excess(candidate, self._layers_of(culprits, candidate)) if culprits else 1
            if found * found_spared < self._excess * spared:
                self.model, self._excess, spared, self._sites = candidate, found, found_spared, None
                self._rewrites.append(rewrite.__name__)

    def _culprits(self) -> list[str]:
        """The nodes around the few sites that ruin the model."""
        sites = rank_sites(self.model, self._trial, samples=1)
        left, names = sum(site.damage for site in sites), []
        for site in sites:
            if left > RUINED:
                left -= site.damage
                names += [node.name for layer in site.layers for node in layer.nodes]
        return names

    def _layers_of(self, names: Collection[str], model: Quantized | None = None) -> WideSet:
        layers = (model or self.model).simulator.layers
        return frozenset(layer for layer in layers if any(node.name in names for node in layer.nodes))

    def _attempt(self, wide: WideSet) -> Attempt:
        model = self.model
        graph: Graph = model.export(wide) if self._rewrites else self._compilation.graph
        raised = [node.name for layer in model.simulator.layers if layer in wide for node in layer.nodes]
        rounded = model.rounded_tensors(wide)
        clipping = {value.name: shares for value, shares in model.clipping.items() if value in rounded}
        return Attempt(graph, self._precision, raised, clipping)
