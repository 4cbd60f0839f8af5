"""The samples of a run: the user's, read one at a time, or noise where there are none."""

from __future__ import annotations

import copy
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from rkpatch import Bounds, Flag, Job, Options, Sample, UsageError, Value, Variable, bounds, noise
from rkpatch_data.feeds import Feed, OtherShape, feeds_of
from rkpatch_data.sample_files import PICTURES, list_samples

UNREADABLE = (OSError, ValueError, EOFError, SyntaxError, zipfile.BadZipFile, Image.DecompressionBombError)
OTHER_SHAPES = Flag(
    "dataset_has_other_shapes", "Skip arrays of another shape, as a build for several shapes must.", python_only=True
)


class Dataset:
    """Its length is 0 if the user gave none."""

    def __init__(self, inputs: Sequence[Value], options: Options) -> None:
        for value in inputs:
            if value.known_dtype is None:
                raise UsageError(
                    f"The input {value.name} is not a plain tensor. Export the model with tensors as inputs."
                )
        self._inputs, self.feeds = inputs, feeds_of(inputs, options)
        names = [feed.name for feed in self.feeds]
        self.entries = [] if options.dataset is None else list_samples(Path(options.dataset), names)
        self._skips_other_shapes = options.extra.get(OTHER_SHAPES.name)

    @cached_property
    def noise(self) -> Sample:
        """A raw sample that the model takes, for use when the user gave none."""
        return self.raw_noise()

    def check(self, progress: Callable[[str], None]) -> None:
        """Read every sample once, so that a bad one is named before the slow work."""
        fitting = []
        for index, entry in enumerate(self.entries):
            progress(f"Reading sample {index + 1} of {len(self)}")
            try:
                self.raw(index)
                fitting.append(entry)
            except UsageError as error:
                if not (self._skips_other_shapes and isinstance(error.__cause__, OtherShape)):
                    raise
        self.entries = fitting

    def takes_pictures(self, feed: Feed) -> bool:
        position = [known.name for known in self.feeds].index(feed.name)
        return feed.std is not None or any(
            files[position % len(files)].suffix.lower() in PICTURES for files in self.entries
        )

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Sample]:
        return self.samples(len(self))

    def subset(self, indices: Iterable[int]) -> Dataset:
        """The same dataset with only these samples."""
        other = copy.copy(self)
        other.entries = [self.entries[index] for index in indices]
        return other

    def spread(self, most: int) -> list[int]:
        """The indices of up to `most` samples from all over the dataset."""
        return np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int).tolist()

    def samples(self, most: int) -> Iterator[Sample]:
        return (self.normalize(self.raw(index)) for index in self.spread(most))

    def normalize(self, raw: Sample) -> Sample:
        return {feed.name: feed.normalize(raw[feed.name]) for feed in self.feeds}

    def raw(self, index: int) -> Sample:
        """One sample as a board's program would pass it."""
        files, sample = self.entries[index], {}
        for position, feed in enumerate(self.feeds):
            path = files[position % len(files)]
            try:
                sample[feed.name] = self._read(path, feed, position if len(files) < len(self.feeds) else 0)
            except UNREADABLE as error:
                raise UsageError(f"Cannot use the sample {path}: {error}. Fix it, or take it out.") from error
        return sample

    def raw_noise(self, seed: int = 0, low: float = -1.0) -> Sample:
        """A made-up sample. An input with a normalisation gets bytes, as from a picture."""
        return {
            feed.name: noise(Variable(feed.name, np.dtype(np.uint8), feed.shape), seed)
            if feed.std
            else _as_bounded(noise(value, seed, low), value)
            for feed, value in zip(self.feeds, self._inputs)
        }

    def _read(self, path: Path, feed: Feed, position: int) -> np.ndarray:
        if path.suffix.lower() in PICTURES:
            return feed.from_picture(path)
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return feed.from_array(loaded)
        with loaded:
            keys = [feed.name, f"arr_{position}", *(loaded.files if len(loaded.files) == len(self.feeds) == 1 else ())]
            if (key := next((key for key in keys if key in loaded), None)) is None:
                raise ValueError(f"it has no array called {feed.name}, only {', '.join(loaded.files)}")
            return feed.from_array(loaded[key])


def _as_bounded(array: np.ndarray, value: Value) -> np.ndarray:
    """Noise for a mask of 0 and 1 holds only those."""
    is_switch = bounds(value) == Bounds(0, 1, is_whole=True) and value.dtype != bool
    return np.asarray(array > 0, array.dtype) if is_switch else array


def dataset_of(job: Job) -> Dataset:
    """`job.dataset`, for a type checker. The core knows only the part of it that verification needs."""
    return cast(Dataset, job.dataset)
