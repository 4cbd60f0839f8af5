"""Find a dataset's files: in a folder, or in a list as people save it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rkpatch import UsageError

PICTURES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
ARRAYS = {".npy", ".npz"}
SAMPLES = PICTURES | ARRAYS
# A path ends with a known suffix, so it may hold spaces and commas.
PATH_END = re.compile(rf"""(?:{"|".join(map(re.escape, sorted(SAMPLES)))})["']?(?=[\s,;]|$)""", re.IGNORECASE)

Entry = tuple[Path, ...]  # the files of one sample


def list_samples(path: Path, inputs: list[str]) -> list[Entry]:
    if path.is_dir():
        entries = [(file,) for file in sorted(_search(path, set()))]
    elif path.suffix.lower() in SAMPLES and path.is_file():
        entries = [(path,)]
    else:
        return _read_list(path, inputs)
    if not entries:
        raise UsageError(f"The dataset {path} has no pictures, .npy or .npz files. Check the folder.")
    if len(inputs) > 1 and any(file.suffix.lower() != ".npz" for (file,) in entries):
        raise UsageError(
            f"The model has {len(inputs)} inputs ({', '.join(inputs)}). Give a list with {len(inputs)} files "
            "on each line, or .npz files with an array for each input."
        )
    return list(entries)


def _search(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, and each folder is searched once."""
    seen.add(folder.resolve())
    for path in sorted(folder.glob("[!.]*"), key=lambda path: (path.is_symlink(), path)):
        if path.is_dir() and path.resolve() not in seen:
            yield from _search(path, seen)
        elif path.suffix.lower() in SAMPLES and path.is_file():
            yield path


def _read_list(path: Path, inputs: list[str]) -> list[Entry]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise UsageError(f"Cannot read the dataset {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"The dataset list {path} is not UTF-8 text. Save it as UTF-8.") from error
    entries = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if line.strip(",;") and not line.startswith("#"):
            place = f"Line {number} of {path}"
            files = _files(line, path, place)
            if len(files) != len(inputs) and [file.suffix.lower() for file in files] != [".npz"]:
                raise UsageError(
                    f"{place} names {len(files)} pictures or arrays, but the model needs {len(inputs)}: "
                    f"one for each of {', '.join(inputs)}. The line is: {line[:200]}"
                )
            entries.append(files)
    if not entries:
        raise UsageError(f"The dataset list {path} names no samples. Put one on each line.")
    return entries


def _files(line: str, listing: Path, place: str) -> Entry:
    """The files that a line names. What follows the last one is a label."""
    files, start, missing = [], 0, ""
    for end in PATH_END.finditer(re.split(r"\s#\s", line)[0]):
        text = line[start : end.end()].lstrip(" \t,;").strip("\"'")
        if found := _locate(text, listing):
            files.append(found)
            start, missing = end.end(), ""
        else:
            missing = missing or text
    if missing:
        raise UsageError(f"{place} names {missing}, which is not there. Paths count from the list's folder.")
    return tuple(files)


def _locate(text: str, listing: Path) -> Path | None:
    # The vendors' tools look beside the list; lists made by `find` or `ls` count from the working directory.
    spellings = (os.path.expanduser(spelling) for spelling in (text, text.replace("\\", "/")))  # noqa: PTH111
    candidates = (folder / spelling for spelling in spellings for folder in (listing.parent, Path()))
    return next(filter(os.path.isfile, candidates), None)
