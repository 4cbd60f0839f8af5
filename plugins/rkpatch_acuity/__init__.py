"""VeriSilicon's chips."""

from pathlib import Path

import rkpatch


@rkpatch.hookimpl
def rkpatch_targets() -> list[rkpatch.Target]:
    return [rkpatch.read_profile(path) for path in sorted(Path(__file__).with_name("profiles").glob("*.toml"))]
