"""The cosine and the error of an output, whatever its task, and whether it has collapsed."""

from __future__ import annotations

import numpy as np

from rkpatch_build import OutputAccuracy
from rkpatch_quantize.outputs.channel_ranges import Peaks

LOST = 0.7  # relative error from which little of a signal is left
UNLIKELY = 0.05  # scores below any threshold are mostly rounding in int8; they are lost only if the cosine is near 0
FAINT = 1e-3  # an output that never gets larger has nothing to lose: a detector that saw nothing, say


class AccuracyMeter:
    """Sums for each slice of one output along each axis, so that samples can be added one at a time."""

    def __init__(self, name: str, rows_are_ranked: bool = False) -> None:
        self._name, self._ranked, self._peaks = name, rows_are_ranked, Peaks()
        self._sums: list[np.ndarray] = []  # by axis: [got . wanted, got . got, wanted . wanted] of each slice
        self._extremes: list[tuple[float, float, float, float]] = []
        self._agreements: list[bool] = []
        self._has_nan = False

    def add(self, got: np.ndarray, wanted: np.ndarray) -> None:
        is_float = wanted.dtype.kind == "f"
        wanted = np.atleast_1d(wanted).astype(np.float64)
        got, known = got.reshape(wanted.shape).astype(np.float64), np.abs(wanted) < np.inf
        self._has_nan |= not np.isfinite(got[known]).all()
        got, wanted = np.where(known & np.isfinite(got), got, 0), np.where(known, wanted, 0)
        if self._ranked and wanted.ndim > 1:  # rounding reorders near-ties among a detector's rows
            got, wanted = np.sort(got, -2), np.sort(wanted, -2)
        products = np.stack([got * wanted, got * got, wanted * wanted])
        sums = [products.sum(tuple(set(range(1, products.ndim)) - {axis + 1})) for axis in range(wanted.ndim)]
        self._sums = [old + new for old, new in zip(self._sums, sums)] or sums
        self._extremes.append((got.min(), got.max(), wanted.min(), wanted.max()))
        self._peaks.add(wanted)
        if is_float and wanted.ndim == 2 and wanted.shape[1] > 1:
            self._agreements += (got.argmax(1) == wanted.argmax(1)).tolist()

    def result(self) -> OutputAccuracy:
        result = OutputAccuracy(self._name, *_closeness(self._sums[0].sum(1)))
        result.top1 = float(np.mean(self._agreements)) if self._agreements else None
        extremes = np.array(self._extremes)
        got_span, wanted_span = np.ptp(extremes[:, :2]), np.ptp(extremes[:, 2:])
        peak = np.abs(extremes[:, 2:]).max()
        if self._has_nan:
            result.collapsed = "it holds NaN or infinity"
        elif got_span == 0 and wanted_span > max(FAINT, 0.05 * peak):
            result.collapsed = f"it is always {extremes[0, 0]:g}"
        elif _is_lost(result.cosine, result.error, peak):
            result.collapsed = f"it is off by {result.error:.0%}"
        if gap := self._peaks.find_gap():
            channels = np.flatnonzero(gap.is_small)
            result.weakest = f"its small channels ({len(channels)}, from {channels[0]} on axis {gap.axis})"
            result.weakest_cosine, error = _closeness(self._sums[gap.axis][:, gap.is_small].sum(1))
            if _is_lost(result.weakest_cosine, error, gap.small_peak) and not result.collapsed:
                result.collapsed = f"{result.weakest} are off by {error:.0%}"
        return result


def _is_lost(cosine: float, error: float, peak: float) -> bool:
    return error > LOST and peak > FAINT and (peak > UNLIKELY or cosine < 0.1)


def _closeness(sums: np.ndarray) -> tuple[float, float]:
    product, got, wanted = map(float, sums)
    cosine = product / (got * wanted) ** 0.5 if got and wanted else float(got == wanted)
    return min(cosine, 1.0), (max(got - 2 * product + wanted, 0) / max(wanted, 1e-30)) ** 0.5
