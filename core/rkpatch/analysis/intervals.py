"""Bounds, and the arithmetic on them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# The one assumption: inputs stay within this size, and so do sums and products of values that do.
ORDINARY = 2.0**60
_ANY_SIZE = 1e100  # stands for ORDINARY in a calculation, so that no factor makes a proved bound of it
SLACK = 1e-5  # by which a runtime's function, or a long sum, may miss the exact result


@dataclass(frozen=True)
class Bounds:
    """What is proved of every element of a tensor. `low` or `high` is infinite only if an element may be."""

    low: float = -math.inf
    high: float = math.inf
    may_be_nan: bool = False
    is_whole: bool = False  # whether each finite element is a whole number

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def may_be_infinite(self) -> bool:
        return self.magnitude == math.inf

    @property
    def is_finite(self) -> bool:
        """Whether no element is NaN or infinite."""
        return not (self.may_be_nan or self.may_be_infinite)

    @property
    def is_bounded(self) -> bool:
        """Whether both bounds come from the model, and not from the assumed size of its inputs."""
        return self.magnitude < ORDINARY

    @property
    def may_be_zero(self) -> bool:
        return self.low <= 0 <= self.high

    def __or__(self, other: Bounds) -> Bounds:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Bounds(low, high, self.may_be_nan or other.may_be_nan, self.is_whole and other.is_whole)

    def __neg__(self) -> Bounds:
        return replace(self, low=-self.high, high=-self.low)

    def __abs__(self) -> Bounds:
        return replace(self, low=max(self.low, -self.high, 0), high=self.magnitude)

    def clipped(self, low: float, high: float) -> Bounds:
        return replace(self, low=min(max(self.low, low), high), high=max(min(self.high, high), low))

    def loosened(self) -> Bounds:
        """Wider by `SLACK`, but with the same signs."""
        if self.is_whole:
            return self
        low = self.low if abs(self.low) == ORDINARY else self.low * (1 - math.copysign(SLACK, self.low))
        high = self.high if abs(self.high) == ORDINARY else self.high * (1 + math.copysign(SLACK, self.high))
        return replace(self, low=low, high=high)


UNKNOWN = Bounds(may_be_nan=True)
FINITE = Bounds(-ORDINARY, ORDINARY)


def exactly(number: float) -> Bounds:
    return Bounds(number, number, is_whole=float(number).is_integer())


def of_array(array: np.ndarray) -> Bounds:
    if not array.size:
        return exactly(0)
    numbers = array.astype(np.float32) if array.dtype.kind == "V" else array
    low, high = float(numbers.min()), float(numbers.max())
    if has_nan := math.isnan(low):
        low, high = float(np.fmin.reduce(numbers, None, initial=0)), float(np.fmax.reduce(numbers, None, initial=0))
    is_whole = numbers.dtype.kind != "f" or (np.floor(low) == low and np.array_equal(numbers, np.floor(numbers), True))
    return Bounds(low, high, has_nan, bool(is_whole))


def of_type(dtype: np.dtype | None) -> Bounds:
    """All that a type can hold."""
    if dtype is None or dtype.kind not in "biu":
        return UNKNOWN
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Bounds(max(float(low), -ORDINARY), min(float(high), ORDINARY), is_whole=True)


def stored_as(x: Bounds, dtype: np.dtype | None) -> Bounds:
    """The bounds once the result is in its type, in which a float overflows and an integer wraps around."""
    if dtype is None or (dtype.kind not in "biuf" and dtype.name != "bfloat16"):
        return UNKNOWN
    if dtype.kind not in "biu":
        with np.errstate(over="ignore"):
            low, high = np.array([x.low, x.high]).astype(dtype).astype(float).tolist()
        return replace(x, low=low, high=high)
    limits = of_type(dtype)
    fits = not x.may_be_nan and limits.low <= x.low and x.high <= limits.high
    return Bounds(float(math.trunc(x.low)), float(math.trunc(x.high)), is_whole=True) if fits else limits


def keeps_ordinary(function: Callable[..., Bounds]) -> Callable[..., Bounds]:
    """Apply the assumption to a function that grows no faster than a polynomial."""

    def any_size(bound: float) -> float:
        return math.copysign(_ANY_SIZE, bound) if abs(bound) == ORDINARY else bound

    @functools.wraps(function)
    def assumed(*operands: Bounds) -> Bounds:
        if any(x.magnitude > ORDINARY for x in operands):
            return function(*operands)
        result = function(*(replace(x, low=any_size(x.low), high=any_size(x.high)) for x in operands))
        return result.clipped(-ORDINARY, ORDINARY) if result.low <= ORDINARY and result.high >= -ORDINARY else result

    return assumed


def increasing(function: Callable[[Any], Any], x: Bounds, low: float = -math.inf, high: float = math.inf) -> Bounds:
    """Apply a function that never falls, and gives NaN outside `low` to `high`."""
    inside = x.clipped(low, high)
    with np.errstate(all="ignore"):
        first, last = function(np.array([inside.low, inside.high], float)).tolist()
    return Bounds(first, last, x.may_be_nan or x.low < low or x.high > high)


@keeps_ordinary
def add(a: Bounds, b: Bounds) -> Bounds:
    cancels = (a.low == -math.inf and b.high == math.inf) or (a.high == math.inf and b.low == -math.inf)
    if cancels:
        return UNKNOWN
    return Bounds(a.low + b.low, a.high + b.high, a.may_be_nan or b.may_be_nan, a.is_whole and b.is_whole)


@keeps_ordinary
def multiply(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0.0 for x in (a.low, a.high) for y in (b.low, b.high)]
    zero_meets_infinity = (a.may_be_zero and b.may_be_infinite) or (b.may_be_zero and a.may_be_infinite)
    may_be_nan = a.may_be_nan or b.may_be_nan or zero_meets_infinity
    return Bounds(min(corners), max(corners), may_be_nan, a.is_whole and b.is_whole)


def divide(a: Bounds, b: Bounds) -> Bounds:
    if b.may_be_zero:  # zero has either sign, and so has the quotient
        return Bounds(may_be_nan=a.may_be_nan or b.may_be_nan or a.may_be_zero or a.may_be_infinite)
    return multiply(a, Bounds(1 / b.high, 1 / b.low, b.may_be_nan)).loosened()


def square(x: Bounds) -> Bounds:
    return replace(multiply(abs(x), abs(x)), may_be_nan=x.may_be_nan)


def square_root(x: Bounds) -> Bounds:
    return keeps_ordinary(lambda x: increasing(np.sqrt, x, low=0))(x)


def power(base: Bounds, exponent: Bounds) -> Bounds:
    """The extremes of |base| ^ exponent are at the corners."""
    if base.low == -math.inf and not exponent.is_whole:
        return UNKNOWN
    size = abs(base) if exponent.is_whole else base.clipped(0, math.inf)
    with np.errstate(all="ignore"):
        corners = np.power(np.array([[size.low], [size.high]], float), [exponent.low, exponent.high])
    may_be_nan = base.may_be_nan or exponent.may_be_nan or (base.low < 0 and not exponent.is_whole)
    result = Bounds(float(corners.min()), float(corners.max()), may_be_nan).loosened()
    if base.magnitude <= ORDINARY and exponent.low >= 0 and exponent.high <= 4:
        result = replace(result, high=ORDINARY if size.high == ORDINARY else result.high).clipped(0, ORDINARY)
    is_even = exponent.low == exponent.high and exponent.low % 2 == 0
    return result if is_even or base.low > 0 or (base.low == 0 and exponent.low >= 0) else result | -result


def maximum(a: Bounds, b: Bounds) -> Bounds:
    """Runtimes differ on NaN: the result is NaN, or the other operand."""
    either = a | b
    return replace(either, low=max((x.low for x in (a, b) if not x.may_be_nan), default=either.low))


def minimum(a: Bounds, b: Bounds) -> Bounds:
    return -maximum(-a, -b)


def total(terms: Bounds, most: float) -> Bounds:
    """A sum of up to `most` terms."""
    if terms.low == -math.inf and terms.high == math.inf:
        return UNKNOWN
    return (multiply(terms, exactly(max(most, 1))) | exactly(0)).loosened()
