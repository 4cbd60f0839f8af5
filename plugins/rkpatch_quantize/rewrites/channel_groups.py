"""Find tensors whose channels can be rescaled at no cost, since the layers around them take the factors in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rkpatch import RESHAPES, Constant, Graph, Node, Value
from rkpatch_quantize.simulation.weights import Weights, is_float

# f(x * s) = f(x) * s, for a positive s of each channel.
POINTWISE = {"Relu", "LeakyRelu", "PRelu", "Identity", "Abs", "Neg"}
SPATIAL = {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}
JOINS = {"Add", "Sub", "Max", "Min", "Sum"}
GATES = {"Sigmoid", "HardSigmoid", "Clip"}
NORMALIZATIONS = {"BatchNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"}


class Unscalable(Exception):
    """Some node would compute other values."""


@dataclass
class ChannelGroup:
    """Dividing channel c of all its tensors by s[c] leaves the rest of the model as it is."""

    axes: dict[Value, int] = field(default_factory=dict)  # of the channels, in each tensor
    writers: list[Weights] = field(default_factory=list)  # their rows are divided
    readers: list[Weights] = field(default_factory=list)  # their columns are multiplied
    operands: dict[Constant, int] = field(default_factory=dict)  # divided too; each with the axes after its channels
    factors: dict[Constant, int] = field(default_factory=dict)  # of a Mul that reads the group, and multiplied

    def rescale(self, scales: np.ndarray) -> None:
        for weights in self.writers:
            weights.constant.values = weights.from_rows(weights.rows() / scales[:, None])
        for weights in self.readers:
            scaled = weights.by_channel() * scales.reshape(weights.groups, 1, -1, 1)
            weights.constant.values = weights.from_rows(scaled.reshape(scaled.shape[0] * scaled.shape[1], -1))
        for constants, power in ((self.operands, -1), (self.factors, 1)):
            for constant, trailing in constants.items():
                constant.values = (constant.values * scales.reshape(-1, *[1] * trailing) ** power).astype(np.float32)

    def add(self, value: Value, axis: int) -> None:
        """With all tensors that must then be scaled too."""
        if value in self.axes:
            _require(self.axes[value] == axis)
            return
        _require(is_float(value) and value.producer is not None and not value.is_output and axis >= 0)
        self.axes[value] = axis
        self._follow_writer(value.node, value, axis)
        for reader in value.readers:
            self._follow_reader(reader, value, axis)

    def _follow_writer(self, node: Node, y: Value, axis: int) -> None:
        trailing = y.rank - 1 - axis
        if weights := Weights.of(node):
            _require(weights.channel_axis(y) == axis)
            self.writers.append(weights)
            self._divide(node.inputs[2:], 0)
        elif node.kind in NORMALIZATIONS:
            is_layer_norm = node.op in ("LayerNormalization", "RMSNormalization")
            _require(trailing == 0 if is_layer_norm else axis == 1)
            self._divide(node.inputs[1:3], 0)
        elif (factor := _factor(node)) is not None:
            self._divide([factor], trailing)
        else:
            _require(bool(carried := _carried(node, axis)))
            self._divide([x for x, _ in carried if x.is_constant], trailing)
            for x, x_axis in carried:
                if not x.is_constant:
                    self.add(x, x_axis)

    def _follow_reader(self, node: Node, x: Value, axis: int) -> None:
        if (weights := Weights.of(node)) and node.reads.count(x) == 1:
            _require(node.inputs[0] is x and weights.channel_axis(x) == axis)
            self.readers.append(weights)
            return
        _require(len(node.writes) == 1 and is_float(y := node.output))
        if (factor := _factor(node)) is not None:
            self.factors[factor] = x.rank - 1 - axis
            return
        y_axis = next((index for index in range(y.rank) if (x, axis) in _carried(node, index)), None)
        _require(y_axis is not None and y.shape[y_axis] == x.shape[axis])
        self.add(y, y_axis or 0)

    def _divide(self, values: list[Value], trailing: int) -> None:
        for value in filter(None, values):
            if not isinstance(value, Constant):
                raise Unscalable
            self.operands[value] = trailing


def channel_groups(graph: Graph) -> Iterator[ChannelGroup]:
    seen: set[Value] = set()
    for weights in filter(None, map(Weights.of, graph.nodes)):
        for x in filter(lambda value: value not in seen, (weights.node.inputs[0], weights.node.output)):
            group = ChannelGroup()
            try:
                group.add(x, weights.channel_axis(x))
                _require(len({value.shape[axis] for value, axis in group.axes.items()}) == 1)
                yield group
            except (Unscalable, RecursionError):
                pass
            seen.update(group.axes)


def _carried(node: Node, axis: int) -> list[tuple[Value, int]]:
    """The inputs whose scale passes to this axis of the node's result, each with its own axis."""
    x, y = next(iter(node.inputs), node.output), node.output
    carried: list[tuple[Value, int]] = []
    if not all(value.is_static for value in node.reads) or len(node.writes) > 1:
        pass
    elif node.kind in POINTWISE or (node.kind in SPATIAL and axis == 1):
        carried = [(x, axis)]
    elif node.kind in JOINS or (node.kind == "Concat" and node.arg("axis") % y.rank != axis):
        carried = [(operand, axis - y.rank + operand.rank) for operand in node.inputs]
    elif node.kind == "Mul":
        signals = [value for value in node.inputs if not value.is_constant and not _is_gate(value)]
        carried = [(value, axis - y.rank + value.rank) for value in signals if len(signals) == 1]
    elif node.kind == "Transpose":
        carried = [(x, node.arg("perm", range(y.rank)[::-1])[axis])]
    elif node.kind in RESHAPES:
        key = (np.prod(y.shape[:axis]), y.shape[axis])
        carried = [(x, own) for own, size in enumerate(x.shape) if (np.prod(x.shape[:own]), size) == key][:1]
    elif node.kind in ("ReduceMean", "Resize") and x.shape[: axis + 1] == y.shape[: axis + 1] and _is_plain(node, axis):
        carried = [(x, axis)]
    return carried


def _is_plain(node: Node, axis: int) -> bool:
    """Whether a ReduceMean or a Resize treats each channel by itself, and adds no values of its own."""
    if node.op == "Resize":
        return node.arg("coordinate_transformation_mode") != "tf_crop_and_resize"
    is_known = all(value.is_constant for value in node.reads[1:])
    return is_known and min((each % node.inputs[0].rank for each in node.arg("axes", [0])), default=0) > axis


def _factor(node: Node) -> Constant | None:
    """That of a Mul which already has more than one number."""
    return next((x for x in node.inputs if node.kind == "Mul" and isinstance(x, Constant) and x.size > 1), None)


def _is_gate(value: Value) -> bool:
    return value.producer is not None and value.producer.kind in GATES


def _require(condition: bool) -> None:
    if not condition:
        raise Unscalable
