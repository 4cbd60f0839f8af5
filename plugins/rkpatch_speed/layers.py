"""Convolutions, scales and activations, as things to take apart and to build again."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from rkpatch import Builder, Node, Value, require, upstream
from rkpatch_ops.helpers.numeric import FLOAT16_MAX
from rkpatch_ops.helpers.sliding_window import Span, attributes, spans
from rkpatch_timing.fusion import Activation, activation_ending_in, scaled_operand

SMALLEST_PEAK = 2**-12  # of weights; float16 has too few digits below it


def again(op: Builder, node: Node, *inputs: Any, **changes: Any) -> Value:
    """`op.like`, but reports and --keep-float still know the new node by the name of `node`."""
    y = op.like(node, *inputs, **changes)
    if y.producer:
        y.producer.origin = node.origin
    return y


class Convolution(NamedTuple):
    """A Conv with constant weights."""

    node: Node
    x: Value
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, node: Node | None) -> Convolution | None:
        if not is_convolution(node):
            return None
        assert node is not None
        x, weights, *bias = node.reads
        return cls(node, x, weights.values, bias[0].values if bias else np.zeros(weights.shape[0], np.float32))

    @property
    def window(self) -> list[Span]:
        return spans(self.node)

    @property
    def groups(self) -> int:
        return self.node.arg("group")

    @property
    def is_pointwise(self) -> bool:
        return self.groups == 1 and all(span.is_identity for span in self.window)

    def then(self, affine: Affine) -> Convolution:
        gains = affine.gain.reshape(-1, *[1] * (self.weights.ndim - 1))
        return self._replace(weights=self.weights * gains, bias=self.bias * affine.gain + affine.shift)

    def build(self, op: Builder, window: list[Span] | None = None, **changes: Any) -> Value:
        peak = np.abs(self.weights).max(initial=0)
        is_safe = (peak == 0 or peak > SMALLEST_PEAK) and max(peak, np.abs(self.bias).max(initial=0)) < FLOAT16_MAX
        require(is_safe, "float16 could not hold the new weights")
        changes |= {key: to for key, to in attributes(window or self.window).items() if to or key in self.node.attrs}
        return again(op, self.node, self.x, self.weights, self.bias, **changes)


def is_convolution(node: Node | None) -> bool:
    if node is None or node.kind != "Conv" or node.inputs[0].is_constant:
        return False
    return (
        node.output.known_dtype == np.float32 and node.output.rank <= 4 and all(x.is_constant for x in node.reads[1:])
    )


class Affine(NamedTuple):
    """gain * x + shift, with a number of each for each channel."""

    x: Value
    gain: np.ndarray
    shift: np.ndarray
    steps: int = 0  # the nodes that it stands for

    @classmethod
    def ending_in(cls, y: Value) -> Affine:
        """The longest chain of scales and shifts that makes y. It may be empty."""
        require(y.rank > 2 and y.dtype == np.float32, "it is no image or signal of float32")
        found = cls(y, np.ones(y.shape[1]), np.zeros(y.shape[1]))
        while (node := found.x.producer) and not activation_ending_in(node) and (step := cls._of(node)):
            found = cls(step.x, found.gain * step.gain, found.gain * step.shift + found.shift, found.steps + 1)
        return found

    @classmethod
    def _of(cls, node: Node) -> Affine | None:
        x = node.inputs[0] if node.kind == "Neg" else scaled_operand(node)
        if x is None or x.shape != node.output.shape or len(node.writes) > 1:
            return None
        ones, constants = np.ones(x.shape[1]), [value.values for value in node.reads if value is not x]
        if node.op == "BatchNormalization":
            scale, bias, mean, variance = constants
            gain = scale / np.sqrt(variance + node.arg("epsilon"))
            return None if node.arg("training_mode") else cls(x, gain, bias - mean * gain)
        k = constants[0] if constants else -ones[:1]
        if node.opset < 7 or not np.isfinite(k).all() or (k.size > 1 and k.shape[::-1][x.rank - 2 :][:1] != (k.size,)):
            return None
        k, sign = k.ravel() * ones, -1 if node.op == "Sub" else 1
        if node.op in ("Add", "Sub"):
            return cls(x, ones, sign * k) if node.inputs[0] is x else cls(x, sign * ones, k)
        return cls(x, 1 / k if node.op == "Div" else k, 0 * ones) if k.all() else None


def activated(op: Builder, activation: Activation | None, x: Value) -> Value:
    """The same function of another tensor."""
    if activation is None:
        return x
    require(all(k.size == 1 for node in activation.nodes for k in node.reads if k.is_constant), "its slopes differ")
    twins = {activation.x: x}
    for node in upstream([last := activation.nodes[0].output], twins):
        twins[node.output] = again(op, node, *(twins.get(value, value) for value in node.inputs))
    return twins[last]


def formula_of(activation: Activation | None) -> Hashable:
    """It is equal for activations that are the same function."""
    return tuple(
        (node.kind, repr(node.attrs), *(k.values.tobytes() if k.is_constant else bool(k) for k in node.inputs))
        for node in (activation.nodes if activation else ())
    )
