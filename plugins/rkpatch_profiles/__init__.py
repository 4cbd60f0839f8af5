"""Target profiles: a chip's operators and limits, written as data."""

from collections.abc import Callable
from pathlib import Path

import rkpatch
from rkpatch_profiles.reader import read_profile

__all__ = ["read_profile"]


@rkpatch.hookimpl(trylast=True)
def rkpatch_read_profile(path: Path, find: Callable[[str], rkpatch.Target]) -> rkpatch.Target:
    return read_profile(path, find)
