"""Search for an input on which a rewrite and its original part."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from rkpatch.analysis.uses import LOCAL, absorbs_nan, amplifiers, is_step, is_tested_for_nan
from rkpatch.analysis.values import bounds
from rkpatch.ir.nodes import Node, Value
from rkpatch.ir.op_kinds import COMPARISONS, LAYOUT
from rkpatch.runtime import execution
from rkpatch.runtime.compare import HALF_RANGE, allowance, deviation, is_float
from rkpatch.runtime.execution import Arrays, CannotRun
from rkpatch.verify import edge_cases
from rkpatch.verify.decisions import BY_CHANCE, JUMPS, RANKINGS, flipped_share
from rkpatch.verify.domains import Domain, domain_of
from rkpatch.verify.edge_cases import Case
from rkpatch.verify.signature import signature

TOLERANCE = 1e-3  # wider than on noise, since an edge input can leave a channel nothing but rounding
JITTER, MARGIN = 1e-6, 8
WORK = 1 << 22  # elements for all the cases of one rewrite; a large one meets only the first few
FEWEST = 4
EARLIER = 12  # values before a rewrite that may hold whole numbers
GUARDS = COMPARISONS | {"IsInf", "IsNaN", "Where"}


class Comparison:
    """The nodes that a rule matched, and what it offers in their place, as functions of the same leaves."""

    def __init__(self, matched: Sequence[Node], pairs: Sequence[tuple[Value, Value]]) -> None:
        self.matched, self.old, self.new = matched, [old for old, _ in pairs], [new for _, new in pairs]
        self.leaves = _leaves(matched)
        self.fed = [value for value in self.leaves if not value.is_constant]
        self.attends = any("Softmax" in node.op or "Attention" in node.op for node in matched)
        self.run_old, self.run_new = (execution.as_function(side, self.fed) for side in (self.old, self.new))


class Refutation:
    """Feeds a comparison the edge cases that the bounds of its leaves allow. `key` holds all that decides them."""

    def __init__(self, comparison: Comparison, made: Sequence[Node], tolerance: float, trusts_ranges: bool) -> None:
        self._comparison, self._tolerance, ignored = comparison, tolerance, set(made)
        old, kinds = comparison.old, {node.kind for node in comparison.matched}
        self._is_local = kinds <= LOCAL
        self._keeps_nan = self._is_local and any(is_tested_for_nan(value, ignored) for value in old)
        moves_to_a_guard = kinds <= LAYOUT and any(absorbs_nan(value, ignored) for value in old)
        is_guarded = bool(kinds & GUARDS) or self._keeps_nan or moves_to_a_guard
        self._amplifiers, self._after = amplifiers(old, ignored)
        leaves = dict.fromkeys([*comparison.fed, *_leaves(self._after)])
        self.fed = [value for value in leaves if not value.is_constant and value not in old]
        self._has_step = self._is_local and any(map(is_step, [*comparison.matched, *self._amplifiers]))
        self._roots = _roots(self.fed, old) if self._has_step else self.fed
        self.traced = list(dict.fromkeys([*self.fed, *self._roots]))
        self._domains: dict[Value, Domain] = {
            value: domain.within(*value.range) if trusts_ranges and value.range else domain
            for value in self.traced
            if (domain := domain_of(value, ignored, is_guarded))
        }
        amplified = [node.output for node in self._amplifiers]
        self._run_after = execution.as_function(amplified, [*old, *self.fed])
        around = signature(self.fed, self._roots), signature(amplified, [*old, *self.fed])
        self.key: Hashable = tolerance, around, self._keeps_nan, tuple(map(self._domains.get, self.traced))

    def counterexample(self, ordinary: Arrays) -> str | None:
        """What goes wrong and on which input, in words."""
        faults = ((name, self._fault(name, feeds)) for name, feeds in self._cases(ordinary))
        return next((f"on {name}, {fault}" for name, fault in faults if fault), None)

    def _fault(self, name: str, feeds: Arrays) -> str | None:
        try:
            wanted = self._comparison.run_old(feeds)
        except CannotRun:
            return None  # it is no valid input
        if not self._is_local and any(map(_has_overflowed, wanted)):
            return None  # nor is this, and the elements beside a NaN mean nothing either
        try:
            got = self._comparison.run_new(feeds)
        except CannotRun as failure:
            return f"its result does not run: {failure}"
        if all(isinstance(a, np.ndarray) and np.array_equal(a, b) for a, b in zip(got, wanted)):
            return None
        return self._other_values(name, feeds, got, wanted) or self._amplified(name, feeds, got, wanted)

    def _cases(self, ordinary: Arrays) -> Iterator[Case]:
        def varied(values: Sequence[Value]) -> tuple[Arrays, dict[Value, Domain]]:
            domains = {v: self._domains[v] for v in values if v in self._domains and hasattr(ordinary[v], "shape")}
            return {value: ordinary[value] for value in values}, domains

        matched, (feeds, domains) = self._comparison.matched, varied(self.fed)
        thresholds = edge_cases.thresholds_of([*matched, *self._after])
        touched = (v for node in matched for v in (*node.reads, *node.writes) if v.is_static)
        most = max(WORK // max(sum(value.size for value in touched), 1), FEWEST)
        most += sum(4 * len(domain.sentinels) for domain in domains.values())
        yield from itertools.islice(edge_cases.edge_cases(feeds, domains, thresholds), most)
        if self._has_step:
            yield from edge_cases.whole_numbers(feeds, domains, thresholds)
        if self._roots != self.fed:  # the numbers may be whole a little earlier, as before the Mul of a Pow by Exp
            run_before = execution.as_function(self.fed, self._roots)
            for name, earlier in edge_cases.whole_numbers(*varied(self._roots), thresholds):
                yield name, dict(zip(self.fed, run_before(earlier)))

    def _other_values(self, name: str, feeds: Arrays, got: Sequence[Any], wanted: Sequence[Any]) -> str | None:
        allowed = allowance(max(self._tolerance, TOLERANCE), [*wanted, *feeds.values()])
        for index, (mine, theirs) in enumerate(zip(got, wanted)):
            if not is_float(theirs) or theirs.shape != mine.shape:
                if (deviation(mine, theirs) or 0) > allowed:
                    return "it computes other values"
                continue
            if (lost := np.isnan(mine) & ~np.isnan(theirs)).any():
                return f"it gives NaN for {theirs[lost][0]:.6g}"
            if self._keeps_nan and (np.isnan(theirs) & ~np.isnan(mine)).any():
                return "it hides a NaN that the model tests for"
            if name == edge_cases.MASKED_ROW and self._comparison.attends:  # such a row need only stay finite
                mine = np.where(np.isfinite(mine), theirs, mine)
            if allowed < math.inf and _excess(mine, theirs, self._tolerance, allowed) is not None:
                slack = self._tolerance + self._sensitivity(feeds, index, theirs)
                if (place := _excess(mine, theirs, slack, allowed)) is not None:
                    return f"it computes other values: {mine.flat[place]:.6g} for {theirs.flat[place]:.6g}"
        return None

    def _sensitivity(self, feeds: Arrays, index: int, wanted: np.ndarray) -> float:
        """How far the last bits of the inputs move the original. At a jump, that would excuse the very fault."""
        if any(is_step(node) or node.kind in JUMPS | RANKINGS for node in self._comparison.matched):
            return 0.0
        rng, furthest = np.random.default_rng(0), 0.0
        floats = {v: x for v, x in feeds.items() if is_float(x)}
        for _ in range(3):
            shaken = {v: np.asarray(x * (1 - JITTER * rng.random(x.shape)), x.dtype) for v, x in floats.items()}
            with np.errstate(all="ignore"):
                moved = np.abs(self._comparison.run_old(feeds | shaken)[index] - wanted)
            furthest = max(furthest, float(np.max(moved, initial=0, where=np.abs(wanted) < HALF_RANGE)))
        return MARGIN * furthest

    def _amplified(self, name: str, feeds: Arrays, got: Sequence[Any], wanted: Sequence[Any]) -> str | None:
        """A difference in the last bits must not flip a step, or push a value over the end of a function's domain."""
        if not self._amplifiers:
            return None
        try:
            results = [self._run_after(feeds | dict(zip(self._comparison.old, side))) for side in (got, wanted)]
        except CannotRun:
            return None
        is_strict = name in edge_cases.ON_WHOLE_NUMBERS and self._tolerance < math.inf
        by_chance = 0 if self._is_local else BY_CHANCE
        for node, mine, theirs in zip(self._amplifiers, *results):
            if not is_step(node) and (lost := ~np.isfinite(mine) & (np.abs(theirs) < HALF_RANGE)).any():
                return f"it rounds otherwise, and {node} then gives {mine[lost][0]} for {theirs[lost][0]:.6g}"
            if is_step(node) and is_strict and flipped_share(node, mine, theirs) > by_chance:
                return f"it rounds otherwise, and that changes the result of {node}"
        return None


