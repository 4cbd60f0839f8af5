"""VeriSilicon's chips, and the backend for acuitylite."""

from pathlib import Path

import rkpatch
from rkpatch_acuity.backend import Acuity
from rkpatch_acuity.diagnoses import DIAGNOSES
from rkpatch_acuity.safe_names import part_similar_names
from rkpatch_build import Diagnosis
from rkpatch_profiles import read_profile


@rkpatch.hookimpl
def rkpatch_targets() -> list[rkpatch.Target]:
    return [read_profile(path, check=False) for path in sorted(Path(__file__).with_name("profiles").glob("*.toml"))]


@rkpatch.hookimpl
def rkpatch_backends() -> list[Acuity]:
    return [Acuity()]


@rkpatch.hookimpl
def rkpatch_diagnoses() -> list[Diagnosis]:
    return DIAGNOSES


@rkpatch.hookimpl(trylast=True)  # once no other pass makes names
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [part_similar_names]
