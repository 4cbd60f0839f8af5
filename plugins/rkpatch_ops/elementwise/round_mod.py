"""Rounding and remainders, from Floor."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Node, Value, bounds, rule
from rkpatch_ops.helpers.infinities import saturated
from rkpatch_ops.helpers.numeric import FLOAT16_MAX_INTEGER, cast, is_float


@rule("Ceil")
def ceil(op: Builder, node: Node) -> Value:
    """-floor(-x)"""
    return -op.Floor(-node.inputs[0])


@rule("Round")
def round_half_to_even(op: Builder, node: Node) -> Value:
    """floor(x), plus 1 if the rest is above a half, or is a half and the floor is odd"""
    (x,) = node.inputs
    finite = saturated(op, x)
    whole = op.Floor(finite)
    rest = finite - whole
    is_above, is_at_least = -op.Floor(0.5 - rest), op.Floor(rest - 0.5) + 1
    is_odd = whole - op.Floor(whole * 0.5) * 2
    return (whole if finite is x else op.Floor(x)) + (is_above + (is_at_least - is_above) * is_odd)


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
    if not is_float(a):
        return a - a / b * b
    divisor = b if bounds(b).low >= 0 else op.Abs(b)
    if bounds(a).low >= 0:
        return _remainder(op, a, divisor)
    return _remainder(op, op.Abs(a), divisor) * (_minus_one_if_negative(op, a) * 2 + 1)


def _remainder(op: Builder, a: Value, b: Value) -> Value:
    """Of positive numbers. The nearest quotient may be 1 too large, however it is rounded, and the rest shows that."""
    quotient, rest = op.Floor(a / b + 0.5), a
    for part in _short_parts(b):
        rest -= quotient * part
    return rest - _minus_one_if_negative(op, rest) * b


def _short_parts(b: Value) -> list[Value | np.ndarray]:
    """A constant as a sum of numbers with few digits, whose multiples are exact (Cody and Waite)."""
    if not b.is_constant:
        return [b]
    fraction, exponent = np.frexp(b.values)
    leading = np.ldexp(np.floor(fraction * FLOAT16_MAX_INTEGER) / FLOAT16_MAX_INTEGER, exponent)
    return [b] if (leading == b.values).all() else [np.asarray(leading), np.asarray(b.values - leading)]


def _minus_one_if_negative(op: Builder, x: Value) -> Value:
    return op.Floor(op.Clip(x, -1, 0))
