"""Samples for verification and calibration: pictures, arrays or noise, with their normalisation."""

from collections.abc import Sequence

import rkpatch
from rkpatch_data.channel_mean_value import CHANNEL_MEAN_VALUE
from rkpatch_data.datasets import OTHER_SHAPES, Dataset, dataset_of
from rkpatch_data.feeds import Feed

__all__ = ["Dataset", "Feed", "dataset_of"]


@rkpatch.hookimpl
def rkpatch_flags() -> list[rkpatch.Flag]:
    return [CHANNEL_MEAN_VALUE, OTHER_SHAPES]


@rkpatch.hookimpl(trylast=True)
def rkpatch_dataset(inputs: Sequence[rkpatch.Value], options: rkpatch.Options, progress: rkpatch.Progress) -> Dataset:
    dataset = Dataset(inputs, options)
    dataset.check(progress)
    return dataset
