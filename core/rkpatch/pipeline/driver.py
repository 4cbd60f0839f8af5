"""The way of a model: pin, simplify, mend, finish, check again, verify."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Sequence

import onnx

from rkpatch.data.datasets import Dataset
from rkpatch.errors import UsageError, suggest
from rkpatch.io import reader, size_limits
from rkpatch.io.reader import ModelSource
from rkpatch.ir import protos
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import spell_shape
from rkpatch.job.job import Job, Pass, Progress, Stage
from rkpatch.job.report import Obstacle, Report
from rkpatch.opsets import inference
from rkpatch.options.options import Options
from rkpatch.pipeline import obstacles
from rkpatch.pipeline.only_and_skip import check_names, selected
from rkpatch.pipeline.registry import LOOSE, Registry, describe
from rkpatch.rewrite.engine import Engine
from rkpatch.rewrite.records import Dropped, Rewrite
from rkpatch.runtime import ranges
from rkpatch.runtime.execution import CannotRun
from rkpatch.target.findings import Severity
from rkpatch.target.legality import Legality
from rkpatch.target.profiles import Target
from rkpatch.verify.model import Baseline, Step

log = logging.getLogger("rkpatch")

ROUNDS = 8  # of simplifying and mending; each may reveal work for the other
RULES = "the rules"


class PassFailed(Exception):
    def __init__(self, name: str, why: str) -> None:
        self.name, self.why = name, why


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
    registry = registry or Registry(options.plugin)
    job = prepare(model, options, progress, registry=registry, target=target)
    passes = selected([item for item in registry.passes if item.stage > Stage.INTERFACE], options)
    baseline = functools.cache(lambda: Baseline(job))  # run only once folding has shown that no tensor is too large
    as_given = obstacles.as_given(job.original, job.judge)
    blank, needed = job.report, {item.name for item in passes if item.is_needed}
    while True:  # until no pass is at fault
        job.graph, job.report, job.joins = job.original.copy(), copy.deepcopy(blank), {}
        job.holds_for_any_batch = False
        engine = Engine(job.judge, job.rules, options.force, options.allow_inexact, progress, job.is_quantized)
        try:
            found = _transform(job, passes, engine, baseline)
            break
        except PassFailed as failure:
            passes = [item for item in passes if item.name != failure.name]
            blank.dropped.append(Dropped(failure.name, "(model)", failure.why))
            if failure.name in needed:
                blank.obstacles.append(Obstacle("(model)", "", Severity.BLOCKER, f"the pass {failure.name} failed"))

    report = job.report
    findings = {node: job.judge.findings(node) for node in job.graph.nodes}
    report.obstacles += obstacles.account([*as_given, *found], findings, engine)
    report.census = obstacles.census(findings)
    report.rewrites, report.dropped = engine.rewrites, [*report.dropped, *engine.dropped.values()]
    loose = {plugin.name for plugin in registry.plugins if plugin.rank == LOOSE}
    asked_for = [rule for rule in job.rules if rule.plugin in loose or rule.name in options.force]
    report.unused_rules = obstacles.unused_rules(asked_for, job.original, engine)
    report.warnings += registry.problems
    _conclude(job)
    return job


def prepare(
    model: ModelSource | Graph,
    options: Options,
    progress: Progress,
    *,
    registry: Registry,
    target: Target | None = None,
) -> Job:
    """The first step of `patch`: read the model, freeze, cut and pin it, and check its samples."""
    target = target or registry.target(options.target, options.toolkit_version)
    check_names(options, registry)
    progress("Reading the model")
    graph, rules = model if isinstance(model, Graph) else reader.load(model), selected(registry.rules, options)
    if options.opset is not None and not target.min_opset <= options.opset <= target.max_opset:
        raise UsageError(f"{target.name} takes opsets {target.min_opset} to {target.max_opset}, not {options.opset}.")
    if options.precision not in (None, *target.precisions):
        raise UsageError(
            f"{target.name} has no precision {options.precision}{suggest(str(options.precision), target.precisions)}."
        )
    opset = options.opset or min(max(graph.opset, target.min_opset), target.max_opset)
    checks = registry.checks(target, options.skip)
    for rule in reversed(rules):
        graph.library.references |= rule.references

    name = "(in memory)" if isinstance(model, (Graph, onnx.ModelProto)) else str(model)
    report = Report("apply", name, target.name, target.toolkit_version)
    report.opset_before, report.opset_after, report.nodes_before = graph.opset, opset, len(graph.nodes)
    report.warnings += [f"In the profile of {target.name}, {typo}." for typo in target.typos()]
    job = Job(graph, options, Legality(target, opset, checks), rules, report, progress)
    try:
        for item in registry.passes:
            if item.stage is Stage.INTERFACE:
                _run_pass(item, job)
        for node in job.graph.nodes:
            inference.infer(node)
    except inference.InvalidNode as error:
        raise inference.misfit(error) from error
    except PassFailed as failure:
        raise UsageError(f"The pass {failure.name} failed: {failure.why}. Mend its plugin, or remove it.") from failure
    size_limits.check_sizes(job.graph)
    job.original, job.dataset = job.graph, Dataset(job.graph.inputs, job.options)
    job.dataset.check(progress)
    job.noise = job.noise or job.dataset.raw_noise()
    return job


def _transform(job: Job, passes: Sequence[Pass], engine: Engine, baseline: Callable[[], Baseline]) -> list[Obstacle]:
    """Run the passes and the rules, and verify the result. Returns what stood in the way once it was simplified."""
    steps: list[Step] = []
    found: list[Obstacle] = []

    def run(item: Pass) -> bool:
        if changed := _run_pass(item, job):
            steps.append(Step(item.name, job.graph.copy()))
        return changed

    job.graph.opset = job.judge.opset
    for round_ in range(ROUNDS):
        if not _until_settled([item for item in passes if item.stage is Stage.SIMPLIFY], run) and round_:
            break
        size_limits.check_sizes(job.graph)
        found = found if round_ else obstacles.find(job.graph.nodes, job.judge)
        count = len(engine.rewrites)
        if job.dataset and not all(rule.bundled for rule in job.rules):  # no bundled rule asks for ranges
            with contextlib.suppress(CannotRun):
                ranges.measure_ranges(job.graph, job.dataset.samples(ranges.SAMPLES))
        if not engine.mend(job.graph, baseline().trials()):
            break
        steps.append(Step(RULES, job.graph.copy(), _excused_error(job, engine.rewrites[count:])))
    for item in sorted((item for item in passes if item.stage > Stage.SIMPLIFY), key=lambda item: item.stage):
        run(item)

    job.progress("Verifying")
    job.report.verification, guilty = baseline().verify(steps)
    if guilty and guilty.name != RULES:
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


def _excused_error(job: Job, rewrites: Sequence[Rewrite]) -> float:
    """Any error where the user accepts it or quantization is taken out; else float16's, as a network adds it up."""
    inexact = {name for rewrite in rewrites for name in rewrite.inexact}
    asked = {*job.options.allow_inexact, *job.options.force}
    if any(rule.name in inexact and (rule.dequantizes or rule.name in asked) for rule in job.rules):
        return math.inf
    return 2e-2 if inexact else 0


