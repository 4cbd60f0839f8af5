"""Replace a folder that an earlier build wrote in one step, and keep the files that the user added to it."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from rkpatch import UsageError


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def contents(folder: Path) -> dict[str, str]:
    """For the manifest, by which the next build tells its own files from the user's."""
    return {path.relative_to(folder).as_posix(): sha256(path) for path in sorted(folder.rglob("*")) if path.is_file()}


def check_place(folder: Path, inputs: Collection[Path]) -> None:
    place = folder.resolve()
    if place.exists() and not place.is_dir():
        raise UsageError(f"{folder} is not a folder. Move it, or choose another output.")
    for path in inputs:
        if path.resolve().is_relative_to(place):
            raise UsageError(f"The input {path} is in {folder}, which this build replaces. Choose another output.")


def swap_in(source: Path, folder: Path, product: str, inputs: Collection[Path]) -> list[str]:
    """`product` is the file that a script in the folder writes; `product`.json lists its files. Returns warnings."""
    check_place(folder, inputs)
    place = folder.resolve()
    names = (place.with_name(f"{place.name}.old{number}") for number in itertools.count(1))
    old = next(name for name in names if not os.path.lexists(name))  # in plain view, should this run be killed
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".rkpatch-", dir=place.parent) as scratch:
            draft = shutil.copytree(source, Path(scratch, "folder"))
            if replaces := place.exists():
                shutil.copymode(place, draft)  # a private folder stays private
                place.rename(old)
            draft.rename(place)
        if replaces:
            written = _remove_own_files(old, product)
            _carry_over(old, place, but=(product, f"{product}.json", *written))
    except OSError as error:
        moved = f" The earlier files are in {old}." if old.exists() else ""
        raise UsageError(
            f"Cannot write {folder}: {error.strerror or error}. Make room, or choose another output.{moved}"
        ) from error
    left = sorted(path.name for path in old.iterdir()) if old.exists() else []
    return [f"{old} keeps what was compiled or edited in the earlier folder: {', '.join(left)}."] if left else []


def _remove_own_files(folder: Path, product: str) -> list[str]:
    """Those that are still as a build wrote them. A compiled model keeps its manifest. Returns all that it wrote."""
    manifest = folder / f"{product}.json"
    try:
        written = dict(json.loads(manifest.read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return []
    for path in list(folder.rglob("*")):
        if (digest := written.get(path.relative_to(folder).as_posix())) and path.is_file() and sha256(path) == digest:
            path.unlink()
    if not (folder / product).exists():
        manifest.unlink()
    return list(written)


def _carry_over(old: Path, new: Path, but: Collection[str] = ()) -> None:
    """Move each file whose name is free in the new folder."""
    for path in list(old.iterdir()):
        if not (moved := new / path.name).exists() and path.name not in but:
            path.rename(moved)
        elif moved.is_dir() and path.is_dir() and not path.is_symlink():
            _carry_over(path, moved)
    with contextlib.suppress(OSError):  # not empty
        old.rmdir()
