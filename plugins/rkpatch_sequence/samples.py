"""Turn the user's samples into those of the static model: padded, in pieces, and with the states filled in."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rkpatch import Graph, Options, Sample, UsageError
from rkpatch_data import PICTURES, Dataset, Entry, Feed, list_samples, read_sample, stored_arrays
from rkpatch_sequence.open_axes import OpenAxes

Stream = list[Sample]  # steps in a row, from a state of zeros


def has_arrays_for(path: Path, names: Sequence[str]) -> bool:
    with contextlib.suppress(UsageError):
        stored_arrays(names, list_samples(path, list(names))[0])
        return True
    return False


class Reader:
    """Reads samples at their true lengths. They may leave out the `states`."""

    def __init__(self, graph: Graph, axes: OpenAxes, options: Options, states: Collection[str]) -> None:
        assert options.dataset is not None
        names = [value.name for value in graph.inputs]
        self.missing = [] if not states or has_arrays_for(Path(options.dataset), names) else list(states)
        dataset = Dataset([value for value in graph.inputs if value.name not in self.missing], options)
        self.feeds, self.entries, self._axes = dataset.feeds, dataset.entries, axes

    def normalize(self, raw: Sample) -> Sample:
        return raw | {feed.name: feed.normalize(raw[feed.name]) for feed in self.feeds if feed.name in raw}

    def streams(self) -> Iterator[Stream]:
        """A file with several steps is a stream. Files of one step each make one stream together, in their order."""
        singles = []
        for entry in self.entries:
            if len(steps := self._steps(entry)) > 1 or not self.missing or self._axes.inputs:
                yield steps
            else:
                singles += steps
        if singles:
            yield singles

    def _steps(self, entry: Entry) -> Stream:
        arrays = stored_arrays([feed.name for feed in self.feeds], entry) if self.missing else {}
        shapes = {name: array.shape for name, array in arrays.items()}
        long = [
            f
            for f in self.feeds
            if f.name not in self._axes.inputs and math.prod(shapes.get(f.name, ())) > math.prod(f.shape)
        ]
        feeds = [
            replace(feed, shape=shapes[feed.name]) if feed in long else self._opened(feed, entry[place % len(entry)])
            for place, feed in enumerate(self.feeds)
        ]
        sample = read_sample(feeds, entry)
        cut = {feed.name: _cut_into_steps(sample[feed.name], feed, entry) for feed in long}
        return [sample | dict(zip(cut, arrays)) for arrays in zip(*cut.values())] or [sample]

    def _opened(self, feed: Feed, path: Path) -> Feed:
        """A picture is resized to the largest shape."""
        axes = () if path.suffix.lower() in PICTURES else self._axes.inputs.get(feed.name, ())
        return replace(feed, shape=tuple(None if axis in axes else size for axis, size in enumerate(feed.shape)))  # type: ignore[misc]


def _cut_into_steps(array: np.ndarray, feed: Feed, entry: Entry) -> list[np.ndarray]:
    """Steps that are stacked on the first axis, or one signal that is longer than the input on one axis."""
    own, size = tuple(np.trim_zeros(np.array(feed.shape) - 1, "f") + 1), math.prod(feed.shape)
    if array.shape[1:] in (own, feed.shape) or (array.size == max(array.shape) and len(own) == 1):
        return list(array.ravel()[: array.size // size * size].reshape(-1, *feed.shape))
    array = array.reshape((1,) * (len(feed.shape) - array.ndim) + array.shape)
    longer = [axis for axis, (has, takes) in enumerate(zip(array.shape, feed.shape)) if has != takes]
    if len(longer) != 1 or array.ndim != len(feed.shape):
        raise UsageError(
            f"Cannot cut {entry[0]} into steps: it has the shape {list(array.shape)}, and one step of {feed.name} has "
            f"{list(feed.shape)}. Stack the steps on the first axis."
        )
    axis, step = longer[0], feed.shape[longer[0]]
    return [array.take(range(at, at + step), axis) for at in range(0, array.shape[axis] - step + 1, step)]


def rolled(stream: Stream, run: Callable[[Sample], Sample], start: Sample, states: Mapping[str, str]) -> None:
    """Run each step with the states that the one before has left."""
    held = dict(start)
    for sample in stream:
        outputs = run(held | sample)
        held |= {x: outputs[y] for y, x in states.items() if x in held and outputs[y].size}


def write_samples(samples: Sequence[Sample], folder: Path) -> Path:
    folder.mkdir()
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index:06}.npz", *sample.values())
    return folder
