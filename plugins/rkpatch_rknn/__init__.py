"""Rockchip's chips, and the backend for rknn-toolkit2."""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Any

import rkpatch
from rkpatch_build import Backend, Diagnosis, find_toolchains
from rkpatch_profiles import read_profile
from rkpatch_rknn.attributes import write_expected_defaults
from rkpatch_rknn.backend import Rknn2
from rkpatch_rknn.config import BATCH_SIZE
from rkpatch_rknn.diagnoses import CONVERSION, ON_THE_BOARD
from rkpatch_rknn.file_size import folded_time, long_kernel, repack_tall_inputs, tall_input
from rkpatch_rknn.inputs_outputs import (
    drop_unused_inputs,
    fold_products_with_zero,
    give_scalars_an_axis,
    name_passed_inputs,
)
from rkpatch_rknn.toolkit1_backend import Rknn1


@rkpatch.hookimpl
def rkpatch_targets() -> list[rkpatch.Target]:
    installed = []
    with contextlib.suppress(rkpatch.UsageError):  # only `build` needs the toolchain, and says what is wrong with it
        installed = [toolchain.version for toolchain in find_toolchains(Rknn2())[:1]]
    return [dataclasses.replace(target, installed=target.toolkit_version in installed) for target in _profiles()]


@rkpatch.hookimpl
def rkpatch_flags() -> list[rkpatch.Flag]:
    help_ = "Samples in one run, for an NPU with several cores."
    return [rkpatch.Flag(BATCH_SIZE, help_, int, metavar="N", commands=["build"], panel="The compiler")]


@rkpatch.hookimpl
def rkpatch_configure(options: rkpatch.Options) -> dict[str, Any] | None:
    size = options.extra.get(BATCH_SIZE)
    return None if size is None else {"vendor_config": {**(options.vendor_config or {}), BATCH_SIZE: size}}


@rkpatch.hookimpl
def rkpatch_backends() -> list[Backend]:
    return [Rknn2(), Rknn1()]


@rkpatch.hookimpl
def rkpatch_diagnoses() -> list[Diagnosis]:
    return [*CONVERSION, *ON_THE_BOARD]


@rkpatch.hookimpl
def rkpatch_checks(target: rkpatch.Target) -> list[rkpatch.Check]:
    return [folded_time, long_kernel, tall_input] if target.toolchain == Rknn2.name else []


@rkpatch.hookimpl
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [
        fold_products_with_zero,
        name_passed_inputs,
        drop_unused_inputs,
        give_scalars_an_axis,
        repack_tall_inputs,
        write_expected_defaults,
    ]


@functools.cache
def _profiles() -> list[rkpatch.Target]:
    folder = Path(__file__).with_name("profiles")
    paths = [*folder.glob("*.toml"), *folder.glob("toolkit1/*.toml")]
    return [read_profile(path, check=False) for path in sorted(paths, key=lambda path: path.name)]
