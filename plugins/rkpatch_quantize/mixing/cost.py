"""What a layer costs in 8 and in 16 bits, by the model of time that `rkpatch_timing` has."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from rkpatch import Target, Value
from rkpatch_build import Layer as CompiledLayer
from rkpatch_quantize.simulation.layers import Layer
from rkpatch_quantize.simulation.weights import is_float
from rkpatch_timing import Rates, ShapeModel, Work, work_of_layer

# For a backend whose profile has no rates: they only need to make 16 bits dearer than 8.
PLAIN_RATES = Rates(Work(cycle=1, byte=0.2), (32, 32, 64), (32, 16, 64), 0.04, None)


class Costs:
    """In nanoseconds. `width` is the bytes of one element."""

    def __init__(self, target: Target) -> None:
        self._rates = Rates.of(target) or PLAIN_RATES
        self.of_layer = functools.cache(self._of_layer)

    def of_compiled(self, layers: Sequence[CompiledLayer]) -> float:
        return self._rates.nanoseconds_for(Work.total(map(work_of_layer, layers)))

    def of_widening(self, layer: Layer) -> float:
        return max(self.of_layer(layer, 2) - self.of_layer(layer, 1), 0)

    def of_plan(self, layers: Sequence[Layer], wide: Collection[Layer]) -> float:
        writers = {value: layer for layer in layers for value in layer.outputs}
        crossings = {
            value: layer in wide
            for layer in layers
            for value in layer.inputs
            if value in writers and (writers[value] in wide) != (layer in wide)
        }
        converting = sum(self.of_conversion(value, 1 if widens else 2) for value, widens in crossings.items())
        return converting + sum(self.of_layer(layer, 2 if layer in wide else 1) for layer in layers)

    def of_conversion(self, value: Value, width: int) -> float:
        """From that width to the other."""
        return self._rates.nanoseconds_for(Work(byte=width * value.size, layer=1)) if is_float(value) else 0

    def _of_layer(self, layer: Layer, width: int) -> float:
        return self._rates.nanoseconds_for(Work.total(map(ShapeModel(self._rates, width).work, layer.nodes)))