def _run_pass(item: Pass, job: Job) -> bool:
    try:
        if changed := item.function(job) is not False:
            job.graph.sort()
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        if item.stage is Stage.INTERFACE and isinstance(error, inference.InvalidNode):
            raise
        log.debug("%s raised", item.name, exc_info=True)
        raise PassFailed(item.name, f"it raised {describe(error)}") from error
    return changed


def _conclude(job: Job) -> None:
    report, graph = job.report, job.graph
    report.graph, report.nodes_after = graph, len(graph.nodes)
    _set_ir_version(graph, report.opset_before, job.target)
    for old in job.original.outputs:
        new = next((value for value in graph.outputs if value.name == old.name), None)
        declared = old.info and protos.read_type(old.info.type)[1]
        if new and new.is_static and declared is not None and declared != new.shape:
            report.interface.append(f"output {new.name}: {spell_shape(declared)} is now {spell_shape(new.shape)}")

    for value in graph.outputs:
        if value.producer and not protos.type_of(value).WhichOneof("value"):
            why, advice = (
                f"the type of the output {value.name} is not known",
                "write a rule for the custom operator before it",
            )
            report.obstacles.append(
                Obstacle(value.producer.origin, value.producer.kind, Severity.BLOCKER, why, advice=advice)
            )
    blocked = {obstacle.node for obstacle in report.obstacles if obstacle.blocks}
    report.ok = not blocked and report.verification.status != "failed"
    if blocked:
        report.verdict = f"{len(blocked)} node{'s' * (len(blocked) > 1)} cannot be made to run on {report.target}."
        if not job.options.split and (cut := obstacles.advise_cut(graph, blocked)):
            report.next_step = f"To run the rest on the host, pass --split, or cut the model with {cut}"
    elif not report.ok:
        report.verdict = "The patched model computes other values than the original."
        report.next_step = "Leave out one rule at a time with --skip to find the one at fault."
    else:
        report.verdict = f"The model fits {report.target}."


def _set_ir_version(graph: Graph, opset_before: int, target: Target) -> None:
    version = graph.shell.ir_version
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", graph.opset)], ignore_unknown=True)
    if graph.opset != opset_before or version > (target.max_ir_version or version):
        version = max(min(needed, target.max_ir_version or needed), 8 * any(node.function for node in graph.nodes))
    graph.shell = copy.deepcopy(graph.shell)
    graph.shell.ir_version = version


def at_own_opset(job: Job, model: ModelSource) -> Job:
    """Patch again without a change of opset, for a partial result whose nodes no one opset can hold."""
    opset = job.report.opset_before
    target = dataclasses.replace(job.target, min_opset=opset, max_opset=opset, max_ir_version=None)
    options = dataclasses.replace(job.options, opset=opset)
    return patch(model, options, job.progress, target=target)
