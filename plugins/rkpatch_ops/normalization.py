"""Normalisations."""

from __future__ import annotations

from rkpatch import Builder, Node, Value, rule


@rule("RMSNormalization")
def rms_normalization(op: Builder, node: Node) -> Value:
    """x / sqrt(mean(x^2) + epsilon) * scale"""
    x, scale = node.inputs
    axes = list(range(node.arg("axis") % x.rank - x.rank, 0))
    return x / op.Sqrt(op.ReduceMean(op.Pow(x, 2.0), axes) + node.arg("epsilon")) * scale
