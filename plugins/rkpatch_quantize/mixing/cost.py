"""What a layer costs in 8 and in 16 bits. The figures are fitted to the layer tables of rknn-toolkit2."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from rkpatch import RESHAPES, Target, Value
from rkpatch_build import Layer as CompiledLayer
from rkpatch_quantize.simulation.layers import Layer
from rkpatch_quantize.simulation.weights import Weights, is_float

# The compiler counts cycles for convolutions alone. Any other layer takes about this long for each byte that it reads.
CYCLES_PER_BYTE_READ = 0.21
MEMORY_CYCLES = 0.0424  # on an RK3588
LONGEST_STRIDE = 7  # a longer one is computed at a stride of 4, and thinned out


def compiled_cost(layers: Sequence[CompiledLayer]) -> float:
    """In cycles, from the compiler's own table."""
    uncounted = (x for x in layers if not x.op.startswith(("Conv", "Gather")))  # a Gather lists its whole table
    return sum(x.cycles for x in layers) + CYCLES_PER_BYTE_READ * sum(x.read_bytes for x in uncounted)


@dataclass(frozen=True)
class Costs:
    """In cycles. `width` is the bytes of one element."""

    memory_cycles: float  # for each byte that a convolution moves

    @classmethod
    def of(cls, target: Target) -> Costs:
        return cls(target.settings.get("memory_cycles", MEMORY_CYCLES))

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
        return CYCLES_PER_BYTE_READ * width * _size([value])

    def of_layer(self, layer: Layer, width: int) -> float:
        first, read = layer.nodes[0], _size(layer.inputs)
        if weights := layer.weights:
            moved = width * (read + _size(layer.outputs) + weights.constant.size)
            return max(self.memory_cycles * moved, _product_cycles(weights, width))
        if first.op in ("GlobalAveragePool", "AveragePool", "ReduceMean") and len(layer.nodes) == 1:
            return self.memory_cycles * width * read  # it becomes a convolution
        if first.op == "Add" and any(_ends_a_product(value) for value in layer.inputs):
            return self.memory_cycles * width * read / 2  # it joins the convolution
        is_cancelled = first.op in RESHAPES or first.op in ("Transpose", "Split")  # about three in four are
        return CYCLES_PER_BYTE_READ * width * read / (4 if is_cancelled else 1)


def _product_cycles(weights: Weights, width: int) -> float:
    node = weights.node
    channels = node.output.shape[weights.channel_axis(node.output)]
    places = -(-node.output.size // channels // 16) * 16
    places *= math.prod(stride / 4 for stride in node.arg("strides", ()) if stride > LONGEST_STRIDE)
    taps = math.prod(weights.constant.shape[2:])
    depth = weights.constant.size // channels // taps
    if depth == 1 and weights.groups > 1:
        return places * taps * math.ceil(channels / 64)
    return places * math.ceil(channels * width / 32) * max(taps * math.ceil(depth / 32), 4 / width)


def _ends_a_product(value: Value) -> bool:
    node = value.producer
    if node and node.op == "Add":
        node = next((x.producer for x in node.inputs if x.producer and x.producer.op == "MatMul"), None)
    return node is not None and Weights.of(node) is not None and len(value.readers) == 1


def _size(values: Iterable[Value]) -> int:
    return sum(value.size for value in values if is_float(value))
