"""How long a model takes on the NPU: from the compiler's layer table, or from shapes alone."""

from collections.abc import Sequence
from typing import Any

import rkpatch
from rkpatch import Job, Node, Report, Section, StashKey, Target
from rkpatch_build import Built
from rkpatch_timing.compiled import work_of_layer
from rkpatch_timing.estimate import Estimate, Time, from_shapes, from_table
from rkpatch_timing.rates import Rates, Work
from rkpatch_timing.shapes import ShapeModel

__all__ = ["Estimate", "Rates", "ShapeModel", "Time", "Work", "work_of_layer"]

BEFORE = StashKey[tuple[list[Node], Estimate]]()  # the simplified model


@rkpatch.hookimpl(trylast=True)
def rkpatch_timer(target: Target, precision: str) -> ShapeModel | None:
    rates = Rates.of(target)
    return ShapeModel(rates, 2 if precision.endswith("16") else 1) if rates else None


@rkpatch.hookimpl
def rkpatch_simplified(job: Job) -> None:
    if model := rkpatch_timer(job.target, job.precision):
        job.stash[BEFORE] = list(job.graph.nodes), from_shapes(model, job)


@rkpatch.hookimpl
def rkpatch_fitted(job: Job) -> None:
    rkpatch_finish(job.report)
    if not job.report.ok or not (model := rkpatch_timer(job.target, job.precision)):
        return
    nodes, before = job.stash[BEFORE]
    if (after := before if nodes == job.graph.nodes else from_shapes(model, job)).kinds:
        job.report.extra |= {"time": Time(job.precision, model.rates.error, before, after), "estimated_ms": after.ms}


@rkpatch.hookimpl
def rkpatch_finish(report: Report) -> None:
    """Every report has these keys, also for a target with no rates."""
    report.extra.setdefault("time", None)
    report.extra.setdefault("estimated_ms", None)


@rkpatch.hookimpl
def rkpatch_manifest(jobs: Sequence[Job], built: Built, manifest: dict[str, Any]) -> None:
    facts, rates = jobs[0].report.extra, Rates.of(jobs[0].target)
    estimate = from_table(rates, built.layers) if rates and built.layers else Estimate(None, {}, {})
    manifest |= {
        "estimated_ms": estimate.ms,
        "estimate_error": rates and rates.error,
        "estimate_caveats": estimate.caveats,
    }
    if facts["time"] and estimate.kinds:
        facts["time"].compiled, facts["estimated_ms"] = estimate, estimate.ms


@rkpatch.hookimpl(trylast=True)
def rkpatch_sections(report: Report) -> list[Section]:
    return [Section("Time", list(time.lines()))] if (time := report.extra.get("time")) else []
