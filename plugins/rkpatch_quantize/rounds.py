"""One round: compile a plan with the vendor's compiler, and judge what its simulator gives."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rkpatch import CannotRun, is_quantized
from rkpatch_build import REDUCE, Compilation, Compiled, OutputAccuracy, Problem, Round
from rkpatch_quantize.accuracy.holdout import TRIALS, is_held_out
from rkpatch_quantize.accuracy.judge import Judge, OutputMismatch
from rkpatch_quantize.faults import shortfalls
from rkpatch_quantize.mixing.cost import Costs
from rkpatch_quantize.planner import Plan

STORED = ("int4", "int8", "uint8", "int16", "float16")  # the table has other types for indices and operands
WIDE = {"float16": "fp16", "int16": "int16"}  # precisions, by their layers' type
COMFORTABLE = 0.9  # of the allowed loss. The measure is an estimate, so a narrow pass is worth another round


@dataclass
class Outcome:
    plan: Plan
    compiled: Compiled
    cost: float  # by the compiler's table
    accuracy: list[OutputAccuracy] = field(default_factory=list)
    shortfalls: list[str] = field(default_factory=list)
    is_comfortable: bool = False

    @property
    def passes(self) -> bool:
        return not self.compiled.problems and not self.shortfalls

    @property
    def excess(self) -> float:
        """The worst loss, as a share of what is allowed."""
        return max((output.excess for output in self.accuracy), default=0)

    @property
    def rank(self) -> tuple[bool, bool, bool, float]:
        """The best outcome has the least."""
        cost = self.cost if self.is_comfortable else self.excess
        return not self.is_comfortable, not self.passes, bool(self.compiled.problems), cost


def play(plan: Plan, compilation: Compilation, judges: Sequence[Judge], slack: float) -> Outcome:
    for judge in judges:
        judge.unload()
    compiled = compilation.run(plan.attempt, [judge.samples for judge in judges])
    outcome = Outcome(plan, compiled, Costs(compilation.config.target).of_compiled(compiled.layers))
    min_cosine = compilation.options.min_cosine
    if compiled.results:
        outcome.accuracy = _assess(judges, compiled, slack)
    if compiled.unquantized and not compiled.problems:
        compiled.problems += _import_problems(judges[0], plan, compiled.unquantized, compilation.backend.float_error)
    outcome.shortfalls = shortfalls(outcome.accuracy, min_cosine)
    outcome.is_comfortable = outcome.passes and (
        min_cosine is not None or not outcome.accuracy or outcome.excess <= _comfortable(judges[0])
    )
    failures = [problem.cause for problem in compiled.problems] + outcome.shortfalls
    worst = max(outcome.accuracy, key=lambda output: output.excess, default=None)
    summary = failures[0] if failures else worst.describe_loss() if worst and worst.measure else "it compiles"
    record = Round(plan.attempt.precision, precision_shares(compiled), list(plan.rewrites), outcome.passes, summary)
    compilation.built.rounds.append(record)
    judges[0].job.progress(f"Round {len(compilation.built.rounds)}: {str(record).rstrip('.')}.")
    return outcome


def record(outcome: Outcome, compilation: Compilation, judges: Sequence[Judge]) -> None:
    """Put the outcome that is kept into the report."""
    built, compiled, attempt = compilation.built, outcome.compiled, outcome.plan.attempt
    built.take(compiled)
    built.notes += compiled.notes
    built.accuracy, built.rewrites = outcome.accuracy, list(outcome.plan.rewrites)
    if outcome.accuracy:
        built.samples = sum(len(judge.samples.trials) for judge in judges)
        is_calibrated = is_quantized(attempt.precision) and not attempt.is_prequantized
        built.held_out = bool(built.samples) and (not is_calibrated or all(is_held_out(x.samples) for x in judges))
    built.precision, built.precision_shares = attempt.precision, precision_shares(compiled)
    if attempt.raised:
        # The compiler ignores in silence a layer that it cannot widen, so its own table decides.
        origins = {node.name: node.origin for node in attempt.graph.nodes}
        wide = {layer.name for layer in compiled.layers if "16" in layer.dtype}
        narrow = {layer.name for layer in compiled.layers if "8" in layer.dtype} - wide
        built.raised = [name for name in dict.fromkeys(origins.get(x, x) for x in attempt.raised) if name not in narrow]
    commonest, share = next(iter(built.precision_shares.items()), ("", 0))
    if commonest in WIDE and (attempt.is_prequantized or (attempt.raised and share == 1)):
        built.precision = WIDE[commonest]


def precision_shares(compiled: Compiled) -> dict[str, float]:
    """Of the NPU's layers, less conversions, by their type. The largest comes first."""
    layers = (layer for layer in compiled.layers if layer.device == "npu" and "Convert" not in layer.op)
    counts = Counter(layer.dtype for layer in layers if layer.dtype in STORED)
    return {dtype: round(count / counts.total(), 4) for dtype, count in counts.most_common()}


def _comfortable(judge: Judge) -> float:
    """The fewer the samples, the nearer to its aim a loss must be to be trusted."""
    aim = max((criterion.measure.aim for criterion in judge.goal.criteria), default=COMFORTABLE)
    return aim + (COMFORTABLE - aim) * min(len(judge.samples.trials) / TRIALS, 1)


def _assess(judges: Sequence[Judge], compiled: Compiled, slack: float) -> list[OutputAccuracy]:
    """For each output, its accuracy at the shape where that is worst."""
    try:
        by_shape = [judge.assess(files, slack) for judge, files in zip(judges, compiled.results)]
    except CannotRun as failure:
        compiled.notes.append(f"accuracy is not measured, since {failure}")
        return []
    except OutputMismatch:
        compiled.problems.append(Problem("the compiled model lacks some graph outputs, or they have another size"))
        return []
    return [max(each, key=lambda o: (bool(o.collapsed), o.excess, -o.worst_cosine)) for each in zip(*by_shape)]


def _import_problems(judge: Judge, plan: Plan, result: Path, allowed: float) -> list[Problem]:
    """Quantization's noise would hide an operator that the toolkit imports wrongly."""
    with contextlib.suppress(CannotRun):
        for output in judge.closeness(result, plan.attempt.graph):
            if output.error > allowed:
                cause = f"even before quantization, the toolkit is {output.error:.1%} off on the output {output.name}"
                return [Problem(cause, REDUCE, status="wrong", is_local=True)]
    return []
