"""Read and write the samples of a session."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import rkpatch
from rkpatch import Sample, UsageError
from rkpatch_data import PICTURES, Entry, Feed, OtherShape, list_samples, picture_size, read_sample
from rkpatch_run.portable.runner import Plan

PREPARATION = ("mean", "std", "channel_order", "resize", "channel_axis")


def feeds_of(plan: Plan) -> list[Feed]:
    """For the inputs that the user's dataset had: all but those that nothing has a shape for."""
    return [
        Feed(x["name"], tuple(x["shape"]), np.dtype(x["dtype"]), **{key: x[key] for key in PREPARATION if key in x})
        for x in plan.inputs
        if x["shape"] is not None
    ]


def entries_in(paths: Sequence[Path], plan: Plan) -> list[Entry]:
    """Each path is a dataset. For a model with several inputs, one picture or .npy file for each is one sample."""
    names = [feed.name for feed in feeds_of(plan)]
    for path in paths:
        if not path.exists():
            raise UsageError(f"Cannot find the sample {path}. Check the path.")
    if len(paths) == len(names) > 1 and all(path.suffix.lower() in {*PICTURES, ".npy"} for path in paths):
        return [tuple(paths)]
    return [entry for path in paths for entry in list_samples(path, names)]


def read_for(plans: Sequence[Plan], entry: Entry) -> Iterator[tuple[Plan, Sample]]:
    """The sample for each plan that takes it. A picture's nearest size comes first. Raises if no plan does."""
    refusals = []
    for plan in sorted(plans, key=lambda plan: _distortion(plan, entry)):
        try:
            yield plan, read_sample(feeds_of(plan), entry)
        except UsageError as error:
            if not isinstance(error.__cause__, OtherShape):
                raise
            refusals.append(error)
    if len(refusals) == len(plans):
        raise refusals[0]


def _distortion(plan: Plan, entry: Entry) -> float:
    pictures = [(feed, path) for feed, path in zip(feeds_of(plan), entry) if path.suffix.lower() in PICTURES]
    if pictures and any(facts.get("preparation_is_unknown") for facts in plan.inputs):
        raise UsageError(
            "rkpatch 0.2.0 did not record the mean, the std and the channel order of this model's pictures. "
            "Give arrays that are normalised, or run `rkpatch apply` again."
        )
    return sum(
        abs(math.log(wanted / size))
        for feed, path in pictures
        for wanted, size in zip(feed.picture_size, picture_size(path))
        if wanted
    )


def noise_for(plan: Plan) -> Sample:
    """Pixels, floats from -1 to 1, and ones for integers, which are valid as an index, a length and a mask."""
    rng, sample = np.random.default_rng(0), {}
    passed = {facts["name"]: facts.get("dtype") for facts in plan.network.inputs}
    for feed, facts in zip(feeds_of(plan), (x for x in plan.inputs if x["shape"] is not None)):
        shape = facts.get("example_shape") or [size or 1 for size in feed.shape]
        takes_bytes = passed.get(feed.name) == "uint8" and plan.network.manifest["normalized_by"] == "the model"
        if "example" in facts:
            sample[feed.name] = np.array(facts["example"], feed.dtype)
        elif feed.std or feed.dtype == np.uint8 or takes_bytes:
            sample[feed.name] = rng.integers(0, 256, shape, np.uint8)
        else:
            sample[feed.name] = np.asarray(
                rng.uniform(-1, 1, shape) if feed.dtype.kind == "f" else np.ones(shape), feed.dtype
            )
    return sample


def save_arrays(arrays: Mapping[str, Any], path: Path) -> None:
    """As `np.savez`, which takes some names for its own keywords."""
    with rkpatch.atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
