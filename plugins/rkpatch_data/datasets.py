"""The samples of a run: the user's, read one at a time, or noise where there are none."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from rkpatch import Bounds, Flag, Job, Options, Sample, UsageError, Value, Variable, bounds, noise
from rkpatch_data.feeds import Feed, OtherShape
from rkpatch_data.roles import feeds_of
from rkpatch_data.sample_files import PICTURES, list_samples
from rkpatch_data.sample_reader import read_sample, stored_arrays

KNOWN_NOISE = Flag("known_noise", "Values for inputs that noise does not suit.", str, parse=dict, python_only=True)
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
        names = [value.name for value in inputs]
        self.entries = [] if options.dataset is None else list_samples(Path(options.dataset), names)
        self._given_pictures = {
            name for entry in self.entries for name, path in zip(names, entry) if path.suffix.lower() in PICTURES
        }
        first = stored_arrays(names, self.entries[0]) if self.entries else {}
        given_bytes = {name for name, array in first.items() if array.dtype == np.uint8}
        self._inputs, self.feeds = inputs, feeds_of(inputs, options, self._given_pictures, given_bytes)
        for feed in () if self.entries else self.feeds:
            feed.check_suits_bytes()
        self._known_noise: Sample = options.extra.get(KNOWN_NOISE.name) or {}
        self._skips_other_shapes = options.extra.get(OTHER_SHAPES.name)

    @cached_property
    def noise(self) -> Sample:
        """A raw sample that the model takes, for use when the user gave none."""
        return self.raw_noise()

    def check(self, progress: Callable[[str], None]) -> None:
        """Read every sample once, so that a bad one is named before the slow work."""
        fitting, not_bytes = [], set[str]()
        for index, entry in enumerate(self.entries):
            progress(f"Reading sample {index + 1} of {len(self)}")
            try:
                not_bytes |= {name for name, array in self.raw(index).items() if array.dtype != np.uint8}
                fitting.append(entry)
            except UsageError as error:
                if not (self._skips_other_shapes and isinstance(error.__cause__, OtherShape)):
                    raise
        self.entries = fitting
        for index, feed in enumerate(self.feeds):
            if fitting and feed.channel_axis is not None and feed.name not in not_bytes:
                self.feeds[index] = replace(feed, takes_bytes=True)

    def takes_pictures(self, feed: Feed) -> bool:
        return feed.std is not None or feed.name in self._given_pictures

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
        return read_sample(self.feeds, self.entries[index])

    def raw_noise(self, seed: int = 0, low: float = -1.0) -> Sample:
        """A made-up sample. An input with a normalisation gets bytes, as from a picture."""
        return {
            feed.name: noise(Variable(feed.name, np.dtype(np.uint8), feed.shape), seed)
            if feed.std
            else _as_bounded(noise(value, seed, low), value)
            for feed, value in zip(self.feeds, self._inputs)
        } | (self._known_noise if seed == 0 else {})


def _as_bounded(array: np.ndarray, value: Value) -> np.ndarray:
    """Noise for a mask of 0 and 1 holds only those."""
    is_switch = bounds(value) == Bounds(0, 1, is_whole=True) and value.dtype != bool
    return np.asarray(array > 0, array.dtype) if is_switch else array


def dataset_of(job: Job) -> Dataset:
    """`job.dataset`, for a type checker. The core knows only the part of it that verification needs."""
    return cast(Dataset, job.dataset)
