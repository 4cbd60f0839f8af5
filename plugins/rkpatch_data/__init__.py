"""Samples for verification and calibration: pictures, arrays or noise, with their normalisation."""

from collections.abc import Sequence

import rkpatch
from rkpatch_data.channel_mean_value import CHANNEL_MEAN_VALUE
from rkpatch_data.datasets import KNOWN_NOISE, OTHER_SHAPES, Dataset, dataset_of
from rkpatch_data.feeds import Feed, OtherShape
from rkpatch_data.sample_files import PICTURES, Entry, list_samples
from rkpatch_data.sample_reader import picture_size, read_sample, stored_arrays

__all__ = [
    "PICTURES",
    "Dataset",
    "Entry",
    "Feed",
    "OtherShape",
    "dataset_of",
    "list_samples",
    "picture_size",
    "read_sample",
    "stored_arrays",
]


@rkpatch.hookimpl
def rkpatch_flags() -> list[rkpatch.Flag]:
    return [CHANNEL_MEAN_VALUE, KNOWN_NOISE, OTHER_SHAPES]


@rkpatch.hookimpl(trylast=True)
def rkpatch_dataset(inputs: Sequence[rkpatch.Value], options: rkpatch.Options, progress: rkpatch.Progress) -> Dataset:
    dataset = Dataset(inputs, options)
    dataset.check(progress)
    return dataset


@rkpatch.hookimpl
def rkpatch_fitted(job: rkpatch.Job) -> None:
    job.report.extra.setdefault("taken_for", {feed.name: feed.describe() for feed in dataset_of(job).feeds})


@rkpatch.hookimpl(tryfirst=True)
def rkpatch_sections(report: rkpatch.Report) -> list[rkpatch.Section]:
    roles = report.extra.get("taken_for", {})
    groups = rkpatch.terminal.grouped(roles, roles.get)
    lines = [f"{rkpatch.terminal.some(names)}: {roles[names[0]]}" for names in groups]
    has_pictures = any(role.startswith("a picture") for role in roles.values())
    return [rkpatch.Section("What each input is taken for", lines)] if has_pictures else []
