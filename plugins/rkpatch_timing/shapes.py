"""The work of a node, from its shapes alone."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from rkpatch import ELEMENTWISE, RESHAPES, WEIGHTED, Decline, Node, Value
from rkpatch_timing import fusion
from rkpatch_timing.rates import Rates, Work

LONGEST_STRIDE = 7  # a longer one is computed at a shorter stride, and thinned out
NARROWEST_GROUP = 8
PLACES = 16  # of an image, that the NPU works on at a time
AS_CONVOLUTIONS = {"GlobalAveragePool", "ReduceMean", "ReduceSum"}
RECURRENT = {"LSTM", "GRU", "RNN"}
TURN_FREELY = {*RESHAPES, "MatMul", "Softmax", "LayerNormalization"}  # a compiler chooses the layout around these


@dataclass(frozen=True)
class ShapeModel:
    """A layer's work goes to its first node, so the nodes that a compiler fuses with it add little or none."""

    rates: Rates
    width: int  # the bytes of one element

    def __call__(self, node: Node) -> float:
        return self.rates.nanoseconds_for(self.work(node)) / 1e6

    def work(self, node: Node) -> Work:
        """It is zero for a node whose shapes are not known."""
        try:
            return self._work(node)
        except Decline:
            return Work()

    def _work(self, node: Node) -> Work:
        computed, y = [x for x in node.reads if not x.is_constant], node.writes[0]
        if not computed or node.op in ("Identity", "Shape", "Dropout"):
            return Work()
        if attention := fusion.attention_around(node):
            operands = (
                x for each in attention if each.op == "MatMul" for x in each.inputs if x.producer not in attention
            )
            return self._copy(operands)._replace(score=y.size) if node.op == "Softmax" else Work()
        if norm := fusion.norm_around(node):
            return self._copy([y]) if node is norm[0] else Work()
        if node.kind in WEIGHTED:
            product = Work(cycle=max(self._product_cycles(node), self._memory_cycles([*node.reads[:2], y])), layer=1)
            groups = _separate_groups(node)  # they come with a Split and a Concat
            return product._replace(byte=self._bytes([node.inputs[0], y]), layer=groups + 2) if groups > 1 else product
        if node.kind in ELEMENTWISE or node.kind == "BatchNormalization":
            return self._elementwise(node)
        if node.kind in AS_CONVOLUTIONS:
            return Work(cycle=self._memory_cycles([*computed, y]), layer=1)
        if node.kind == "Attention":
            queries, keys = node.inputs[:2]
            scores = queries.shape[0] * node.arg("q_num_heads", queries.shape[1]) * queries.shape[-2] * keys.shape[-2]
            return self._copy(computed)._replace(score=scores)
        if node.kind in RECURRENT:
            return self._copy([*node.reads, y])
        if _is_only_a_view(node):
            return Work()
        copy = self._copy([y] if node.op.startswith("Gather") else computed)
        return copy._replace(lookup=y.size * (node.op == "Softmax"))

    def _elementwise(self, node: Node) -> Work:
        if activation := fusion.activation_around(node):
            if node is not activation.nodes[0]:
                return Work()
            lookups = node.output.size * (len(activation.nodes) > 1 or node.op in fusion.BY_TABLE)
            return (Work() if fusion.is_fused(activation) else self._copy([activation.x]))._replace(lookup=lookups)
        if fusion.is_folded(node):
            return Work()
        if addend := fusion.fused_addend(node):
            return Work(cycle=self._memory_cycles([addend]))
        return self._copy(x for x in node.reads if x.size > 1)

    def _product_cycles(self, node: Node) -> float:
        (x, w), y = node.inputs[:2], node.output
        inputs, outputs, depthwise = self.rates.lanes if self.width == 1 else self.rates.wide_lanes
        is_conv, groups = node.op.startswith("Conv"), node.arg("group", 1)
        channels, taps = (y.shape[1], math.prod(w.shape[2:])) if is_conv else ((1, *y.shape)[-1], 1)
        places: float = y.size // max(channels, 1)
        if node.op == "Conv":
            places *= math.prod(_thinning(stride) for stride in node.arg("strides", ()))
        places = math.ceil(places / PLACES) * PLACES
        depth = x.shape[1] if is_conv else x.shape[0 if node.arg("transA", 0) else -1]
        if 1 < groups == depth:
            return places * taps * math.ceil(channels / depthwise)
        apart = _separate_groups(node)
        steps = max(taps * math.ceil(depth / apart / inputs), 4 / self.width)  # no faster than it writes its results
        return apart * places * math.ceil(channels / apart / outputs) * steps

    def _memory_cycles(self, values: Iterable[Value]) -> float:
        return self.rates.memory_cycles * self._bytes(values)

    def _copy(self, values: Iterable[Value]) -> Work:
        return Work(byte=self._bytes(values), layer=1)

    def _bytes(self, values: Iterable[Value]) -> int:
        return self.width * sum(x.size for x in values)


def _separate_groups(node: Node) -> int:
    """A compiler makes one dense Conv of very narrow groups, and else one for each group."""
    return node.arg("group") if node.op == "Conv" and node.inputs[1].shape[1] % NARROWEST_GROUP == 0 else 1


def _is_only_a_view(node: Node) -> bool:
    x, y = node.inputs[0], node.writes[0]
    if node.kind == "Transpose":
        return any(other and other.op in TURN_FREELY for other in (x.producer, *y.readers))
    return node.kind in RESHAPES and [size for size in x.shape if size > 1] == [size for size in y.shape if size > 1]


def _thinning(stride: int) -> int:
    """How many places are computed for each that is kept."""
    return next(factor for factor in range(1, stride + 1) if stride % factor == 0 and stride <= LONGEST_STRIDE * factor)
