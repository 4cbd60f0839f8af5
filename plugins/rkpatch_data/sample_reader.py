"""Read the files of one sample."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from rkpatch import Sample, UsageError
from rkpatch_data.feeds import Feed
from rkpatch_data.sample_files import PICTURES, Entry

UNREADABLE = (OSError, ValueError, EOFError, SyntaxError, zipfile.BadZipFile, Image.DecompressionBombError)


def read_sample(feeds: Sequence[Feed], entry: Entry) -> Sample:
    """One sample as a board's program would pass it."""
    sample, names = {}, [feed.name for feed in feeds]
    for position, feed in enumerate(feeds):
        with _naming(path := entry[position % len(entry)]):
            is_picture = path.suffix.lower() in PICTURES
            sample[feed.name] = (
                feed.from_picture(path) if is_picture else feed.from_array(_array(entry, names, feed.name))
            )
    return sample


def stored_arrays(names: Sequence[str], entry: Entry) -> Sample:
    """A sample's arrays as they are, by the inputs that they are for. Pictures are left out."""
    arrays = {}
    for position, name in enumerate(names):
        with _naming(path := entry[position % len(entry)]):
            if path.suffix.lower() not in PICTURES:
                arrays[name] = _array(entry, names, name)
    return arrays


def picture_size(path: Path) -> tuple[int, int]:
    """Its height and width."""
    with _naming(path), Image.open(path) as picture:
        return picture.height, picture.width


def _array(entry: Entry, names: Sequence[str], name: str) -> np.ndarray:
    position = names.index(name)
    loaded = np.load(entry[position % len(entry)])
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        only = loaded.files if len(loaded.files) == len(names) == 1 else ()
        keys = [name, f"arr_{position if len(entry) < len(names) else 0}", *only]
        if (key := next((key for key in keys if key in loaded), None)) is None:
            raise ValueError(f"it has no array called {name}, only {', '.join(loaded.files)}")
        return loaded[key]


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise UsageError(f"Cannot use the sample {path}: {error}. Fix it, or take it out.") from error
