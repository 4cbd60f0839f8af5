"""Compare one rewrite with what it replaces."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rkpatch.analysis.values import bounds
from rkpatch.ir.nodes import Value
from rkpatch.runtime.compare import HALF_RANGE, HIDDEN, allowance, deviation, is_float, worst
from rkpatch.runtime.execution import Arrays, CannotRun
from rkpatch.runtime.samples import Trace
from rkpatch.verify.counterexample import Comparison, Refutation
from rkpatch.verify.dequantization import is_explained
from rkpatch.verify.signature import signature

EXACT = 1e-4  # what reordered float32 arithmetic may cost
WIDE = 8.0  # inputs are also stretched to this size, past where most activations are nearly straight
VARIED = 8  # different numbers that a rewrite must have been fed


@dataclass(frozen=True)
class Verdict:
    error: float | None  # None if there was nothing to compare with
    allowed: float = EXACT
    detail: str = ""
    counterexample: str | None = None  # it is right on ordinary values, but not on an edge case
    is_out_of_range: bool = False  # it failed where the result is beyond float16

    @property
    def failed(self) -> bool:
        return self.error is not None and self.error > self.allowed


class Verifier:
    """Runs a rewrite and its original on what the model feeds them, once for each distinct signature."""

    def __init__(self, traces: Sequence[Trace], verdicts: dict[Hashable, Verdict]) -> None:
        self._traces, self._verdicts = traces, verdicts

    def verify(
        self, comparison: Comparison, tolerance: float, refutation: Refutation | None, dequantizes: bool = False
    ) -> Verdict:
        """Compare on the samples. If nothing differs there, look for a counterexample."""
        key = tolerance, dequantizes, signature([*comparison.old, *comparison.new], comparison.leaves)
        if key not in self._verdicts:
            self._verdicts[key] = self._compare(comparison, max(tolerance, EXACT), dequantizes)
        verdict = self._verdicts[key]
        if refutation is None or not self._traces or verdict.error == math.inf:
            return verdict
        if (key, refutation.key) not in self._verdicts:
            with contextlib.suppress(CannotRun):
                ordinary = self._traces[0].values(refutation.traced)
                verdict = replace(verdict, counterexample=refutation.counterexample(ordinary))
            self._verdicts[key, refutation.key] = verdict
        return self._verdicts[key, refutation.key]

    def _compare(self, comparison: Comparison, tolerance: float, dequantizes: bool) -> Verdict:
        """One sample is enough unless it is silence, or the tensors are tiny: then go on until they have varied."""
        verdicts: list[Verdict] = []
        seen: set[float] = set()
        trial = _dequantizing_trial if dequantizes else _trial
        for trace in self._traces:
            try:
                feeds = trace.values(comparison.fed)
                verdicts.append(trial(comparison, feeds, tolerance))
            except CannotRun as failure:
                verdicts.append(Verdict(None, detail=str(failure)))
                break
            stretched = {value: _stretch(array, value) for value, array in feeds.items()}
            if not verdicts[-1].failed and any(stretched[value] is not feeds[value] for value in feeds):
                with contextlib.suppress(CannotRun):
                    verdicts.append(trial(comparison, stretched, tolerance))
            if verdicts[-1].error is None:  # only NaN; most functions take numbers between 0 and 1
                with contextlib.suppress(CannotRun):
                    verdicts.append(trial(comparison, {v: _positive(x, v) for v, x in feeds.items()}, tolerance))
            floats = list(filter(is_float, feeds.values()))
            seen.update(number for array in floats for number in _some_numbers(array))
            if verdicts[-1].failed or len(seen) >= VARIED or not floats:
                break
        if not verdicts:
            return Verdict(None, detail="there is no sample")
        return max(verdicts, key=lambda verdict: -1 if verdict.error is None else verdict.error)


def _some_numbers(array: np.ndarray) -> list[float]:
    numbers = array[np.isfinite(array) & (array != 0)]
    return numbers[:: len(numbers) // 256 + 1].tolist()


def _trial(comparison: Comparison, feeds: Arrays, tolerance: float) -> Verdict:
    wanted = comparison.run_old(feeds)
    allowed = allowance(tolerance, [*wanted, *feeds.values()])
    try:
        got = comparison.run_new(feeds)
    except CannotRun as failure:
        return Verdict(math.inf, allowed, f"its result does not run: {failure}")
    for mine, theirs in zip(got, wanted):
        if _describe(mine) != _describe(theirs):
            return Verdict(math.inf, allowed, f"it gives {_describe(mine)} for {_describe(theirs)}")
    error = worst([deviation(mine, theirs, min(allowed, 1e-3)) for mine, theirs in zip(got, wanted)])
    if error is None:
        return Verdict(None, allowed, "the original gives only NaN on the sample")
    if error > allowed and comparison.attends and (hidden := _with_infinite_masks(feeds)):
        return _trial(comparison, feeds | hidden, tolerance)
    detail = f"it computes other values (error {error:.2g}, allowed {allowed:.2g})"
    is_out_of_range = error > allowed and any(is_float(x) and (np.abs(x) > HALF_RANGE).any() for x in wanted)
    return Verdict(error, allowed, detail, is_out_of_range=is_out_of_range)


def _with_infinite_masks(feeds: Arrays) -> Arrays:
    """A row in which a finite mask hides every key need not keep its values."""
    masks = {v: x for v, x in feeds.items() if is_float(x) and (np.isfinite(x) & (x < HIDDEN)).any()}
    return {value: np.where(x < HIDDEN, x.dtype.type(-np.inf), x) for value, x in masks.items()}


def _dequantizing_trial(comparison: Comparison, feeds: Arrays, tolerance: float) -> Verdict:
    """The original's rounding, and not the rule's word, says how large the error may be."""
    verdict = _trial(comparison, feeds, tolerance)
    if verdict.error is None or verdict.error == math.inf:
        return verdict
    if is_explained(comparison.old, comparison.new, feeds):
        return Verdict(verdict.error, allowed=verdict.error)
    return Verdict(math.inf, detail=f"it computes other values than rounding explains (error {verdict.error:.2g})")


def _positive(array: Any, value: Value) -> Any:
    if not is_float(array):
        return array
    return _within_bounds(np.random.default_rng(0).uniform(0.05, 1, array.shape).astype(array.dtype), value)


def _describe(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}" if isinstance(array, np.ndarray) else type(array).__name__


def _stretch(array: Any, value: Value) -> Any:
    """Scale an input up, but not past its bounds or its measured range, on which a rewrite may rely."""
    if not is_float(array) or not array.size:
        return array
    peak, goal = float(np.abs(array).max()), min(WIDE, max(map(abs, value.range or (WIDE,))))
    return _within_bounds(array * array.dtype.type(goal / peak), value) if 1e-4 < peak < goal / 2 else array


def _within_bounds(array: np.ndarray, value: Value) -> np.ndarray:
    known = bounds(value)
    return np.asarray(np.clip(np.round(array) if known.is_whole else array, known.low, known.high), array.dtype)
