"""Narrow each tensor's range: a few extreme values are cut off, and all others get finer steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from rkpatch import Sample, Value
from rkpatch_quantize.simulation.arithmetic import Grid, Range
from rkpatch_quantize.simulation.quantized import Quantized

LEVELS = 256
NUDGE = 1.001  # a range this much wider breaks all ties towards zero, so that smooth areas stay smooth
NARROWING, MOST_NARROWINGS = 0.7, 4
FEWEST_ELEMENTS = 50_000  # with fewer, the tails of other samples are not known


def clip_ranges(model: Quantized) -> Quantized | None:
    if model.arithmetic.is_fixed_point:
        return None
    simulator, samples = model.simulator, model.samples.fitting
    grids = {
        value: Grid.affine(*channels.ends, 8)
        for value, channels in model.channels.items()
        if value.producer and value.size * len(samples) >= FEWEST_ELEMENTS and not _is_seen_outside(value, model)
    }

    def count(sample: Sample) -> list[np.ndarray]:
        trace = simulator.trace(sample)
        return [_histogram(trace[value], grid) for value, grid in grids.items()]

    histograms = np.sum(list(simulator.map(count, samples)), 0)
    found = {value: _best_shares(counts, grid) for (value, grid), counts in zip(grids.items(), histograms)}
    found |= {
        value: (NUDGE, NUDGE) for value in model.graph.inputs if value in model.channels and _has_ties(value, model)
    }
    clipping = {value: shares for value, shares in found.items() if shares}
    return model.replace(clipping=clipping) if clipping else None


def clip_by_effect(model: Quantized, tensors: Iterable[Value], harm: Callable[[Quantized, Value], float]) -> Quantized:
    """Narrow each end of these ranges for as long as the outputs gain. What follows may ignore much of a range."""
    for value in tensors:
        if model.arithmetic.is_fixed_point or not value.producer or _is_seen_outside(value, model):
            continue
        least = harm(model, value)
        for end in np.flatnonzero(model.channels[value].ends):
            for _ in range(MOST_NARROWINGS):
                shares = list(model.clipping.get(value, (1.0, 1.0)))
                shares[end] *= NARROWING
                candidate = model.replace(clipping={**model.clipping, value: tuple(shares)})
                if (found := harm(candidate, value)) >= least:
                    break
                model, least = candidate, found
    return model


def _has_ties(x: Value, model: Quantized) -> bool:
    """A mean of 127.5 puts each pixel halfway between two steps, where it is rounded up or down at random."""
    steps = model.samples.fitting[0][x.name] / Grid.affine(*model.channels[x].ends, 8).step
    return bool(np.abs(steps - np.rint(steps)).mean() > 0.49)


def _is_seen_outside(value: Value, model: Quantized) -> bool:
    return (
        any(y.is_output for x in model.simulator.tensors[value] if x.keeps_scale for y in x.outputs) or value.is_output
    )


def _histogram(array: np.ndarray, grid: Grid) -> np.ndarray:
    levels = np.nan_to_num(grid.steps(array) - grid.first, copy=False)
    return np.bincount(levels.astype(np.uint8).ravel(), minlength=LEVELS)


def _best_shares(counts: np.ndarray, grid: Grid) -> Range | None:
    """Of each end of the range, for the least squared error. None if nearly all of it is best."""
    levels = np.arange(LEVELS) + float(grid.first)
    counts = np.where(levels == 0, 0, counts)  # zero is always exact
    lows, highs = levels[levels <= 0, None], levels[levels >= 0, None]
    below, above = np.maximum(lows - levels, 0) ** 2 @ counts, np.maximum(levels - highs, 0) ** 2 @ counts
    errors = below[:, None] + above + counts.sum() * ((highs.T - lows) / (LEVELS - 1)) ** 2 / 12
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    low, high = lows[row, 0], highs[column, 0]
    return (float(low / (levels[0] or 1)), float(high / (levels[-1] or 1))) if 0 < high - low < 0.95 * LEVELS else None
