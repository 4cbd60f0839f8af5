"""Write the model and its samples in the layout that a compiler expects."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

import rkpatch
from rkpatch import Builder, Graph, Job, Sample, Variable, redirect
from rkpatch_build.backend.interface import Backend, Variant
from rkpatch_data import Dataset, Feed, dataset_of

TO_CHANNELS_FIRST = (0, 3, 1, 2)
TO_CHANNELS_LAST = (0, 2, 3, 1)  # the permutation from NCHW to NHWC


def feeds_of(job: Job) -> list[Feed]:
    """Those of the patched model, whose inputs may be fewer than the original's, or of another type or rank."""
    feeds = {feed.name: feed for feed in dataset_of(job).feeds}
    return [dataclasses.replace(feeds[value.name], dtype=value.dtype, shape=value.shape) for value in job.graph.inputs]


@dataclass(frozen=True)
class SampleSets:
    """The samples for one set of input shapes."""

    calibration: Dataset
    trials: Dataset  # to run in the simulator; noise, if it is empty

    def raw_trials(self) -> Iterator[Sample]:
        return map(self.trials.raw, range(len(self.trials))) if self.trials else iter([self.trials.noise])


def write_input_files(
    backend: Backend, graph: Graph, jobs: Sequence[Job], samples: Sequence[SampleSets], model: Path
) -> tuple[Graph, list[Variant]]:
    """Write the graph to `model`, and the samples of each job beside it."""
    adapted = _with_nchw_inputs(graph, feeds_of(jobs[0])) if backend.normalizes else graph
    rkpatch.save(adapted, model)
    return adapted, [
        _write_samples(job, sets, model.with_name(f"samples{index}"), backend.normalizes)
        for index, (job, sets) in enumerate(zip(jobs, samples))
    ]


def _write_samples(job: Job, samples: SampleSets, folder: Path, is_adapted: bool) -> Variant:
    """Write the samples one at a time, under plain names, in the layout that the compiler sees."""
    folder.mkdir()
    feeds, files, count = feeds_of(job), [], len(samples.calibration)
    for index, sample in enumerate(chain(map(samples.calibration.raw, range(count)), samples.raw_trials())):
        job.progress(f"Preparing sample {index + 1} of {count + (len(samples.trials) or 1)}")
        files.append([folder / f"{index}_{position}.npy" for position in range(len(feeds))])
        for feed, path in zip(feeds, files[index]):
            array = sample[feed.name].reshape(feed.shape)
            array = array.transpose(TO_CHANNELS_FIRST) if is_adapted and feed.channel_axis == 3 else array
            is_picture = array.dtype == np.uint8 and feed.dtype.kind == "f"
            np.save(path, np.ascontiguousarray(array if is_picture else array.astype(feed.dtype)).reshape(array.shape))
    compiled = [_as_compiled(feed) for feed in feeds] if is_adapted else feeds
    return Variant(compiled, files[:count], files[count:])


def _with_nchw_inputs(graph: Graph, feeds: Sequence[Feed]) -> Graph:
    """A compiler that normalises assumes NCHW, with channels on axis 1. Add nodes for inputs in another layout."""
    graph = graph.copy()
    for position, (old, feed) in enumerate(zip(list(graph.inputs), feeds)):
        is_flat = feed.std is not None and len(feed.shape) != 4
        if not old.readers or not (is_flat or feed.channel_axis == 3):
            continue
        readers, shape = old.readers, old.known_shape or ()
        new = Variable(old.name, old.dtype, shape if is_flat else tuple(shape[axis] for axis in TO_CHANNELS_FIRST))
        with Builder(graph, readers[0]).active() as op:
            along = [-1 if axis == feed.channel_axis else 1 for axis in range(old.rank)]
            adapted = (
                (new - np.reshape(feed.mean or 0, along)) * (1 / np.reshape(feed.std or 1, along))
                if is_flat
                else op.Transpose(new, perm=TO_CHANNELS_LAST)
            )
        redirect(old, adapted)
        graph.inputs[position] = new
    graph.sort()
    return graph


def _as_compiled(feed: Feed) -> Feed:
    if feed.channel_axis == 3:
        return dataclasses.replace(feed, shape=tuple(feed.shape[axis] for axis in TO_CHANNELS_FIRST), channel_axis=1)
    return feed if len(feed.shape) == 4 else dataclasses.replace(feed, mean=None, std=None)
