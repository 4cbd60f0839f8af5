"""Comparisons and logic."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Node, Value, bounds, require, rule
from rkpatch_ops.helpers.infinities import finite_half
from rkpatch_ops.helpers.numeric import FLOAT16_MAX_INTEGER, cast, is_float, uniform

COMPARISONS = ("Greater", "Less", "GreaterOrEqual", "LessOrEqual", "Equal")
GAIN = 2.0**14  # float16 holds both it and its reciprocal in full


@rule("IsNaN")
def is_nan(op: Builder, node: Node) -> Value:
    """not (x == x)"""
    (x,) = node.inputs
    return op.Not(op.Equal(x, x))


@rule("IsNaN(Div(a, b))", needs_float=True)
def is_nan_quotient(op: Builder, node: Node, a: Value, b: Value) -> Value:
    """Of finite numbers, only 0 / 0 is NaN."""
    require(bounds(a).is_finite and bounds(b).is_finite, "an operand may be infinite or NaN")
    return cast(op, cast(op, op.Equal(op.Abs(a) + op.Abs(b), 0), a.dtype), bool)


@rule("IsInf")
def is_inf(op: Builder, node: Node) -> Value:
    """|x| == infinity, or x or -x if only one sign counts"""
    (x,), positive, negative = node.inputs, node.arg("detect_positive"), node.arg("detect_negative")
    if not positive and not negative:
        return op.Greater(x, np.inf)
    return op.Equal(op.Abs(x) if positive and negative else x if positive else -x, np.inf)


@rule("Cast(Not(a))", "Cast((And | Or | Xor)(a, b))")
def logic_on_numbers(op: Builder, node: Node, a: Value, b: Value | None = None) -> Value | None:
    """Booleans that are cast to floats are combined as floats: 1 - a, a * b, a + b - a * b, (a - b)^2"""
    logic, dtype = node.inputs[0].node, node.output.dtype
    if not is_float(node.output):
        return None
    a = cast(op, a, dtype)
    return op.Sub(1, a) if b is None else _combine(logic.op, a, cast(op, b, dtype))


@rule("And", "Or", "Xor")
def logic_as_arithmetic(op: Builder, node: Node) -> Value:
    """a * b, a + b - a * b or (a - b)^2, on booleans as floats"""
    a, b = (cast(op, boolean, np.float32) for boolean in node.inputs)
    return cast(op, _combine(node.op, a, b), bool)


def _combine(kind: str, a: Value, b: Value) -> Value:
    if kind == "Xor":
        difference = a - b
        return difference * difference
    return a * b if kind == "And" else a + b - a * b


@rule("Not")
def not_as_arithmetic(op: Builder, node: Node) -> Value:
    """1 - x, on booleans as floats"""
    return cast(op, op.Sub(1, cast(op, node.inputs[0], np.float32)), bool)


@rule("GreaterOrEqual", "LessOrEqual")
def or_equal(op: Builder, node: Node) -> Value:
    """a > b or a == b; for integers, which are never NaN, not a < b"""
    a, b = node.inputs if node.op == "GreaterOrEqual" else node.inputs[::-1]
    return op.Or(op.Greater(a, b), op.Equal(a, b)) if is_float(a) else op.Not(op.Less(a, b))


@rule("Cast(Equal(x, k))", needs_float=True)
def equal_as_peak(op: Builder, node: Node, x: Value, k: Value) -> Value | None:
    """(x == k) = 1 - ceil(min(|x - k|, 1)); for whole numbers relu(1 - |x - k|), the one-hot code of JAX."""
    if not is_float(node.output) or x.dtype == bool:
        return None
    distance = op.Abs(_difference(op, *sorted((x, k), key=lambda value: value.is_constant)))
    peak = op.Relu(1 - distance) if _are_small_integers(x, k) else op.Floor(op.Clip(-distance, -1, 0)) + 1
    return cast(op, peak, node.output.dtype)


@rule("Cast(Greater(a, b))", "Cast(Less(b, a))", needs_float=True)
def greater_as_step(op: Builder, node: Node, a: Value, b: Value) -> Value | None:
    """(a > b) = -floor(clip(b - a, -1, 0)); for whole numbers clip(a - b, 0, 1)"""
    if not is_float(node.output):
        return None
    if _are_small_integers(a, b):
        return cast(op, op.Clip(_difference(op, a, b), 0, 1), node.output.dtype)
    return cast(op, -op.Floor(op.Clip(_difference(op, b, a), -1, 0)), node.output.dtype)


@rule("Cast(GreaterOrEqual(a, b))", "Cast(LessOrEqual(b, a))", needs_float=True)
def or_equal_as_step(op: Builder, node: Node, a: Value, b: Value) -> Value | None:
    """(a >= b) = 1 - (b > a)"""
    step = greater_as_step(op, node, b, a)
    return step and 1 - step


@rule(*COMPARISONS, f"Cast(c := ({' | '.join(COMPARISONS)})(_, _))", needs_float=True)
def comparison_as_cast(op: Builder, node: Node, c: Value | None = None) -> Value | None:
    """A Cast makes True of all but 0, so (a > b) = bool(relu(a - b)).

    The difference is clipped to a small number and scaled up, so that an NPU sees only 0 and 1.
    """
    test = c.node if c else node
    a, b = test.inputs[::-1] if test.op in ("Less", "GreaterOrEqual") else test.inputs
    if not is_float(a):
        return None
    excess = op.Abs(_difference(op, a, b)) if test.op == "Equal" else _difference(op, a, b)
    is_above = cast(op, op.Clip(excess, 0, 1 / GAIN) * GAIN, bool)
    return cast(op, is_above if test.op in ("Greater", "Less") else op.Not(is_above), node.output.dtype)


def _are_small_integers(a: Value, b: Value) -> bool:
    """Whether both are whole, and float16 is exact around one of them. Rounding the other then keeps their order."""
    known = bounds(a), bounds(b)
    return all(x.is_whole for x in known) and min(x.magnitude for x in known) < FLOAT16_MAX_INTEGER


def _difference(op: Builder, a: Value, b: Value) -> Value:
    """A float with the sign of a - b, which is 0 for equal infinities too."""
    if not is_float(a):
        require(_are_small_integers(a, b), f"float16 is exact for integers only up to {FLOAT16_MAX_INTEGER}")
        return cast(op, a, np.float32) - cast(op, b, np.float32)
    require(not (bounds(a).may_be_nan or bounds(b).may_be_nan), "an operand may be NaN, which fails every comparison")
    if bounds(a).may_be_infinite and bounds(b).may_be_infinite:
        return finite_half(op, a) - finite_half(op, b)
    if uniform(a) == 0 and np.broadcast_shapes(a.shape, b.shape) == b.shape:
        return -b  # a compiler may fail to quantize 0 - b
    return a - b
