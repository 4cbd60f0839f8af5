"""Elementwise arithmetic."""

from __future__ import annotations

import functools

from rkpatch import Builder, Node, Value, require, rule


@rule("Min")
def min_as_max(op: Builder, node: Node) -> Value:
    """-max(-a, -b)"""
    require(node.output.dtype.kind != "u", "unsigned values have no negatives")
    return -functools.reduce(op.Max, (-x for x in node.inputs))
