"""Say why a model misses its goal, and what to try next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rkpatch import Job, is_quantized
from rkpatch_build import REDUCE, OutputAccuracy, wide_precision
from rkpatch_data import dataset_of
from rkpatch_quantize.mixing.sensitivity import Site
from rkpatch_quantize.simulation.quantized import Quantized

USE_THE_FLOAT_MODEL = "the compiler does not keep this model's own rounding; build the float model with --dataset"
MOST_NAMED = 3
HARMLESS = 0.1  # damage
UNEVEN = 8  # how many times wider than the median the widest channel is


def shortfalls(accuracy: Sequence[OutputAccuracy], min_cosine: float | None) -> list[str]:
    if collapsed := [f"the output {o.name} has collapsed: {o.collapsed}" for o in accuracy if o.collapsed]:
        return collapsed
    if min_cosine is not None:
        return [
            f"the output {o.name} reaches a cosine of {o.worst_cosine:.8g}, short of {min_cosine}"
            for o in accuracy
            if min_cosine and o.worst_cosine < min_cosine
        ]
    return [f"the output {o.name} misses its target: {o.describe_loss()}" for o in accuracy if o.excess > 1]


def describe_sites(sites: Sequence[Site], model: Quantized) -> Iterator[str]:
    for site in (site for site in sites[:MOST_NAMED] if site.damage > max(HARMLESS, sites[0].damage / 100)):
        if site.value.is_constant:
            values = site.value.values
            yield f"the weights of {site.layers[0].nodes[0].origin} span {values.min():.3g} to {values.max():.3g}"
            continue
        channels = model.channels[site.value]
        text = "the tensor {} spans {:.3g} to {:.3g}".format(site.value.name, *channels.ends)
        if (peaks := channels.peaks).max() > UNEVEN * np.median(peaks):
            text += f"; its channel {peaks.argmax()} reaches {peaks.max():.3g}, the median one {np.median(peaks):.3g}"
        yield text


def advice(job: Job, precision: str, is_from_rounding: bool) -> str:
    if not is_from_rounding:
        return f"rounding alone does not explain it, so the compiler may compute a layer wrongly; {REDUCE}"
    dataset, steps = dataset_of(job), []
    if not dataset:
        steps.append("give real samples with --dataset, so that rkpatch can rescale large values")
    elif any(map(dataset.takes_pictures, dataset.feeds)):
        steps.append("check --mean, --std and --channel-order")
    else:
        steps.append("check that the samples are prepared as the model's own program prepares them")
    if not is_quantized(precision) and "int16" in job.target.precisions:
        steps.append("try --precision int16")
    elif (wider := wide_precision(job.target)) and wider != precision:
        steps.append(f"try --precision {wider}")
    accept = "lower --min-cosine" if job.options.min_cosine else "set a target of your own with --min-cosine"
    return "; or ".join(steps if job.options.min_cosine == 0 else [*steps, accept])