def _has_overflowed(result: Any) -> bool:
    return is_float(result) and not (result < math.inf).all()


def _leaves(nodes: Sequence[Node]) -> list[Value]:
    inner = {value for node in nodes for value in node.writes}
    return list(dict.fromkeys(value for node in nodes for value in node.reads if value not in inner))


def _roots(values: Sequence[Value], rewritten: Sequence[Value]) -> list[Value]:
    """The floats, a few elementwise nodes back, from which these values come."""
    pending, roots = list(values), []
    for value in pending:
        node = value.producer
        sources = [x for x in node.reads if not x.is_constant] if node and node.kind in LOCAL else []
        are_floats = all(x.known_dtype is not None and x.dtype.kind == "f" and x not in rewritten for x in sources)
        if sources and are_floats and len(pending) < EARLIER and not bounds(value).is_whole:
            pending += [x for x in dict.fromkeys(sources) if x not in pending]
        else:
            roots.append(value)
    return roots


def _excess(got: np.ndarray, wanted: np.ndarray, slack: float, allowed: float) -> int | None:
    """The place of the worst element, if it is off by more than `slack` and then by more than `allowed`."""
    with np.errstate(all="ignore"):
        is_settled = np.isnan(wanted) | ((np.abs(wanted) > HALF_RANGE) & (got * np.sign(wanted) > HALF_RANGE))
        got, wanted = np.where(is_settled, 0, got), np.where(is_settled, 0, wanted)
        excess = np.maximum(np.abs(got - wanted) - slack, 0)
        error = deviation(np.asarray(wanted + excess, wanted.dtype), wanted, TOLERANCE / 8) or 0
    return int(excess.argmax()) if error > allowed else None
