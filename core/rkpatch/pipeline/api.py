"""`check` and `apply`, from Python."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rkpatch.errors import UsageError
from rkpatch.io import reader, writer
from rkpatch.io.reader import ModelSource
from rkpatch.job.job import Job, Progress
from rkpatch.job.report import Report, Unfit
from rkpatch.options.options import Options, PathLike
from rkpatch.pipeline.driver import patch
from rkpatch.pipeline.invocation import run_command
from rkpatch.pipeline.registry import Registry
from rkpatch.target.findings import Severity


def check(model: ModelSource, *, progress: Progress = lambda _: None, **options: Any) -> Report:
    """List a model's problems, and say whether `apply` fixes them. `report.ok` means that it runs as it is.

    The keywords are the fields of `Options`, and the plugins' flags.
    """

    def work(chosen: Options) -> Report:
        try:
            job = patch(model, chosen, progress)
        except Unfit as failure:  # a pass has found that there is nothing to go on with
            failure.report.command = "check"
            return failure.report
        report = job.report
        report.command, report.graph = "check", None
        has_blockers = any(obstacle.severity is Severity.BLOCKER for obstacle in report.obstacles)
        if report.ok and (has_blockers or _needs_several_files(job)):
            report.ok, report.verdict = False, f"The model does not run on {report.target} as it is."
            report.next_step = "`rkpatch apply`, with the same options and -o OUT, fixes all that blocks it."
        elif report.ok:
            report.verdict = f"The model runs on {report.target} as it is."
        return report

    return run_command("check", Options(**options), reader.data_files(model), work)


def apply(
    model: ModelSource,
    output: PathLike | None = None,
    *,
    partial: bool = False,
    in_place: bool = False,
    progress: Progress = lambda _: None,
    **options: Any,
) -> Report:
    """Rewrite a model to fit a target, verify it, and save it to `output`, or keep it for `report.to_onnx()`.

    The keywords are the fields of `Options`, and the plugins' flags. Raises `UsageError` for bad input, and `Unfit`
    if the model cannot be made to run; with `partial`, what could be fixed is saved first. A model that is wrong is
    never saved.
    """
    source = Path(model) if isinstance(model, (str, os.PathLike)) else None
    path, model_files = Path(output) if output else source if in_place else None, reader.data_files(model)

    def work(chosen: Options) -> Report:
        inputs = [*model_files, *chosen.files]
        if path:
            writer.check_model_destination(path, [file for file in inputs if not (in_place and file == source)])
            _refuse_compiled_suffix(path)
        job = patch(model, chosen, progress)
        if not job.report.ok and partial and not _has_one_opset(job):
            job = _at_own_opset(job, model, chosen)
        report = job.report
        if report.ok or (partial and _has_one_opset(job) and report.verification.status != "failed"):
            _deliver(job, path, inputs, in_place)
        else:
            report.graph = None
        if not report.ok:
            raise Unfit(report)
        return report

    return run_command("apply", Options(**options), [*model_files, *filter(None, [path])], work)


def _refuse_compiled_suffix(path: Path) -> None:
    backends = Registry.current().gather("rkpatch_backends", object)
    if any(path.suffix.lower() == getattr(backend, "suffix", None) for _, backend in backends):
        raise UsageError(f"{path} would be an ONNX file. Name an .onnx file with -o, or compile with `rkpatch build`.")


def _deliver(job: Job, path: Path | None, inputs: Sequence[Path], in_place: bool) -> None:
    if path is None and _needs_several_files(job):
        raise UsageError("The result is several files, so it needs an output path.")
    job.report.graph = job.graph
    if path:
        job.progress("Saving")
        job.save_companions(path, inputs)
        writer.save(job.graph, path)
        job.report.output, job.report.graph = str(path), reader.load(path) if in_place else job.graph


def _needs_several_files(job: Job) -> bool:
    return any(companion.is_needed for companion in job.gather_companions())


def _has_one_opset(job: Job) -> bool:
    return all(job.graph.opset in node.opsets for node in job.graph.nodes)


def _at_own_opset(job: Job, model: ModelSource, options: Options) -> Job:
    """Patch again without a change of opset, for a partial result. The report still says what blocks the first try."""
    report, opset = job.report, job.report.opset_before
    target = dataclasses.replace(job.target, min_opset=opset, max_opset=opset, max_ir_version=None)
    again = patch(model, options.replace(opset=opset), job.progress, target=target)
    for field in ("opset_after", "nodes_after", "rewrites", "verification", "split_outputs"):
        setattr(report, field, getattr(again.report, field))
    report.warnings.append(f"The partial result keeps opset {opset}: not every node has another form.")
    return dataclasses.replace(again, report=report)
