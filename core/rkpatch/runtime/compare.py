"""How far one result is from another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

TOLERANCE = 2e-3  # for a whole model's `deviation`; rounding differences add up along a network
ROUNDING = 2e-7  # float32's share of the largest value, which even a channel of zeros may be off by
HALF_RANGE = 6e4  # no NPU tells larger values apart, and float16's largest may stand for infinity
HIDDEN = -3e4  # a score below this is that of a masked key
NARROW = ("float16", "bfloat16")
CHANNEL = 64  # elements from which a slice has a scale of its own


def deviation(got: Any, wanted: Any, tolerance: float = TOLERANCE) -> float | None:
    """The largest error of an element, as a share of its own channel's largest value.

    Against the whole tensor's scale, large boxes would hide scores that are all zero. Rounding noise counts
    for less than `tolerance`. The result is None if `wanted` has no number to compare with.
    """
    if isinstance(wanted, list) and isinstance(got, list):
        return (
            worst([deviation(*pair, tolerance) for pair in zip(got, wanted)]) if len(got) == len(wanted) else math.inf
        )
    if not isinstance(wanted, np.ndarray) or not isinstance(got, np.ndarray):
        return 0.0 if type(got) is type(wanted) and got == wanted else math.inf
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return math.inf
    if wanted.dtype.kind in "biuOU" or not wanted.size:
        return 0.0 if np.array_equal(got, wanted) else _unequal_integers(got, wanted)
    if wanted.dtype.itemsize < 4:
        got, wanted = got.astype(np.float32), wanted.astype(np.float32)
    if not (finite := np.isfinite(wanted)).all():
        if np.isnan(wanted).all():
            return None
        infinite = np.isinf(wanted)
        if not (got[infinite] * np.sign(wanted[infinite]) > HALF_RANGE).all():
            return math.inf
        got, wanted = np.where(finite, got, 0), np.where(finite, wanted, 0)
    size = np.abs(wanted)
    scale = size.max(keepdims=True)
    floor = ROUNDING * (float(scale.item()) + 1) / tolerance
    for axis, length in enumerate(size.shape):
        if length > 1 and size.size >= CHANNEL * length:
            scale = np.minimum(scale, size.max(tuple(set(range(size.ndim)) - {axis}), keepdims=True))
    with np.errstate(all="ignore"):
        error = float((np.abs(got - wanted) / (scale + floor)).max())
    return math.inf if math.isnan(error) else error


def _unequal_integers(got: np.ndarray, wanted: np.ndarray) -> float:
    """Quantized values may round the other way; indices and flags must be the same."""
    if wanted.dtype.kind not in "iu" or wanted.dtype.itemsize > 1:
        return math.inf
    return float(np.abs(got.astype(np.int32) - wanted).max()) / 255


def worst(errors: Sequence[float | None]) -> float | None:
    return max((error for error in errors if error is not None), default=None)


def allowance(tolerance: float, results: Sequence[Any]) -> float:
    """A tolerance that is meant for float32, widened for results of a narrower type."""
    narrow = any(isinstance(array, np.ndarray) and array.dtype.name in NARROW for array in results)
    return max(tolerance, 2e-2) if narrow else tolerance


def is_float(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "f"
