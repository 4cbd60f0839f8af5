"""Rounding and remainders, from Floor."""

from __future__ import annotations

from rkpatch import Builder, Node, Value, rule
from rkpatch_ops.helpers.numeric import cast, is_float


@rule("Ceil")
def ceil(op: Builder, node: Node) -> Value:
    """-floor(-x)"""
    return -op.Floor(-node.inputs[0])


@rule("Round")
def round_half_to_even(op: Builder, node: Node) -> Value:
    """floor(x), plus 1 if the rest is above a half, or is a half and the floor is odd"""
    (x,) = node.inputs
    whole = op.Floor(x)
    rest = x - whole
    is_above, is_at_least = -op.Floor(0.5 - rest), op.Floor(rest - 0.5) + 1
    is_odd = whole - op.Floor(whole * 0.5) * 2
    return whole + (is_above + (is_at_least - is_above) * is_odd)


@rule("Mod")
def floored_modulo(op: Builder, node: Node) -> Value | None:
    """The remainder with the divisor's sign is the one with the dividend's, plus the divisor where they differ."""
    a, b = node.inputs
    if node.arg("fmod") or a.dtype.kind == "u":
        return None
    rest = op.Mod(a, b, fmod=1) if is_float(a) else a - a / b * b
    return rest + b * cast(op, op.Less(rest * op.Sign(b), 0), a.dtype)


@rule("Mod")
def truncated_modulo(op: Builder, node: Node) -> Value | None:
    """a - trunc(a / b) * b"""
    a, b = node.inputs
    if not node.arg("fmod") and a.dtype.kind != "u":
        return None
    quotient = a / b
    return a - (op.Floor(op.Relu(quotient)) - op.Floor(op.Relu(-quotient)) if is_float(a) else quotient) * b
