"""Activation functions."""

from __future__ import annotations

import math

from rkpatch import Builder, Node, Value, rule


@rule("Softsign")
def softsign(op: Builder, node: Node) -> Value:
    """x / (1 + |x|)"""
    (x,) = node.inputs
    return x / (op.Abs(x) + 1)


@rule("Mish")
def mish(op: Builder, node: Node) -> Value:
    """x * tanh(softplus(x))"""
    (x,) = node.inputs
    return x * op.Tanh(op.Softplus(x))


@rule("Gelu")
def gelu(op: Builder, node: Node) -> Value:
    """x * (1 + erf(x / sqrt(2))) / 2, or its tanh form if the node asks for that.

    The products stand in the order of PyTorch's exporter, which Rockchip's compiler fuses into one layer.
    """
    (x,) = node.inputs
    if node.arg("approximate") == "tanh":
        return x * (op.Tanh(x * (x * x * 0.044715 + 1) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return x * (op.Erf(x / math.sqrt(2)) + 1) * 0.5
