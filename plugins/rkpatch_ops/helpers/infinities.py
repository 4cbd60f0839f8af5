"""Arithmetic in the place of a move or a choice, on tensors that may hold infinity or NaN."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from rkpatch import Builder, Node, Value, absorbs_nan, bounds, require


def require_finite(node: Node, *operands: Value) -> None:
    """For a rule that drops elements by a product with 0, which makes NaN of those that are not finite.

    A tensor that may hold anything, as all do after a division by a norm, passes unless a guard follows. Without one,
    the model is undefined wherever that tensor is not finite.
    """
    for x in operands:
        known = bounds(x)
        is_undefined = known.may_be_nan and (known.high == math.inf or not known.may_be_infinite)
        is_safe = known.is_finite or (is_undefined and not any(map(absorbs_nan, node.writes)))
        require(is_safe, f"{x.name} may be infinite or NaN, and a product with 0 would spread that")


def saturated(op: Builder, x: Value) -> Value:
    """x, with the largest float in the place of infinity."""
    if not bounds(x).may_be_infinite:
        return x
    require(x.dtype.kind == "f", f"{x.name} may be infinite")
    return op.Clip(x, np.finfo(x.dtype).min, np.finfo(x.dtype).max)


def finite_half(op: Builder, x: Value) -> Value:
    """x / 2, saturated. Infinity stays apart from every number, and doubling restores it."""
    return saturated(op, x * 0.5)


def keeping_infinity(pool: Callable[[Value], Value], x: Value) -> Value:
    """A MaxPool may give the lowest float for minus infinity. The halves of all other floats are above that."""
    known = bounds(x)
    return pool(x * 0.5) * 2 if known.low == -math.inf and not known.may_be_nan else pool(x)
