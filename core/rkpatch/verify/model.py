"""Compare the whole patched model with the original, and find the step at which they part."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from rkpatch.ir import protos, schemas
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node
from rkpatch.opsets.inference import InvalidNode, misfit
from rkpatch.runtime.compare import worst
from rkpatch.runtime.execution import CannotRun, Sample
from rkpatch.verify import model_inputs
from rkpatch.verify.agreement import Agreement, Outcome, compare, flipped_step, glance, is_negligible, new_nans
from rkpatch.verify.edge_cases import ON_WHOLE_NUMBERS
from rkpatch.verify.model_inputs import Samples
from rkpatch.verify.steps import Run, Step


@dataclass
class OutputError:
    name: str
    error: float | None  # the largest of any element, as a share of its channel's largest value


@dataclass
class Verification:
    status: str = "unverified"  # or "passed", "inexact" (it moved by an accepted rewrite's error), "failed"
    detail: str = ""
    outputs: list[OutputError] = field(default_factory=list)
    next_step: str = ""  # if it failed only for want of a sample to compare on


class _Differs(Exception):
    def __init__(self, step: Step, why: str, outcome: Outcome | None = None) -> None:
        self.step, self.why, self.outcomes = step, why, [outcome] if outcome else []


class Baseline:
    """The original, with its results on the first samples."""

    def __init__(self, original: Graph, dataset: Samples) -> None:
        self.original, self._dataset = Step("the original", original), dataset
        self._runs = model_inputs.first_runs(self.original, dataset)
        self.samples = [sample for sample, _ in self._runs]

    def trials(self) -> list[Sample]:
        """For verifying single rewrites: the samples, and then noise."""
        return [*self.samples, *model_inputs.further_noise(self._dataset)]

    def verify(self, steps: Sequence[Step]) -> tuple[Verification, Step | None]:
        """The verdict on the last step, and the first step that is wrong, if one is."""
        (sample, first), last = self._runs[0], steps[-1] if steps else self.original
        if isinstance(first, CannotRun) and (verdict := _without_reference(first, last.run(sample))):
            return verdict, None
        spare = model_inputs.affordable_samples(last.graph) if steps else 0
        outcomes: list[Outcome] = []
        where = "on a sample of the dataset" if self._dataset else "on noise"
        try:
            for sample, run in self._all_runs([spare, *(most for step in steps for most in step.fitted_to)]):
                outcomes += _check(sample, run, steps)
            is_same_bits = not any(error for outcome in outcomes for error in outcome.errors.values())
            for name, sample in self._edge_samples(last, is_same_bits and not spare) if steps and outcomes else ():
                where = f"on {name}"
                _check_edge(name, self.original.run(sample), first, steps)
        except _Differs as fault:
            return Verification("failed", f"{where}, {fault.why}", self._errors(fault.outcomes)), fault.step
        return self._conclude(outcomes, is_changed=bool(steps)), None

    def _all_runs(self, counts: Sequence[int]) -> Iterator[tuple[Sample, Run | CannotRun]]:
        yield from self._runs
        for sample in model_inputs.further_samples(self._dataset, counts, self.samples):
            yield sample, self.original.run(sample)

    def _edge_samples(self, last: Step, is_brief: bool) -> Iterator[tuple[str, Sample]]:
        """It `is_brief` for a large model that has kept every bit: the original runs only to explain a NaN."""
        near = self.samples if self._dataset else ()  # a pass may be fitted to the dataset's ranges
        cases = model_inputs.edge_samples(self.original.graph, self.samples[0], near)
        is_static = all(value.is_static for value in last.computed.values())
        for name, sample in cases if is_static else itertools.islice(cases, 1):  # a loud input may be a size
            if not is_brief or np.any(model_inputs.nan_shares(last.run(sample))):
                yield name, sample

    def _conclude(self, outcomes: Sequence[Outcome], is_changed: bool) -> Verification:
        telling = [outcome for outcome in outcomes if outcome.agreement is not Agreement.UNKNOWN]
        errors, total, first = self._errors(telling), len(self._dataset), self._runs[0][1]
        where = f"on {min(len(telling), total)} of the dataset's {total} samples" if total else "on noise"
        next_step = "Give inputs that the model is meant for with --dataset."
        if isinstance(first, CannotRun):
            lack = f"there is nothing to compare with, since {first}"
            if _is_custom(first.node):
                return Verification("unverified", lack)
            next_step += " If no runtime has that node, cut the model before it with --outputs."
        elif not telling:
            lack = "on every sample, the original's own rounding moves the outputs as far"
        elif blank := [output.name for output in errors if output.error is None]:
            lack = f"on every sample, the original gives only NaN for {', '.join(blank)}"
        else:
            status = "inexact" if any(outcome.agreement is Agreement.INEXACT for outcome in telling) else "passed"
            return Verification(status, ", ".join(dict.fromkeys([where, *(o.note for o in telling if o.note)])), errors)
        if not is_changed:
            return Verification("passed", "the model is unchanged", errors)
        return Verification("failed", lack, errors, next_step)

    def _errors(self, outcomes: Sequence[Outcome]) -> list[OutputError]:
        names = dict.fromkeys(value.name for value in self.original.graph.outputs if outcomes)
        return [OutputError(name, worst([outcome.errors.get(name) for outcome in outcomes])) for name in names]


def _is_custom(node: Node) -> bool:
    inner = (proto for body in node.bodies for proto in protos.all_nodes(body.node))
    return node.schema is None or any(proto.domain not in schemas.DOMAINS for proto in inner)


def _without_reference(first: CannotRun, final: Run | CannotRun) -> Verification | None:
    """What the patched model shows by itself."""
    if isinstance(final, Run):
        return None
    if first.node.origin == final.node.origin and final.is_misfit:
        raise misfit(InvalidNode(final))
    is_misfit_replacement = final.node.schema and not first.node.schema
    return Verification("failed", str(final)) if is_misfit_replacement else None


def _check(sample: Sample, first: Run | CannotRun, steps: Sequence[Step]) -> list[Outcome]:
    """The outcome on one sample, or none if the original does not run on it."""
    if isinstance(first, CannotRun):
        _walk(sample, first, steps)  # later steps may run, once a custom operator is gone
        return []
    final = _run_last(first, steps)
    is_exact = all(step.is_exact for step in steps)
    outcome = compare(final, first) if is_exact else glance(final, first)
    if outcome.agreement < Agreement.UNKNOWN:
        return [outcome]
    outcomes = _walk(sample, first, steps)
    agreement = max((each.agreement for each in outcomes), default=Agreement.SAME)
    note = next((each.note for each in outcomes if each.agreement is agreement), "")
    return [outcomes[-1] if agreement is Agreement.SAME else Outcome(agreement, outcome.errors, note)]


def _walk(sample: Sample, first: Run | CannotRun, steps: Sequence[Step]) -> list[Outcome]:
    """Compare each step with the original; after an inexact one, or the first that runs at all, with that one."""
    outcomes, measure, previous = [], first, first
    for step in steps:
        run, is_exact = step.run(sample), step.is_exact
        wanted = measure if is_exact else previous
        if isinstance(wanted, Run):
            if isinstance(run, CannotRun):
                raise _Differs(step, str(run))
            outcome = compare(run, wanted)
            if outcome.agreement >= Agreement.UNKNOWN and not step.is_pass and wanted.masks_a_whole_row():
                outcome, is_exact = Outcome(Agreement.INEXACT, outcome.errors, "but for fully masked rows"), False
            if outcome.agreement is Agreement.DIFFERENT:
                raise _Differs(step, outcome.fault, outcome)
            outcomes.append(outcome)
        measure, previous = measure if is_exact and isinstance(measure, Run) else run, run
    return outcomes


def _check_edge(name: str, first: Run | CannotRun, ordinary: Run | CannotRun, steps: Sequence[Step]) -> None:
    """Only passes are held to the values, since each rewrite has met edge cases by itself."""
    if isinstance(first, CannotRun):
        return
    try:
        if glance(_run_last(first, steps), first).agreement is Agreement.SAME:
            return
    except _Differs:
        if first.is_spoiled():
            return
        raise
    runs = [first, *(run for step in steps if isinstance(run := step.run(first.sample), Run))]
    for before, run in itertools.pairwise(runs):
        if not run.step.is_pass or glance(run, before).agreement is Agreement.SAME:
            continue
        is_tiny = isinstance(ordinary, Run) and is_negligible(run, before, ordinary)
        if is_tiny or before.overflows_float16() or before.masks_a_whole_row():
            continue
        if (outcome := compare(run, before)).agreement is Agreement.DIFFERENT:
            raise _Differs(run.step, outcome.fault, outcome)
        if name in (*ON_WHOLE_NUMBERS, "ties") and (node := flipped_step(run, before)):
            raise _Differs(run.step, f"the result of {node} changes", outcome)


def _run_last(first: Run, steps: Sequence[Step]) -> Run:
    """Nothing excuses it if the patched model does not run, or has a NaN where the original has none."""

    def fault(run: Run | CannotRun) -> str:
        if isinstance(run, CannotRun):
            return str(run)
        return next((f"{name} has a NaN where the original has none" for name in new_nans(run, first)), "")

    final = steps[-1].run(first.sample) if steps else first
    if isinstance(final, Run) and not fault(final):
        return final
    raise next(
        (_Differs(step, why) for step in steps if (why := fault(step.run(first.sample)))),
        _Differs(steps[-1], fault(final)),
    )
