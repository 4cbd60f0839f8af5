"""What all vendors' backends share: toolchains, their processes, calibration data, accuracy and the manifest."""

import rkpatch
from rkpatch_build.backend import Backend, Compiled, Layer, Problem, Release, Task, Variant
from rkpatch_build.building import build
from rkpatch_build.commands import build_command, toolchain_commands
from rkpatch_build.logs import clean_log, last_error, names_of, node_behind
from rkpatch_build.process import Exit, failure, run_driver, run_each
from rkpatch_build.splitting import split_mixed_outputs
from rkpatch_build.toolchains import Toolchain, find_toolchains

__all__ = [
    "Backend",
    "Compiled",
    "Exit",
    "Layer",
    "Problem",
    "Release",
    "Task",
    "Toolchain",
    "Variant",
    "build",
    "clean_log",
    "failure",
    "find_toolchains",
    "last_error",
    "names_of",
    "node_behind",
    "run_driver",
    "run_each",
]


@rkpatch.hookimpl
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [split_mixed_outputs]


@rkpatch.hookimpl
def rkpatch_commands() -> list[rkpatch.Command]:
    return [rkpatch.Command("build", build_command, build), rkpatch.Command("toolchain", toolchain_commands)]
