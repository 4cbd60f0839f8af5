"""The numbers that a precision can hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rkpatch_build import Backend

Range = tuple[float, float]
Rounder = Callable[[np.ndarray], np.ndarray]

FLOAT16_MAX = 65504.0
TINY = np.float32(1e-30)


@dataclass(frozen=True)
class Grid:
    """Multiples of `step`, from `first` to `last` of them. Each field broadcasts against what is rounded."""

    step: np.ndarray
    first: np.ndarray
    last: np.ndarray

    @classmethod
    def affine(cls, low: ArrayLike, high: ArrayLike, bits: int) -> Grid:
        low, high, steps = np.minimum(low, 0.0, dtype=float), np.maximum(high, 0.0, dtype=float), 2**bits - 1
        step = np.maximum((high - low) / steps, TINY)
        first = np.rint(low / step)
        return cls(*(np.asarray(field, np.float32) for field in (step, first, first + steps)))

    @classmethod
    def fixed_point(cls, low: ArrayLike, high: ArrayLike, bits: int) -> Grid:
        peak, half = np.maximum(np.maximum(np.abs(low), np.abs(high)), TINY, dtype=float), 2 ** (bits - 1)
        step = 2 ** np.ceil(np.log2(peak)) / half
        return cls(*(np.full(np.shape(step), field, np.float32) for field in (step, -half, half - 1)))

    def steps(self, array: np.ndarray) -> np.ndarray:
        steps = np.asarray(array / self.step)
        return np.clip(np.rint(steps, out=steps), self.first, self.last, out=steps)

    def round(self, array: np.ndarray) -> np.ndarray:
        steps = self.steps(array)
        steps *= self.step
        return steps


@dataclass(frozen=True)
class Arithmetic:
    """How a compiler stores tensors and weights in one precision."""

    bits: int | None  # None for float16
    weight_bits: int | None
    is_fixed_point: bool = False
    scales_per_channel: bool = False  # of weights
    fuses_activations: bool = False  # whether no activation rounds its input, or only Relu and Clip

    @classmethod
    def of(cls, precision: str, backend: Backend) -> Arithmetic:
        return cls(*FORMATS.get(precision, FORMATS["int8"]), backend.scales_per_channel, backend.fuses_activations)

    def rounder(self, low: float, high: float) -> Rounder:
        """For a tensor with this range."""
        return _to_float16 if self.bits is None else self._grid(low, high, self.bits).round

    def weight_grid(self, rows: np.ndarray) -> Grid:
        """`rows` has one for each output channel."""
        assert self.weight_bits
        axis = 1 if self.scales_per_channel else None
        return self._grid(rows.min(axis, keepdims=True), rows.max(axis, keepdims=True), self.weight_bits)

    def round_weights(self, rows: np.ndarray) -> np.ndarray:
        return _to_float16(rows) if self.weight_bits is None else self.weight_grid(rows).round(rows)

    def _grid(self, low: ArrayLike, high: ArrayLike, bits: int) -> Grid:
        return (Grid.fixed_point if self.is_fixed_point else Grid.affine)(low, high, bits)


FORMATS: dict[str, tuple[int | None, int | None, bool]] = {
    "fp16": (None, None, False),
    "int8": (8, 8, False),
    "uint8": (8, 8, False),
    "dfp8": (8, 8, True),
    "int16": (16, 16, True),
    "dfp16": (16, 16, True),
    "w8a16": (None, 8, False),
    "w4a16": (None, 4, False),
}


def _to_float16(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float16).astype(array.dtype)
