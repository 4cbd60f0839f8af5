"""What all vendors' backends share: toolchains, their processes, calibration data and the manifest."""

import rkpatch
from rkpatch_build.backend.input_files import TO_CHANNELS_LAST, SampleSets
from rkpatch_build.backend.interface import (
    Backend,
    Compiled,
    Layer,
    LayerError,
    Problem,
    Release,
    Task,
    Toolchain,
    Variant,
    all_backends,
    joined_settings,
    mixes,
    settings_for,
    usual_quantization,
    wide_precision,
)
from rkpatch_build.backend.zero_points import move_zero_points
from rkpatch_build.commands import build_command, toolchain_commands
from rkpatch_build.flags import FLAGS
from rkpatch_build.logs.diagnoses import (
    ABORT,
    APPLY,
    BUILD,
    NORMALIZED,
    OUT_OF_MEMORY,
    REDUCE,
    WRITE_A_RULE,
    Diagnosis,
    Log,
    Sighting,
    all_diagnoses,
    by_name,
    is_blocked,
)
from rkpatch_build.logs.log_parser import (
    clean_log,
    last_error,
    last_exception,
    names_of,
    node_behind,
    without_particulars,
)
from rkpatch_build.logs.pattern_search import Facts
from rkpatch_build.output.manifest import preparation_of
from rkpatch_build.output.report import BuildReport, Built, OutputAccuracy, Round
from rkpatch_build.pipeline.compilation import Attempt, Compilation, Hooks
from rkpatch_build.pipeline.configuration import Configuration
from rkpatch_build.pipeline.draft import Draft
from rkpatch_build.pipeline.steps import build
from rkpatch_build.probe.small_graph_compiler import Bench
from rkpatch_build.toolchain.environments import find_toolchains
from rkpatch_build.toolchain.exit_status import Exit, problems_in, unknown_errors
from rkpatch_build.toolchain.process import run_driver, run_each, run_task
from rkpatch_build.toolchain.simulator import Simulator

__all__ = [
    "APPLY",
    "BUILD",
    "NORMALIZED",
    "REDUCE",
    "TO_CHANNELS_LAST",
    "WRITE_A_RULE",
    "Attempt",
    "Backend",
    "Bench",
    "BuildReport",
    "Built",
    "Compilation",
    "Compiled",
    "Configuration",
    "Diagnosis",
    "Draft",
    "Exit",
    "Facts",
    "Layer",
    "LayerError",
    "Log",
    "OutputAccuracy",
    "Problem",
    "Release",
    "Round",
    "SampleSets",
    "Sighting",
    "Simulator",
    "Task",
    "Toolchain",
    "Variant",
    "all_backends",
    "all_diagnoses",
    "build",
    "by_name",
    "clean_log",
    "find_toolchains",
    "is_blocked",
    "joined_settings",
    "last_error",
    "last_exception",
    "mixes",
    "move_zero_points",
    "names_of",
    "node_behind",
    "preparation_of",
    "problems_in",
    "run_driver",
    "run_each",
    "run_task",
    "settings_for",
    "unknown_errors",
    "usual_quantization",
    "wide_precision",
    "without_particulars",
]


@rkpatch.hookimpl
def rkpatch_addhooks() -> list[object]:
    return [Hooks]


@rkpatch.hookimpl(trylast=True)
def rkpatch_diagnoses() -> list[Diagnosis]:
    return [OUT_OF_MEMORY, ABORT]


@rkpatch.hookimpl
def rkpatch_commands() -> list[rkpatch.Command]:
    return [rkpatch.Command("build", build_command, build), rkpatch.Command("toolchain", toolchain_commands)]


@rkpatch.hookimpl
def rkpatch_flags() -> list[rkpatch.Flag]:
    return FLAGS


@rkpatch.hookimpl
def rkpatch_sections(report: rkpatch.Report) -> list[rkpatch.Section]:
    return report.describe_files() if isinstance(report, BuildReport) else []


@rkpatch.hookimpl
def rkpatch_fitted(job: rkpatch.Job) -> None:
    rkpatch_finish(job.report)


@rkpatch.hookimpl
def rkpatch_finish(report: rkpatch.Report) -> None:
    """Every report has these keys, whether or not the layers were measured."""
    report.extra.setdefault("layer_errors", [])
    report.extra.setdefault("layer_errors_from", "")
