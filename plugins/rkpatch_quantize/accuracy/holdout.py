"""Keep some samples out of calibration, so that accuracy is measured on ones that it has not seen."""

from __future__ import annotations

import hashlib

from rkpatch import Job, UsageError
from rkpatch_build import SampleSets
from rkpatch_data import Dataset, dataset_of

TRIALS = 20
MOST_EVALUATED = 200  # of --eval-dataset
FEWEST_TO_SPLIT = 12  # a third of them is held out


def sample_sets(job: Job, calibrates: bool, holds_out: bool) -> SampleSets:
    dataset = dataset_of(job)
    calibration = dataset if calibrates else dataset.subset(())
    if job.options.eval_dataset is not None:
        return SampleSets(calibration, _evaluation_set(job))
    if calibrates and holds_out:
        digests = _digests(dataset)  # a copy of a sample is the same sample
        distinct = list({digest: index for index, digest in enumerate(digests)}.values())
        if len(distinct) >= FEWEST_TO_SPLIT:
            held = [distinct[place] for place in dataset.subset(distinct).spread(min(TRIALS, len(distinct) // 3))]
            hidden = {digests[index] for index in held}
            rest = (index for index, digest in enumerate(digests) if digest not in hidden)
            return SampleSets(dataset.subset(rest), dataset.subset(held))
    return SampleSets(calibration, dataset.subset(dataset.spread(TRIALS)))


def is_held_out(sets: SampleSets) -> bool:
    return set(_digests(sets.calibration)).isdisjoint(_digests(sets.trials))


def _digests(dataset: Dataset) -> list[bytes]:
    return [hashlib.sha256(b"".join(path.read_bytes() for path in entry)).digest() for entry in dataset.entries]


def _evaluation_set(job: Job) -> Dataset:
    options = job.options.replace(dataset=job.options.eval_dataset)
    dataset: Dataset = job.plugins.hook.rkpatch_dataset(
        inputs=job.original.inputs, options=options, progress=job.progress
    )
    if not dataset:
        raise UsageError(f"No sample of {options.dataset} has the model's shapes. Add some, or use pictures.")
    return dataset.subset(dataset.spread(MOST_EVALUATED))
