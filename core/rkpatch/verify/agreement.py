"""Whether two versions of a model agree on one sample."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rkpatch.analysis.uses import is_step
from rkpatch.ir.nodes import Node, Value
from rkpatch.runtime import execution, shaking
from rkpatch.runtime.compare import HALF_RANGE, TOLERANCE, deviation, is_float
from rkpatch.runtime.rounding_noise import Rounding
from rkpatch.verify import decisions
from rkpatch.verify.steps import Run, Step, Tensors, is_like

HALF_TOLERANCE = 2e-2  # float16's error, as a network adds it up
LAST_BITS = 1e-6


class Agreement(enum.IntEnum):
    """From the best to the worst."""

    SAME = enum.auto()
    INEXACT = enum.auto()  # within what the step is allowed
    UNKNOWN = enum.auto()  # the original's own rounding drowns the answer
    DIFFERENT = enum.auto()


@dataclass(frozen=True)
class Outcome:
    agreement: Agreement
    errors: dict[str, float | None]  # by tensor; None where the original has only NaN
    note: str = ""

    @property
    def fault(self) -> str:
        name = max(self.errors, key=lambda name: self.errors[name] or 0)
        return f"{name} is off by {self.errors[name]:.2g}"


def glance(got: Run, wanted: Run) -> Outcome:
    """Compare what the two runs hold, and excuse nothing."""
    return _outcome(wanted, got.tensors, wanted.tensors)


def compare(got: Run, wanted: Run) -> Outcome:
    """As `glance`, but look for the cause of a difference: a decision, an inexact step, or digits that cancel."""
    outcome, before, step, sample = glance(got, wanted), wanted.step, got.step, wanted.sample
    if outcome.agreement is Agreement.SAME:
        return outcome
    mine, theirs = got.tensors, wanted.tensors
    accepted = {value.name: most for value, most in step.accepted.items() if value.name in step.computed}
    if pinned := [*decisions.deciding(before.graph, step.computed), *(before.computed[name] for name in accepted)]:
        mine, theirs = _run_pinned(got, wanted, pinned)
        outcome = _outcome(wanted, mine, theirs, "with the original's indices and roundings")
    moved = {name: error for name, error in outcome.errors.items() if error and error > _allowed(before)}
    if not moved and not accepted:
        return outcome
    if not (moved := {name: error for name, error in moved.items() if error > accepted.get(name, step.tolerance)}):
        return Outcome(Agreement.INEXACT, outcome.errors)
    pairs = {name: _comparable(wanted, name, mine.get(name), theirs[name]) for name in moved}

    if step.shakes is not None:
        values = {value.name: value for value in (*before.graph.outputs, *pinned) if value.name in moved}
        furthest = shaking.reach(list(values.values()), before.fed(sample), step.shakes, pinned)
        if all(shaking.is_within(*pairs[name], furthest.get(value)) for name, value in values.items()):
            return Outcome(Agreement.INEXACT, outcome.errors)
    rounding = Rounding(before.graph, [sample], pinned)
    if not all(rounding.explains(name, *pair) for name, pair in pairs.items()):
        return outcome
    if max(moved.values()) <= HALF_TOLERANCE:
        return Outcome(Agreement.SAME, outcome.errors, "within the original's own rounding")
    shared = [value for name, value in before.computed.items() if name in step.computed]
    layers = _outcome(wanted, *_run_pinned(got, wanted, shared), "layer by layer, since the model amplifies rounding")
    return layers if layers.agreement is Agreement.SAME else Outcome(Agreement.UNKNOWN, outcome.errors)


def flipped_step(got: Run, wanted: Run) -> Node | None:
    """The first Floor, comparison or the like whose result differs more often than by chance."""
    steps = [node for node in wanted.step.graph.nodes if is_step(node) and node.output.name in got.step.computed]
    theirs = execution.compute([node.output for node in steps], wanted.step.fed(wanted.sample))
    mine = execution.compute([got.step.computed[value.name] for value in theirs], got.step.fed(wanted.sample))
    for node in steps:
        a, b = mine[got.step.computed[node.output.name]], theirs[node.output]
        if is_like(a, b) and decisions.flipped_share(node, a, b) > decisions.BY_CHANCE:
            return node
    return None


def is_negligible(got: Run, wanted: Run, ordinary: Run) -> bool:
    """Whether the outputs differ by no more than the last bits of their `ordinary` values."""

    def is_close(a: Any, b: Any, usual: Any) -> bool:
        if not (is_float(usual) and is_like(a, b)):
            return not deviation(a, b)
        return np.allclose(a, b, 0, LAST_BITS * np.abs(usual).max(initial=0, where=np.abs(usual) < HALF_RANGE), True)

    return all(
        is_close(got.tensors.get(name), array, ordinary.tensors.get(name)) for name, array in wanted.outputs.items()
    )


def new_nans(got: Run, wanted: Run) -> list[str]:
    """The outputs that have a NaN where the original has none."""
    pairs = ((name, got.tensors[name], array) for name, array in wanted.outputs.items() if name in got.tensors)
    return [name for name, a, b in pairs if is_float(b) and is_like(a, b) and (np.isnan(a) & ~np.isnan(b)).any()]


def _run_pinned(got: Run, wanted: Run, pinned: Sequence[Value]) -> tuple[Tensors, Tensors]:
    pins = {value.name: array for value, array in execution.stream(pinned, wanted.step.fed(wanted.sample))}
    return got.step.run_pinned(wanted.sample, pins), wanted.outputs | pins


def _outcome(wanted: Run, mine: Tensors, theirs: Tensors, note: str = "") -> Outcome:
    outputs = wanted.outputs
    names = [name for name, array in theirs.items() if name in outputs or is_like(mine.get(name), array)]
    errors = {name: deviation(*_comparable(wanted, name, mine.get(name), theirs[name])) for name in names}
    is_same = all((error or 0) <= _allowed(wanted.step) for error in errors.values())
    return Outcome(Agreement.SAME if is_same else Agreement.DIFFERENT, errors, note)


def _comparable(wanted: Run, name: str, mine: Any, theirs: Any) -> tuple[Any, Any]:
    """Inside the model, a mask may have become a smaller number."""
    if name in wanted.outputs or not is_float(theirs):
        return mine, theirs
    is_masked = (theirs < -HALF_RANGE) & (mine < 0)
    return np.where(is_masked, 0, mine), np.where(is_masked, 0, theirs)


def _allowed(step: Step) -> float:
    return HALF_TOLERANCE if step.has_halves else TOLERANCE
