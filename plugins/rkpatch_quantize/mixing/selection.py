"""Choose the cheapest set of wide layers that meets the goal.

At a given price for damage, the best set is a minimum cut: a wide layer costs more, a tensor between a wide and a
narrow layer costs a conversion, and a site does its damage unless all its layers are wide. A higher price gives a
larger set, so bisection finds the first that is accurate enough.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, Sequence
from itertools import takewhile

import networkx

from rkpatch_quantize.mixing.cost import Costs
from rkpatch_quantize.mixing.sensitivity import Site
from rkpatch_quantize.simulation.arithmetic import FLOAT16_MAX
from rkpatch_quantize.simulation.layers import Layer
from rkpatch_quantize.simulation.quantized import Quantized
from rkpatch_quantize.simulation.trial import Trial

WideSet = frozenset[Layer]

WIDE, NARROW = "wide", "narrow"
PRICES = (-14.0, 8.0)  # powers of two: what a damage of 1 is worth, as a share of the whole model's cost
BISECTIONS = 8
MOST_TRIMS = 3
MARGIN = 0.015  # of the cost
DOMINANT = 0.1  # of the whole cost


class Selector:
    def __init__(
        self, model: Quantized, trial: Trial, sites: Sequence[Site], costs: Costs, required: Collection[Layer]
    ) -> None:
        self._layers, self._sites, self._costs, self._required = model.simulator.layers, sites, costs, required
        self._whole_cost = costs.of_plan(self._layers, ())
        self.excess = functools.cache(lambda wide: trial.excess(model, wide))
        self._overflowing = frozenset(
            layer
            for value, layers in model.simulator.tensors.items()
            if model.channels[value].peaks.max() > FLOAT16_MAX
            for layer in layers
        )

    def cheapest(self, excess: float) -> WideSet:
        """If no mix stays within this excess, the widest."""
        narrow = self._overflowing
        if (found := self._bisect(excess, narrow)) is None:
            return frozenset(self._layers) - narrow
        # Sets grow in jumps. Many cheap layers may do the work of one dear layer, although they pay less well.
        dearest = max(found.difference(self._required), key=self._costs.of_widening, default=None)
        if dearest and self._costs.of_widening(dearest) > DOMINANT * self.cost(found):
            other = self._bisect(excess, narrow | {dearest})
            if other is not None and self.cost(other) < self.cost(found):
                found, narrow = other, narrow | {dearest}
        found = self._trimmed(found, excess)
        # The set that just passes on these samples is often a lucky one, so a margin is worth a little.
        dearer = (self._cut(2.0**power, narrow) for power in range(-6, 8))
        affordable = takewhile(lambda wide: self.cost(wide) <= (1 + MARGIN) * self.cost(found), dearer)
        return min([found, *list(affordable)[-1:]], key=self.excess)

    def _bisect(self, excess: float, narrow: WideSet) -> WideSet | None:
        (low, high), best = PRICES, None
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            wide = self._cut(2**middle, narrow)
            if self._is_within(wide, excess):
                high, best = middle, wide
            else:
                low = middle
        return best

    def cost(self, wide: Collection[Layer]) -> float:
        return self._costs.of_plan(self._layers, wide)

    def _is_within(self, wide: WideSet, excess: float) -> bool:
        """The sum of the damages saves a simulation where the answer is plain."""
        estimate = math.sqrt(self._damage(wide))
        return estimate < 2.5 * excess and self.excess(wide) <= excess

    def _damage(self, wide: WideSet) -> float:
        return sum(site.damage for site in self._sites if not wide.issuperset(site.layers))

    def _cut(self, price: float, narrow: WideSet) -> WideSet:
        """An edge is paid for if its tail is wide and its head is narrow. One with no capacity forbids that."""
        network: networkx.DiGraph[Hashable] = networkx.DiGraph()
        network.add_nodes_from((WIDE, NARROW))

        def link(tail: Hashable, head: Hashable, cost: float | None = None) -> None:
            network.add_edge(tail, head, **({} if cost is None else {"capacity": round(16 * cost)}))

        writers = {value: layer for layer in self._layers for value in layer.outputs}
        for layer in self._layers:
            if layer in self._required:
                link(WIDE, layer)
            else:
                link(layer, NARROW, None if layer in narrow else self._costs.of_widening(layer) + 1)
            for value in filter(writers.__contains__, layer.inputs):
                link(layer, ("widened", value))
                link(("widened", value), writers[value], self._costs.of_conversion(value, 1))
                link(writers[value], ("narrowed", value), self._costs.of_conversion(value, 2))
                link(("narrowed", value), layer)
        for site in self._sites:
            link(WIDE, site, site.damage * price * self._whole_cost)
            for layer in site.layers:
                link(site, layer)
        _, (wide, _) = networkx.minimum_cut(network, WIDE, NARROW, flow_func=networkx.flow.boykov_kolmogorov)
        return frozenset(layer for layer in self._layers if layer in wide)

    def _trimmed(self, wide: WideSet, excess: float) -> WideSet:
        """The set may have room to spare. Give up the ends of its runs."""
        for _ in range(MOST_TRIMS):
            measured, damage, cost = self.excess(wide) ** 2, self._damage(wide), self.cost(wide)
            room = (excess**2 - measured) * max(damage, 1e-9) / max(measured, 1e-9)
            options = (option for option in self._smaller(wide) if self._damage(option) - damage <= room)
            smaller = min(options, key=self.cost, default=wide)
            if self.cost(smaller) > 0.99 * cost or self.excess(smaller) > excess:
                break
            wide = smaller
        return wide

    def _smaller(self, wide: WideSet) -> list[WideSet]:
        """`wide`, less the start or the end of one run of wide layers."""
        runs: list[list[Layer]] = [[]]
        for layer in self._layers:
            if layer in wide and layer not in self._required:
                runs[-1].append(layer)
            elif runs[-1]:
                runs.append([])
        return [wide.difference(part) for run in runs for at in range(len(run)) for part in (run[: at + 1], run[at:])]
