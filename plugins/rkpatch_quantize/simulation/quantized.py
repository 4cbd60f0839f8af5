"""A graph with all that decides how it is rounded."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rkpatch import Constant, Graph, Sample, Value
from rkpatch_quantize.simulation.arithmetic import Arithmetic, Range, Rounder
from rkpatch_quantize.simulation.calibration import Channels, calibrate, merged
from rkpatch_quantize.simulation.layers import Layer
from rkpatch_quantize.simulation.simulator import Arrays, Rounding, Simulator


@dataclass(frozen=True)
class Calibration:
    """The samples that the compiler takes its ranges from, in two parts."""

    fitting: Sequence[Sample]  # rewrites are fitted to these
    others: Iterable[Sample]  # and measured on some of these


@dataclass(frozen=True)
class Quantized:
    simulator: Simulator
    arithmetic: Arithmetic
    samples: Calibration
    fitted: dict[Value, Channels]  # over the fitting samples
    channels: dict[Value, Channels]  # over all
    clipping: Mapping[Value, Range] = field(default_factory=dict)  # the share that is kept of each end of a range
    tuned: Mapping[Value, np.ndarray] = field(default_factory=dict)  # weights that are rounded with care
    offsets: Mapping[Value, Arrays] = field(default_factory=dict)  # what biases gain if a tensor or a weight is rounded

    @classmethod
    def calibrate(cls, graph: Graph, arithmetic: Arithmetic, samples: Calibration) -> Quantized:
        simulator = Simulator(_with_own_constants(graph), arithmetic.fuses_activations)
        fitted = calibrate(simulator, samples.fitting)
        return cls(simulator, arithmetic, samples, fitted, merged(fitted, calibrate(simulator, samples.others)))

    def with_graph(self, graph: Graph) -> Quantized:
        return Quantized.calibrate(graph, self.arithmetic, self.samples)

    def rescaled(self, graph: Graph, scales: Mapping[str, np.ndarray]) -> Quantized:
        """As `with_graph`, for one that differs only in that some tensors' channels are divided by `scales`."""
        simulator = Simulator(graph, self.arithmetic.fuses_activations)
        twins = {value.name: value for value in simulator.tensors}
        fitted, channels = (
            {twins[value.name]: found / scales.get(value.name, 1) for value, found in measured.items()}
            for measured in (self.fitted, self.channels)
        )
        return Quantized(simulator, self.arithmetic, self.samples, fitted, channels)

    def replace(self, **changes: object) -> Quantized:
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    @property
    def graph(self) -> Graph:
        return self.simulator.graph

    @cached_property
    def rounders(self) -> dict[Value, Rounder]:
        return {
            value: self.arithmetic.rounder(*np.multiply(found.ends, self.clipping.get(value, 1)))
            for value, found in self.channels.items()
        }

    @cached_property
    def sites(self) -> dict[Value, Sequence[Layer]]:
        """Each tensor and each constant that is rounded unless all these layers are wide. In the graph's order."""
        layers = self.simulator.layers
        found = {value: [x] for x in layers for value in ([x.weights.constant] if x.weights else x.operands)}
        found |= {value: touching for value, touching in self.simulator.tensors.items() if touching}
        position = {layer: index for index, layer in enumerate(layers)}
        return dict(sorted(found.items(), key=lambda item: position[item[1][0]]))

    def layers_of(self, nodes: Container[str]) -> frozenset[Layer]:
        """Those with a node that has one of these names, or that a rewrite made for such a node."""
        layers = self.simulator.layers
        return frozenset(x for x in layers if any(node.name in nodes or node.origin in nodes for node in x.nodes))

    def rounded(self, wide: Collection[Layer]) -> list[Value]:
        return [value for value, layers in self.sites.items() if not all(layer in wide for layer in layers)]

    def rounding(self, sites: Collection[Value]) -> Rounding:
        tensors = {value: self.rounders[value] for value in sites if not value.is_constant}
        constants = {value: self._rounded_constants[value] for value in sites if value.is_constant}
        return Rounding(tensors, constants | self._biases(sites))

    def export(self, sites: Collection[Value]) -> Graph:
        """The float model for a compiler that is to round these sites."""
        changed = {value: self.tuned[value] for value in sites if value in self.tuned} | self._biases(sites)
        graph, by_name = self.graph.copy(), {value.name: array for value, array in changed.items()}
        for value in graph.values():
            if isinstance(value, Constant) and value.name in by_name:
                value.values = by_name[value.name]
        return graph

    def unload(self) -> None:
        self.simulator.unload()
        vars(self).pop("_rounded_constants", None)

    def _biases(self, sites: Iterable[Value]) -> Arrays:
        biases: Arrays = {}
        for site in sites:
            for bias, offset in self.offsets.get(site, {}).items():
                biases[bias] = biases.get(bias, bias.values) + offset
        return biases

    @cached_property
    def _rounded_constants(self) -> Arrays:
        rounded = dict(self.tuned)
        with np.errstate(all="ignore"):
            for layer in self.simulator.layers:
                if (weights := layer.weights) and weights.constant not in rounded:
                    rounded[weights.constant] = weights.from_rows(self.arithmetic.round_weights(weights.rows()))
                for value in layer.operands:
                    rounded[value] = self.arithmetic.rounder(*Channels.of(value.values, 0).ends)(value.values)
        return rounded


def _with_own_constants(graph: Graph) -> Graph:
    """A copy in which a change to one node's constant reaches no other node."""
    graph, seen = graph.copy(), set()
    for node in graph.nodes:
        for index, value in enumerate(node.inputs):
            if isinstance(value, Constant) and value.dtype.kind == "f":
                if value in seen:
                    node.inputs[index] = Constant(graph.names.fresh(value.name), value.data)
                seen.add(value)
    return graph
