"""From a vendor's errors to the node at fault: `explain`, `reduce`, and the report as a page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rkpatch
from rkpatch import Command, Job, Node, Options, Report, Rewrite, Section
from rkpatch_diagnose.explain_log import explain, explain_command
from rkpatch_diagnose.layer_errors import estimate_layer_errors
from rkpatch_diagnose.page import REPORT, check_page_path, write_page
from rkpatch_diagnose.reduce_model import ReduceReport, reduce, reduce_command
from rkpatch_diagnose.sketches import draw_first_of_kind


@rkpatch.hookimpl
def rkpatch_commands() -> list[Command]:
    return [
        Command("explain", explain_command, explain),
        Command("reduce", reduce_command, reduce),
        Command("write_page", None, write_page),
    ]


@rkpatch.hookimpl
def rkpatch_flags() -> list[rkpatch.Flag]:
    return [REPORT]


@rkpatch.hookimpl
def rkpatch_configure(options: Options, files: Sequence[Path]) -> dict[str, Any] | None:
    if options.report is None:
        return None
    check_page_path(Path(options.report), files)
    return {"measure_layers": True}


@rkpatch.hookimpl(trylast=True)
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [estimate_layer_errors]


@rkpatch.hookimpl
def rkpatch_rewritten(job: Job, rewrite: Rewrite, before: Sequence[Node], after: Sequence[Node]) -> None:
    draw_first_of_kind(job, rewrite, before, after)


@rkpatch.hookimpl
def rkpatch_sections(report: Report) -> list[Section]:
    return report.describe_piece() if isinstance(report, ReduceReport) else []


@rkpatch.hookimpl(trylast=True)  # so that the page shows what the others add
def rkpatch_finish(report: Report, options: Options) -> None:
    if options.report is not None:
        write_page(report, options.report)
        report.companions.append(str(options.report))
