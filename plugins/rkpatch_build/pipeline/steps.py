"""`build`: patch, quantize, compile, and write the file only if it is worth copying to a board."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

import rkpatch
from rkpatch import Job, ModelSource, Options, PathLike, Progress, Target, Unfit, UsageError, is_quantized
from rkpatch_build.backend.interface import joined_settings, mixes, wide_precision
from rkpatch_build.backend.prequantized import is_prequantized
from rkpatch_build.output.destination import CompiledFile, Destination
from rkpatch_build.output.file_size import file_size_notes
from rkpatch_build.output.manifest import manifest
from rkpatch_build.output.report import BuildReport, Built
from rkpatch_build.pipeline.compilation import Compilation
from rkpatch_build.pipeline.configuration import Configuration, configure
from rkpatch_build.pipeline.draft import Draft, PlannedFile
from rkpatch_build.pipeline.dynamic_shapes import shared_graph
from rkpatch_build.toolchain import memory

LONGEST_LABEL = 80  # in a file's name

Shapes = Mapping[str, Sequence[int]]


def build(
    model: ModelSource,
    output: PathLike,
    *,
    input_shape: Shapes | Sequence[Shapes] = (),
    partial: bool = False,
    progress: Progress = lambda _: None,
    **keywords: Any,
) -> BuildReport:
    """Patch a model, compile it with the vendor's toolchain, and write it with its manifest and the compiler's log.

    `input_shape` may be a list of several sets of shapes. The other keywords are the fields of `Options` and the
    plugins' flags, such as `algorithm`, `vendor_config`, `min_cosine`, `timeout` and `ignore_memory`.
    Raises `UsageError` for bad input, and `Unfit` if the result would be useless; with `partial`, it is written first.
    """
    path, model_files = Path(output), rkpatch.data_files(model)

    def work(options: Options) -> BuildReport:
        samples = [Path(options.eval_dataset)] if options.extra.get("eval_dataset") else []
        destination = Destination(path, inputs=[*model_files, *options.files, *samples])
        return _build(_configure(options, partial, model), model, input_shape, destination, progress)

    return rkpatch.run_command("build", Options(**keywords), [*model_files, path], work)


def _build(
    config: Configuration,
    model: ModelSource,
    input_shape: Shapes | Sequence[Shapes],
    destination: Destination,
    progress: Progress,
) -> BuildReport:
    with tempfile.TemporaryDirectory(prefix="rkpatch-") as scratch:
        log = Path(scratch, "log")

        def draft_for(target: Target) -> Draft:
            configured = replace(config, target=target)
            jobs = _patch(configured, model, input_shape, progress)
            report = _start_report(configured, jobs)
            plan = _plan_files(configured, jobs, destination.path, report)
            draft = Draft(configured, report, plan, destination)
            _compile_files(draft, log)
            return draft

        draft = draft_for(config.target)
        draft = config.registry.hook.rkpatch_repair(draft=draft, draft_for=draft_for) or draft
        report, plan, files = draft.report, draft.plan, draft.files
        destination.write_log(log, report)
        if files and (config.partial or (report.ok and not report.problems)):
            _save_companions(plan, destination, report)  # first: no model is there without them
            destination.write_files(files, config.backend.suffix, report)

    _set_verdict(config, report)
    if not report.ok:
        raise Unfit(report)
    return report


def _configure(options: Options, partial: bool, model: ModelSource) -> Configuration:
    """Patching a large model takes long, so stop now if the compiler cannot even load its weights."""
    graph = rkpatch.load(model)
    config = configure(options, partial, is_prequantized(graph))
    name = "(in memory)" if isinstance(model, onnx.ModelProto) else str(model)
    report = BuildReport("build", name, config.target.name, config.toolchain.version, precision=config.precision)
    if not options.ignore_memory:
        memory.require_enough(config.backend, graph, 0, report)
    return config


def _patch(
    config: Configuration, model: ModelSource, input_shape: Shapes | Sequence[Shapes], progress: Progress
) -> list[Job]:
    """Patch the model once for each set of input shapes."""
    shape_sets = [input_shape] if isinstance(input_shape, Mapping) else list(input_shape) or [{}]
    skip = list(config.options.skip)
    if config.is_prequantized or (mixes(config.target, config.precision) and wide_precision(config.target) == "fp16"):
        skip.append("split_mixed_outputs")  # such outputs stay whole: with their own scale, or in float16
    options = config.options.replace(
        precision=config.precision, skip=skip, dataset_has_other_shapes=len(shape_sets) > 1
    )
    variants = config.registry.hook.rkpatch_variants(graph=rkpatch.load(model), options=options) or [{}]
    options_by_shape = (options.replace(input_shape=shapes, **changes) for changes in variants for shapes in shape_sets)
    return [
        rkpatch.patch(model, each, progress, registry=config.registry, target=config.target)
        for each in options_by_shape
    ]


def _start_report(config: Configuration, jobs: Sequence[Job]) -> BuildReport:
    """Continue the report of the first job that failed, or else of the first. Raises if it must not be compiled."""
    version, profiled = config.toolchain.version, config.target.toolkit_version
    shown = next((job for job in jobs if not job.report.ok), jobs[0])
    report = BuildReport.from_patch(shown.report, version, config.precision)
    if not report.ok and (not config.partial or report.verification.status == "failed"):
        raise Unfit(report)
    if config.is_prequantized:
        report.notes.append("the model comes quantized, so it is built with its own scales and is not calibrated")
        if config.options.precision not in (None, config.precision):
            report.warnings.append(f"--precision {config.options.precision} is not used: the model's own precision is.")
    if version != profiled:
        report.warnings.append(f"Toolkit {version} has no profile; that of {profiled} is used.")
    return report


def _plan_files(config: Configuration, jobs: Sequence[Job], path: Path, report: BuildReport) -> list[PlannedFile]:
    """One file for all sets of input shapes if that is possible, and otherwise one for each."""
    if len(jobs) == 1:
        return [PlannedFile(path, jobs[0].graph, jobs)]
    if not (config.backend.joins_shapes and config.target.settings.get("dynamic_shapes", True)):
        why = f"{config.target.name} has no dynamic shapes"
    elif any(map(_has_further_parts, jobs)):
        why = "each has its own parts for the host"
    elif len({tuple(value.name for value in job.graph.inputs) for job in jobs}) > 1 or "lengths" in report.extra:
        why = "they are different graphs"
    elif graph := shared_graph(jobs):
        report.notes.append(f"one dynamic model serves all {len(jobs)} sets of input shapes")
        return [PlannedFile(path, graph, jobs)]
    else:
        why = "no single patched graph is correct for all of them"
    report.notes.append(f"each set of input shapes gets its own file, since {why}")
    labels = ["_".join("x".join(map(str, value.shape)) for value in job.graph.inputs) for job in jobs]
    if len(set(labels)) < len(labels) or max(map(len, labels)) > LONGEST_LABEL:
        labels = [str(number) for number in range(1, len(jobs) + 1)]
    return [PlannedFile(path.with_stem(f"{path.stem}_{label}"), job.graph, [job]) for job, label in zip(jobs, labels)]


def _has_further_parts(job: Job) -> bool:
    return any(companion.is_needed for companion in job.gather_companions())


def _save_companions(plan: Sequence[PlannedFile], destination: Destination, report: BuildReport) -> None:
    by_file = [(planned.jobs[0], planned.path) for planned in plan if _has_further_parts(planned.jobs[0])]
    for job, path in by_file or [(plan[0].jobs[0], destination.path)]:
        job.save_companions(path, destination.inputs)
        report.companions += [name for name in job.report.companions if name not in report.companions]


def _compile_files(draft: Draft, log: Path) -> None:
    """Compile each in a scratch folder beside the log. Without --partial, stop at the first that fails."""
    config, report = draft.config, draft.report
    for planned in draft.plan:
        samples = _count_calibration_samples(config, planned)
        if not config.options.ignore_memory:
            memory.require_enough(config.backend, planned.jobs[0].graph, samples, report)
        shapes = [{value.name: list(value.shape) for value in job.graph.inputs} for job in planned.jobs]
        report.builds.append(built := Built(str(planned.path), shapes, precision=config.precision))
        compilation = Compilation(planned.graph, planned.jobs, built, config, log)
        compiled = config.registry.hook.rkpatch_compile(compilation=compilation)
        report.warnings += [warning for warning in compiled.warnings if warning not in report.warnings]
        draft.workarounds = joined_settings(draft.workarounds, compiled.workarounds)
        built.notes += file_size_notes(built, planned.graph)
        report.precision = report.builds[0].precision
        if compiled.layer_errors:
            report.extra |= {"layer_errors": compiled.layer_errors, "layer_errors_from": "the vendor's simulator"}
        if compiled.file:
            facts = manifest(config.backend, planned.jobs, compiled, built, report)
            config.registry.hook.rkpatch_manifest(jobs=planned.jobs, built=built, manifest=facts)
            report.min_runtime_version = facts.get("min_runtime_version")
            draft.files.append(CompiledFile(compiled.file, built, facts, compiled.source))
        if built.problems and not config.partial:
            break


def _count_calibration_samples(config: Configuration, planned: PlannedFile) -> int:
    if not is_quantized(config.precision) or config.is_prequantized:
        return 0
    if not (samples := max(len(job.dataset) for job in planned.jobs)):
        raise UsageError(f"No sample of the dataset has the shapes of {planned.path}. Add some, or use pictures.")
    return samples


def _set_verdict(config: Configuration, report: BuildReport) -> None:
    backend = config.backend
    if problems := report.problems:
        report.ok, report.next_step = False, ""
        place = f" at {problems[0].node}" if problems[0].node else ""
        report.verdict = f"The build failed{place}: {problems[0].cause.rstrip('.!')}."
    elif report.ok and backend.writes_kit:
        report.verdict = f"Prepared for {report.target}, but not compiled: rkpatch cannot run {backend.package}."
        script = shlex.quote(str(Path(report.builds[0].file, "convert.py")))
        report.next_step = f"Where you have {backend.package} {report.toolkit_version}, run: python {script}"
    elif report.ok:
        runtime = f", with runtime {version} or later" if (version := report.min_runtime_version) else ""
        report.verdict = f"Built for {report.target}{runtime}."
    if not report.ok and report.log:
        report.next_step = f"{report.next_step} The compiler's log is {report.log}".strip()
