"""`check` and `apply`, from Python."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from rkpatch.errors import UsageError
from rkpatch.io import reader, writer
from rkpatch.io.reader import ModelSource
from rkpatch.job.job import Progress
from rkpatch.job.report import Report, Unfit
from rkpatch.options.options import Options, PathLike
from rkpatch.pipeline import driver
from rkpatch.target.findings import Severity


def check(model: ModelSource, *, progress: Progress = lambda _: None, **options: Any) -> Report:
    """Say what stands in a model's way, and whether `apply` mends it. `report.ok` means that it runs as it is.

    The keywords are the fields of `Options`.
    """
    job = driver.patch(model, Options(**options), progress)
    report = job.report
    report.command, report.graph = "check", None
    blockers = [obstacle for obstacle in report.obstacles if obstacle.severity is Severity.BLOCKER]
    if report.ok and (blockers or any(job.companions.values())):
        report.ok, report.verdict = False, f"The model does not run on {report.target} as it is."
        report.next_step = "`rkpatch apply`, with the same options and -o OUT, mends all that blocks it."
    elif report.ok:
        report.verdict = f"The model runs on {report.target} as it is."
    return report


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

    The keywords are the fields of `Options`. Raises `UsageError` for bad input, and `Unfit` if the model cannot be
    made to run; with `partial`, what could be mended is saved first. A model that is wrong is never saved.
    """
    path, chosen = Path(output) if output else _path_of(model) if in_place else None, Options(**options)
    inputs = [*reader.data_files(model), *chosen.files]
    if path:
        writer.check_model_destination(path, [file for file in inputs if not (in_place and file == _path_of(model))])
    elif chosen.split:
        raise UsageError("A split model is several files, so it needs an output path.")
    job = driver.patch(model, chosen, progress)
    report = job.report
    if not report.ok and partial and any(job.graph.opset not in node.opsets for node in job.graph.nodes):
        job = driver.at_own_opset(job, model)
        for field in ("opset_after", "nodes_after", "rewrites", "verification"):
            setattr(report, field, getattr(job.report, field))
        report.warnings.append(f"The partial result keeps opset {job.graph.opset}: not every node has another form.")
    is_valid = all(job.graph.opset in node.opsets for node in job.graph.nodes)
    if not (report.ok or (partial and is_valid and job.report.verification.status != "failed")):
        report.graph = None
    elif path:
        progress("Saving")
        job.save_companions(path, inputs)
        writer.save(job.graph, path)
        report.output, report.graph = str(path), reader.load(path) if in_place else job.graph
    else:
        report.graph = job.graph
    if not report.ok:
        raise Unfit(report)
    return report


def _path_of(model: ModelSource) -> Path | None:
    return Path(model) if isinstance(model, (str, os.PathLike)) else None
