"""A graph with all that decides how it is rounded."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rkpatch import Constant, Graph, Sample, Value
from rkpatch_quantize.simulation.arithmetic import Arithmetic, Range, Rounder
from rkpatch_quantize.simulation.calibration import Channels, calibrate, merged
from rkpatch_quantize.simulation.layers import Layer
from rkpatch_quantize.simulation.simulator import Arrays, Rounding, Simulator, constants_of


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
    tuned: Mapping[Value, np.ndarray] = field(default_factory=dict)  # weights and biases for layers that are quantized

    @classmethod
    def calibrate(cls, graph: Graph, arithmetic: Arithmetic, samples: Calibration) -> Quantized:
        simulator = Simulator(_with_own_constants(graph), arithmetic.fuses_activations)
        fitted = calibrate(simulator, samples.fitting)
        return cls(simulator, arithmetic, samples, fitted, merged(fitted, calibrate(simulator, samples.others)))

    def with_graph(self, graph: Graph) -> Quantized:
        return Quantized.calibrate(graph, self.arithmetic, self.samples)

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
    def rounded_constants(self) -> dict[Layer, Arrays]:
        return {layer: self._round(layer) for layer in self.simulator.layers if constants_of(layer)}

    def rounded_tensors(self, wide: Collection[Layer]) -> set[Value]:
        """A tensor escapes rounding only if every layer that touches it is wide."""
        return {value for value, layers in self.simulator.tensors.items() if not all(x in wide for x in layers)}

    def rounding(self, wide: Collection[Layer] = ()) -> Rounding:
        tensors = {value: self.rounders[value] for value in self.rounded_tensors(wide)}
        narrow = (arrays for layer, arrays in self.rounded_constants.items() if layer not in wide)
        return Rounding(tensors, {value: array for arrays in narrow for value, array in arrays.items()})

    def export(self, wide: Collection[Layer]) -> Graph:
        """The float model to hand to the compiler."""
        narrow = (layer for layer in self.simulator.layers if layer not in wide)
        tuned = {v.name: self.tuned[v] for layer in narrow for v in constants_of(layer) if v in self.tuned}
        graph = self.graph.copy()
        for value in graph.values():
            if isinstance(value, Constant) and value.name in tuned:
                value.values = tuned[value.name]
        return graph

    def unload(self) -> None:
        self.simulator.unload()
        vars(self).pop("rounded_constants", None)

    def _round(self, layer: Layer) -> Arrays:
        if not (weights := layer.weights):
            ends = {value: Channels.of(value.values, 0).ends for value in layer.operands}
            with np.errstate(all="ignore"):
                return {value: self.arithmetic.rounder(*ends[value])(value.values) for value in layer.operands}
        if weights.constant in self.tuned:
            return {value: self.tuned[value] for value in constants_of(layer)}
        return {weights.constant: weights.from_rows(self.arithmetic.round_weights(weights.rows()))}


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
