"""How far the results move when some tensors are off by a known amount."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rkpatch.ir.nodes import Value
from rkpatch.runtime import execution
from rkpatch.runtime.compare import deviation
from rkpatch.runtime.execution import Arrays

MARGIN = 4
SLACK = 1e-4  # of a tensor's largest value, for float32's own rounding

Shakes = Mapping[Value, Callable[[np.ndarray], float]]  # how far each tensor may be off, given what it holds


def reach(wanted: Sequence[Value], fed: Arrays, shakes: Shakes, pinned: Collection[Value] = ()) -> Arrays:
    """The furthest that each element of `wanted` moves. The readers of a `pinned` value see no earlier shake."""
    rng, still = np.random.default_rng(0), execution.compute([*wanted, *pinned], fed)

    def shake(value: Value, direction: float | None, array: np.ndarray) -> np.ndarray:
        array = still[value] if value in pinned else array
        if value not in shakes:
            return array
        offset = shakes[value](array) * (direction or rng.uniform(-1, 1, array.shape))
        return np.asarray(array + offset, array.dtype)

    furthest = {value: np.zeros(still[value].shape) for value in wanted if _is_numeric(still[value])}
    for direction in (None, None, 1.0, -1.0):  # equal elements round alike, and then their errors add up
        edits = {value: functools.partial(shake, value, direction) for value in (*shakes, *pinned)}
        for value, array in execution.compute_with(list(furthest), fed, edits).items():
            if array.shape == still[value].shape:
                furthest[value] = np.fmax(furthest[value], _distance(array, still[value]))
    return furthest


def is_within(got: Any, wanted: Any, furthest: np.ndarray | None) -> bool:
    """Whether no element is off by more than `MARGIN` times the `furthest` of its channel."""
    if furthest is None or not _is_numeric(got) or (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return not deviation(got, wanted)
    if wanted.dtype.kind == "f":
        least = SLACK * np.abs(wanted).max(initial=0, where=np.isfinite(wanted))
    else:
        least = 0.5 if wanted.dtype.name in ("int8", "uint8") else 0  # a quantized value may round the other way
    unit = np.asarray(np.maximum(np.nan_to_num(furthest), least))
    error = np.where(wanted == wanted, _distance(got, wanted), 0)
    return (deviation(np.asarray(unit + error), unit, tolerance=1) or 0) <= MARGIN


def _is_numeric(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind in "biuf"


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.where(a == b, 0, np.abs(a.astype(float) - b))
