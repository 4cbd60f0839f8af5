"""Keep some samples out of calibration, so that accuracy is measured on ones that it has not seen."""

from __future__ import annotations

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
    distinct = dataset.subset({entry: index for index, entry in enumerate(dataset.entries)}.values())
    if not (calibrates and holds_out and len(distinct) >= FEWEST_TO_SPLIT):
        return SampleSets(calibration, dataset.subset(dataset.spread(TRIALS)))
    trials = distinct.subset(distinct.spread(min(TRIALS, len(distinct) // 3)))
    rest = (index for index, entry in enumerate(dataset.entries) if entry not in trials.entries)
    return SampleSets(dataset.subset(rest), trials)


def is_held_out(sets: SampleSets) -> bool:
    seen, tried = (
        {tuple(path.resolve() for path in entry) for entry in x.entries} for x in (sets.calibration, sets.trials)
    )
    return bool(tried) and seen.isdisjoint(tried)


def _evaluation_set(job: Job) -> Dataset:
    options = job.options.replace(dataset=job.options.eval_dataset)
    dataset: Dataset = job.plugins.hook.rkpatch_dataset(
        inputs=job.original.inputs, options=options, progress=job.progress
    )
    if not dataset:
        raise UsageError(f"No sample of {options.dataset} has the model's shapes. Add some, or use pictures.")
    return dataset.subset(dataset.spread(MOST_EVALUATED))
