"""Residual sums, in forms that read less, or that join a Conv's layer."""

from __future__ import annotations

from rkpatch import Builder, Node, Value, rule
from rkpatch_timing.fusion import fused_addend


@rule("Add(x, Mul(x, gate))", for_speed=True)
def gate_plus_one(op: Builder, node: Node, x: Value, gate: Value) -> Value | None:
    """x + x g = x (g + 1), for a gate with fewer elements than x."""
    return x * (gate + 1) if gate.size < x.size and x.dtype.kind == "f" else None


@rule("Add(inner := Add(a, b), c)", for_speed=True)
def sum_through_convs(op: Builder, node: Node, inner: Value, a: Value, b: Value, c: Value) -> Value | None:
    """(a + b) + c = (c + a) + b. A Conv adds one tensor as it writes, so each Add should have a Conv of its own."""
    is_plain = a.shape == b.shape == c.shape and c.dtype.kind == "f" and not any(x.is_constant for x in (a, b, c))
    return (c + a) + b if is_plain and fused_addend(inner.node) and not fused_addend(node) else None
