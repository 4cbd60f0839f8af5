"""Compare one rewrite with what it replaces."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rkpatch.ir.nodes import Node, Value, upstream
from rkpatch.runtime import execution
from rkpatch.runtime.compare import allowance, deviation, worst
from rkpatch.runtime.execution import Arrays, CannotRun
from rkpatch.runtime.samples import Trace

EXACT = 1e-4  # what reordered float32 arithmetic may cost
WIDE = 8.0  # inputs are also stretched to this size, past where most activations are nearly straight
VARIED = 8  # different numbers that a rewrite must have been fed
SMALL = 4096  # elements up to which a constant's values are a part of a signature


@dataclass(frozen=True)
class Verdict:
    error: float | None  # None if there was nothing to compare with
    allowed: float = EXACT
    detail: str = ""

    @property
    def failed(self) -> bool:
        return self.error is not None and self.error > self.allowed


class Verifier:
    """Runs a rewrite and its original on what the model feeds them, once for each distinct signature."""

    def __init__(self, traces: Sequence[Trace], verdicts: dict[Hashable, Verdict]) -> None:
        self._traces, self._verdicts = traces, verdicts

    def verify(self, matched: Sequence[Node], pairs: Sequence[tuple[Value, Value]], tolerance: float) -> Verdict:
        """Compare each old value, which `matched` computes, with its new one."""
        inner = {value for node in matched for value in node.writes}
        leaves = list(dict.fromkeys(value for node in matched for value in node.reads if value not in inner))
        outputs = [value for pair in pairs for value in pair]
        key = (tolerance, signature(outputs, leaves))
        if key not in self._verdicts:
            self._verdicts[key] = self._compare(leaves, outputs[::2], outputs[1::2], max(tolerance, EXACT))
        return self._verdicts[key]

    def _compare(self, leaves: list[Value], old: list[Value], new: list[Value], tolerance: float) -> Verdict:
        """One sample is enough unless it is silence, or the tensors are tiny: then go on until they have varied."""
        verdicts: list[Verdict] = []
        seen: set[float] = set()
        for trace in self._traces:
            try:
                feeds = trace.values([value for value in leaves if not value.is_constant])
                verdicts.append(_trial(old, new, feeds, tolerance))
            except CannotRun as failure:
                verdicts.append(Verdict(None, detail=str(failure)))
                break
            stretched = {value: _stretch(array, value.range) for value, array in feeds.items()}
            if not verdicts[-1].failed and any(stretched[value] is not feeds[value] for value in feeds):
                with contextlib.suppress(CannotRun):
                    verdicts.append(_trial(old, new, stretched, tolerance))
            floats = [array for array in feeds.values() if isinstance(array, np.ndarray) and array.dtype.kind == "f"]
            seen.update(number for array in floats for number in _some_numbers(array))
            if verdicts[-1].failed or len(seen) >= VARIED or not floats:
                break
        if not verdicts:
            return Verdict(None, detail="there is no sample")
        return max(verdicts, key=lambda verdict: -1 if verdict.error is None else verdict.error)


def _some_numbers(array: np.ndarray) -> list[float]:
    numbers = array[np.isfinite(array) & (array != 0)]
    return numbers[:: len(numbers) // 256 + 1].tolist()


def _trial(old: list[Value], new: list[Value], feeds: Arrays, tolerance: float) -> Verdict:
    expected = execution.compute(old, feeds)
    wanted = [expected[value] for value in old]
    allowed = allowance(tolerance, [*wanted, *feeds.values()])
    try:
        results = execution.compute(new, feeds)
    except CannotRun as failure:
        return Verdict(math.inf, allowed, f"its result does not run: {failure}")
    got = [results[value] for value in new]
    for mine, theirs in zip(got, wanted):
        if _describe(mine) != _describe(theirs):
            return Verdict(math.inf, allowed, f"it gives {_describe(mine)} for {_describe(theirs)}")
    error = worst([deviation(mine, theirs, min(allowed, 1e-3)) for mine, theirs in zip(got, wanted)])
    if error is None:
        return Verdict(None, allowed, "the original gives only NaN on the sample")
    return Verdict(error, allowed, f"it computes other values (error {error:.2g}, allowed {allowed:.2g})")


def _describe(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}" if isinstance(array, np.ndarray) else type(array).__name__


def _stretch(array: Any, measured: tuple[float, float] | None) -> Any:
    """Scale an input up, but not past its measured range, to which a rewrite may be fitted."""
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f" or not array.size:
        return array
    peak, goal = float(np.abs(array).max()), min(WIDE, max(map(abs, measured))) if measured else WIDE
    return array * array.dtype.type(goal / peak) if 1e-4 < peak < goal / 2 else array


def signature(outputs: Sequence[Value], leaves: Sequence[Value]) -> Hashable:
    """All that decides how `outputs` depend on `leaves`, but for names and for the values of large weights."""
    numbers: dict[Value, int] = {}

    def describe(value: Value) -> Hashable:
        if not value or value in numbers:
            return numbers.get(value)
        numbers[value] = len(numbers)
        is_small = value.is_constant and value.size <= SMALL
        return (
            value.known_dtype,
            value.known_shape,
            value.is_constant,
            hash(value.values.tobytes()) if is_small else None,
        )

    nodes = tuple(
        (
            (node.kind, node.opsets[0], hash(repr(sorted(node.attrs.items())))),
            tuple(map(describe, (*node.inputs, *node.captured, *node.outputs))),
        )
        for node in upstream(outputs, set(leaves))
    )
    return nodes, tuple(map(describe, outputs))
