"""Accuracy control: plan with simulated rounding, confirm in the vendor's simulator, and tighten until both agree."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from rkpatch import CannotRun, UsageError, is_quantized
from rkpatch_build import Attempt, Compilation, Compiled, Problem, mixes, wide_precision
from rkpatch_quantize import faults, kept_layers, rounds
from rkpatch_quantize.accuracy.holdout import sample_sets
from rkpatch_quantize.accuracy.judge import Judge
from rkpatch_quantize.planner import Plan, Planner
from rkpatch_quantize.rounds import Outcome

MOST_ROUNDS = 3  # in one precision
TIGHTENING = 0.7
NEARLY_AS_DEAR = 0.97  # a mix that is estimated above this share of 16 bits' cost is compared with them in earnest
HOPELESS = 4  # a simulated excess that is not worth confirming
UNMIXED_SLACK = 2  # where the only step beyond 8 bits slows the whole model, they may lose this many times as much


def compile_accurately(compilation: Compilation) -> Compiled:
    if compilation.backend.writes_kit:  # there is no simulator to judge by
        sets = [sample_sets(job, calibrates=True, holds_out=False) for job in compilation.jobs]
        compiled = compilation.run(Attempt(compilation.graph, compilation.config.precision), sets)
        compilation.built.take(compiled)
        compilation.built.notes += compiled.notes
        return compiled
    with np.errstate(all="ignore"):  # a ruined model overflows, and is measured as ruined
        return Control(compilation).run()


class Control:
    def __init__(self, compilation: Compilation) -> None:
        self._compilation, self._options = compilation, compilation.options
        self._target, self._precision = compilation.config.target, compilation.config.precision
        self._is_plain = self._options.min_cosine == 0
        calibrates = is_quantized(self._precision) and not compilation.config.is_prequantized
        self._judges = [Judge(job, sample_sets(job, calibrates, not self._is_plain)) for job in compilation.jobs]
        # A dynamic model is calibrated at its largest shapes.
        self._judge = max(self._judges, key=lambda judge: sum(value.size for value in judge.job.graph.inputs))
        self._planners: dict[str, Planner] = {}
        self._outcomes: list[Outcome] = []
        self._kept: set[str] = set()

    def run(self) -> Compiled:
        built, job, notes = self._compilation.built, self._judge.job, list[str]()
        if self._compilation.config.is_prequantized:
            self._play(Plan(Attempt(self._compilation.graph, self._precision, is_prequantized=True)))
        else:
            if self._options.keep_float and len(self._judges) > 1 and is_quantized(self._precision):
                raise UsageError("A model for several shapes cannot mix precisions. Build each shape alone.")
            if self._compilation.mixes(self._precision):
                self._kept = kept_layers.named_by_user(job)
                if wide_precision(self._target) == "fp16":
                    self._kept |= kept_layers.around_mixed_tensors(job, notes)
            self._search(self._precision)
            if self._fallback and self._needs_fallback():
                self._search(self._fallback)
                if not any(outcome.passes or self._is_plain_round(outcome) for outcome in self._outcomes):
                    self._play(self._plain(self._precision))  # the simulation may have been too gloomy
        best = self._best
        built.notes += notes if best.plan.attempt.raised else []
        rounds.record(best, self._compilation, self._judges)
        built.notes += self._surprises(best)
        built.problems += self._explain(best)
        return best.compiled

    @property
    def _best(self) -> Outcome:
        return min(self._outcomes, key=lambda outcome: outcome.rank)

    @property
    def _fallback(self) -> str | None:
        """The precision for the whole model if its own will not do. Where layers mix, that is just the widest mix."""
        may_change = self._options.precision is None or mixes(self._target, self._precision)
        is_narrow = self._precision.endswith("8")
        return wide_precision(self._target) if may_change and is_narrow and not self._is_plain else None

    def _search(self, precision: str) -> None:
        planner, excess, last = self._planner(precision), 1.0, None
        if planner is None:
            self._play(self._plain(precision))
            return
        for _ in range(MOST_ROUNDS):
            plan = planner.plan(excess)
            is_futile = plan.cost >= plan.wide_cost or plan.excess > HOPELESS
            if (is_futile and self._fallback not in (None, precision)) or (last and not _differs(plan, last)):
                return
            outcome = self._play(last := plan)
            if outcome.is_comfortable or outcome.compiled.problems:
                return
            excess = plan.excess * min(TIGHTENING, 0.6 / max(outcome.excess, 0.6))

    def _plain(self, precision: str) -> Plan:
        """With no rewrite and no search."""
        return Plan(
            Attempt(self._compilation.graph, precision, sorted(self._kept) if precision == self._precision else [])
        )

    def _is_plain_round(self, outcome: Outcome) -> bool:
        plan = outcome.plan
        return plan.attempt.precision == self._precision and not plan.rewrites and not plan.cost

    def _needs_fallback(self) -> bool:
        if not self._outcomes:
            return True
        best = self._best
        if best.compiled.problems:  # more bits mend only what mixing or rewriting broke
            return bool(best.plan.cost or best.plan.rewrites)
        return not best.is_comfortable or max(best.plan.cost, best.cost) > NEARLY_AS_DEAR * best.plan.wide_cost

    def _planner(self, precision: str) -> Planner | None:
        """None where there is nothing to choose, or the model cannot be run here."""
        if self._is_plain or not is_quantized(precision):
            return None
        with contextlib.suppress(CannotRun):
            kept = self._kept if precision == self._precision else ()
            self._planners[precision] = Planner(self._compilation, self._judge, precision, self._slack(precision), kept)
        return self._planners.get(precision)

    def _play(self, plan: Plan) -> Outcome:
        outcome = rounds.play(plan, self._compilation, self._judges, self._slack(plan.attempt.precision))
        self._outcomes.append(outcome)
        return outcome

    def _slack(self, precision: str) -> float:
        is_unmixed = precision.endswith("8") and not mixes(self._target, precision)
        has_own_scales = self._compilation.config.is_prequantized  # which leave no choice at all
        return UNMIXED_SLACK if (is_unmixed or has_own_scales) and self._options.min_cosine is None else 1

    def _surprises(self, outcome: Outcome) -> Iterator[str]:
        """Where the result is not what the user asked for."""
        built, job = self._compilation.built, self._judge.job
        if outcome.plan.attempt.precision != self._precision and outcome.passes:
            yield f"it is built in {built.precision}, since no build in {self._precision} is both accurate and faster"
        elif outcome.plan.attempt.raised and outcome.compiled.layers:
            named = kept_layers.named_by_user(job)
            asked = dict.fromkeys(node.origin for node in job.graph.nodes if node.name in named)
            if ignored := [name for name in asked if name not in built.raised]:
                yield f"despite --keep-float, the compiler leaves {', '.join(ignored)} in {self._precision}"

    def _explain(self, outcome: Outcome) -> list[Problem]:
        if not outcome.shortfalls:
            return []
        precision, job, culprits = outcome.plan.attempt.precision, self._judge.job, list[str]()
        if outcome.plan.attempt.is_prequantized:
            return [Problem(cause, faults.USE_THE_FLOAT_MODEL) for cause in outcome.shortfalls]
        with contextlib.suppress(CannotRun):
            planner = self._planners.get(precision) or Planner(self._compilation, self._judge, precision, 1, ())
            raised = set(outcome.plan.attempt.raised)
            sites = [site for site in planner.sites() if not all(x.nodes[0].name in raised for x in site.layers)]
            self._compilation.built.faults = culprits = list(faults.describe_sites(sites, planner.model))
        advice = faults.advice(job, precision, is_from_rounding=bool(culprits))
        return [Problem(cause, advice, is_local=not culprits) for cause in outcome.shortfalls]


def _differs(plan: Plan, other: Plan) -> bool:
    return (plan.rewrites, plan.attempt.raised) != (other.rewrites, other.attempt.raised)
