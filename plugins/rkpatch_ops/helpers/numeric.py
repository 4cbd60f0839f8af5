"""The bounds of float16, types, and polynomials."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from rkpatch import Builder, Value, require

FLOAT16_MAX = 65504.0  # in float16
FLOAT16_TINY = 2.0**-24
FLOAT16_MAX_INTEGER = 2048  # up to here float16 has every integer


def is_float(x: Value) -> bool:
    return x.dtype.kind not in "biu"


def require_float(x: Value) -> None:
    require(is_float(x), f"its input is {x.dtype}, and the formula needs floats")


def require_signed(x: Value) -> None:
    require(x.dtype.kind not in "bu", "unsigned values cannot be negated")


def cast(op: Builder, x: Value, dtype: DTypeLike) -> Value:
    return x if x.dtype == dtype else op.Cast(x, to=np.dtype(dtype))


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def uniform(x: Value) -> float | None:
    """The one number that a constant holds in every place, if it is such."""
    if x.is_constant and x.size and (x.values == x.values.flat[0]).all():
        return x.values.flat[0].item()
    return None


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """c0 + c1 x + c2 x^2 + ..., by Horner's scheme."""
    first, *middle, last = coefficients
    result = x * last
    for coefficient in reversed(middle):
        result = (result + coefficient) * x
    return result + first


def as_numbers(op: Builder, condition: Value, like: Value) -> Value:
    """1 where a condition holds, and 0 elsewhere."""
    return op.Cast(condition, to=like.dtype)
