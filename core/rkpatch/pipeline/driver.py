"""The second half of the pipeline: simplify, rewrite, finish, check again, verify."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence

from rkpatch.extras import Stash
from rkpatch.io import size_limits
from rkpatch.io.reader import ModelSource
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node
from rkpatch.job.job import Job, Progress
from rkpatch.job.passes import Pass, Stage
from rkpatch.job.report import Obstacle
from rkpatch.options.options import Options
from rkpatch.pipeline import obstacles
from rkpatch.pipeline.conclusion import conclude
from rkpatch.pipeline.preparation import prepare
from rkpatch.pipeline.registry import Registry
from rkpatch.pipeline.rule_steps import apply_rules
from rkpatch.pipeline.run_pass import PassFailed, run_pass
from rkpatch.rewrite.engine import Engine
from rkpatch.rewrite.records import Dropped, Rewrite
from rkpatch.target.findings import Severity
from rkpatch.target.target import Target
from rkpatch.verify.model import Baseline
from rkpatch.verify.steps import Step

ROUNDS = 8  # of simplifying and rewriting; each may reveal work for the other


def patch(
    model: ModelSource | Graph,
    options: Options,
    progress: Progress = lambda _: None,
    *,
    registry: Registry | None = None,
    target: Target | None = None,
) -> Job:
    """Make a model fit its target, in memory. `job.report.ok` says whether that worked.

    `registry` and `target` stand in for those that the options name.
    """
    registry = registry or Registry.current(options.plugin)
    return fit(prepare(model, options, progress, registry=registry, target=target))


def fit(prepared: Job) -> Job:
    """The second step of `patch`. It returns a new job, with the patched graph and its report."""

    @functools.cache
    def baseline() -> Baseline:  # is run only once folding has shown that no tensor is too large
        prepared.progress("Running the original")
        return Baseline(prepared.original, prepared.dataset)

    as_given = obstacles.as_given(prepared.original, prepared.judge)
    failures: list[PassFailed] = []
    while True:  # until no pass is at fault
        job = _fresh(prepared, failures)
        engine = _engine(job)
        try:
            found = _transform(job, engine, baseline)
            break
        except PassFailed as failure:
            failures.append(failure)
    _account(job, engine, [*as_given, *found])
    conclude(job)
    job.plugins.hook.rkpatch_fitted(job=job)
    job.report.warnings += job.plugins.problems
    return job


def _fresh(prepared: Job, failures: Sequence[PassFailed]) -> Job:
    """A job that starts from the original, without the passes that have failed."""
    report, needed = copy.deepcopy(prepared.report), {item.name for item in prepared.passes if item.is_needed}
    for failure in failures:
        report.dropped.append(Dropped(failure.name, "(model)", failure.why))
        if failure.name in needed:
            report.obstacles.append(Obstacle("(model)", "", Severity.BLOCKER, f"the pass {failure.name} failed"))
    passes = [item for item in prepared.passes if all(item.name != failure.name for failure in failures)]
    graph, stash = prepared.original.copy(), Stash(prepared.stash)
    return dataclasses.replace(prepared, graph=graph, report=report, passes=passes, stash=stash)


def _engine(job: Job) -> Engine:
    def announce(rewrite: Rewrite, before: Sequence[Node], after: Sequence[Node]) -> None:
        job.plugins.hook.rkpatch_rewritten(job=job, rewrite=rewrite, before=before, after=after)

    force, allow_inexact = job.options.force, job.options.allow_inexact
    return Engine(job.judge, job.rules, force, allow_inexact, job.progress, job.is_quantized, on_rewrite=announce)


def _transform(job: Job, engine: Engine, baseline: Callable[[], Baseline]) -> list[Obstacle]:
    """Run the passes and the rules, and verify the result. Returns the problems of the simplified model."""
    steps: list[Step] = []
    found: list[Obstacle] = []

    def run(item: Pass) -> bool:
        job.fitted_to = []
        if changed := run_pass(item, job):
            graph, splits = job.graph.copy(), dict(job.report.split_outputs)
            steps.append(Step(item.name, graph, splits, is_pass=True, fitted_to=job.fitted_to))
        return changed

    job.graph.opset = job.judge.opset
    for round_ in range(ROUNDS):
        if not _until_settled([item for item in job.passes if item.stage is Stage.SIMPLIFY], run) and round_:
            break
        size_limits.check_sizes(job.graph)
        if not round_:
            found = obstacles.find(job.graph.nodes, job.judge)
            job.plugins.hook.rkpatch_simplified(job=job)
        fixes = engine.fixes
        steps += apply_rules(job, engine, steps[-1] if steps else baseline().original, baseline().trials())
        if engine.fixes == fixes:  # a faster form reveals no work for the passes
            break
    for item in sorted((item for item in job.passes if item.stage > Stage.SIMPLIFY), key=lambda item: item.stage):
        run(item)

    job.progress("Verifying")
    job.report.verification, guilty = baseline().verify(steps)
    if guilty and guilty.is_pass:
        raise PassFailed(guilty.name, f"it changes the model's outputs ({job.report.verification.detail})")
    return found


def _until_settled(passes: Sequence[Pass], run: Callable[[Pass], bool]) -> bool:
    """Run the passes in turn, until all others have seen the last one's change. Returns whether there was any."""
    left, has_changed = len(passes), False
    for item in [*passes] * ROUNDS:
        if not left:
            break
        left -= 1
        if run(item):
            left, has_changed = len(passes) - 1, True
    return has_changed


def _account(job: Job, engine: Engine, before: Sequence[Obstacle]) -> None:
    """Check the result again, and put into the report what was fixed and what is left."""
    report = job.report
    findings = {node: job.judge.findings(node) for node in job.graph.nodes}
    report.obstacles += obstacles.account(before, findings, engine)
    report.placement = obstacles.placement(findings)
    report.rewrites, report.dropped = engine.rewrites, [*report.dropped, *engine.dropped.values()]
    loose = {plugin.name for plugin in job.plugins.plugins if plugin.is_loose}
    asked_for = [rule for rule in job.rules if rule.plugin in loose or rule.name in job.options.force]
    report.unused_rules = obstacles.unused_rules(asked_for, job.original, engine)
