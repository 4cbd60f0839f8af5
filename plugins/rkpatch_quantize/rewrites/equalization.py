"""Even out the channels of a tensor, so that one scale suits them all.

The factors go into the weights around it. Between convolutions this is cross-layer equalisation (Nagel and others,
2019). After a LayerNorm it moves outliers into the weights, as SmoothQuant does (Xiao and others, 2023).
"""

from __future__ import annotations

import itertools

import numpy as np

from rkpatch_quantize.rewrites.channel_groups import ChannelGroup, channel_groups
from rkpatch_quantize.simulation.quantized import Quantized
from rkpatch_quantize.simulation.weights import Weights

HEADROOM = 0.05  # of the widest channel. One that is quiet on these samples may be louder on others
WORTHWHILE = 0.9  # of the noise before
POWERS = (0, 0.25, 0.5, 0.75, 1)
WEIGHT_POWERS = (0, 0.5)


def equalize(model: Quantized) -> Quantized | None:
    graph, divisors = model.graph.copy(), dict[str, np.ndarray]()
    measured = {value.name: channels for value, channels in model.fitted.items()}
    peaks = {name: channels.peaks for name, channels in measured.items()}
    headroom = max(HEADROOM, 1 / len(model.samples.fitting))
    for group in channel_groups(graph):
        rounded = [value for value in group.axes if value.name in measured]
        ranges = [_with_headroom(found, headroom) * found.max() for v in rounded if (found := peaks[v.name]).any()]
        if not ranges or any(measured[value.name].axis != group.axes[value] for value in rounded):
            continue
        with np.errstate(all="ignore"):
            scales = _best_scales(group, ranges, peaks, model.arithmetic.scales_per_channel)
        if scales is not None:
            group.rescale(scales)
            for value in rounded:
                divisors[value.name], peaks[value.name] = scales, peaks[value.name] / scales
    return model.rescaled(graph, divisors) if divisors else None


def _best_scales(
    group: ChannelGroup, ranges: list[np.ndarray], peaks: dict[str, np.ndarray], per_channel: bool
) -> np.ndarray | None:
    """Of a family of scales, the one with the least noise at the readers' results."""
    spans = np.max([found / found.max() for found in ranges], 0)
    readers = [np.abs(weights.by_channel()) for weights in group.readers]
    gains = sum(np.square(reader).sum((1, 3)).ravel() for reader in readers)  # of each channel's noise
    gains = gains + sum(np.square(factor.values).mean() for factor in group.factors)
    tap_peaks = [(reader.max(3), reader.shape[3]) for reader in readers]
    signal = np.mean(ranges, 0) / 4  # about its root mean square
    rows = [(np.abs(weights.rows()).max(1), _input_power(weights, peaks)) for weights in group.writers]

    def noise(scales: np.ndarray) -> float:
        """Each term is a squared step, times what multiplies the error of that step."""
        steps = sum((found / scales).max() ** 2 for found in ranges)
        if not per_channel:
            steps += sum((2 * row_peaks / scales).max() ** 2 * power for row_peaks, power in rows)
        total = steps * (gains * scales**2).sum()
        for weights, taps in tap_peaks:
            by_group = scales.reshape(len(weights), 1, -1)
            row_steps = 2 * (weights * by_group).max(2)
            powers = taps * np.square(signal.reshape(by_group.shape) / by_group).sum(2)
            total += (np.square(row_steps if per_channel else np.full_like(row_steps, row_steps.max())) * powers).sum()
        return float(total)

    columns = _with_headroom(
        np.max([weights.max(1).ravel() for weights, _ in tap_peaks] or [np.ones_like(spans)], 0), HEADROOM / 10
    )
    written = _with_headroom(np.max([row_peaks for row_peaks, _ in rows] or [spans], 0), HEADROOM / 10)
    family = itertools.product(POWERS, WEIGHT_POWERS, (0,) if per_channel else WEIGHT_POWERS)
    candidates = [spans**a * written**c / columns**b for a, b, c in family]
    noises = np.nan_to_num([noise(scales) for scales in candidates], nan=np.inf, posinf=np.inf)
    best = candidates[noises.argmin()]
    # The widest channel stays as wide, so no value comes nearer to float16's limit.
    return best * (spans / best).max() if noises.min() < WORTHWHILE * noises[0] else None


def _with_headroom(peaks: np.ndarray, headroom: float) -> np.ndarray:
    return (peaks / (peaks.max() or 1) + headroom) / (1 + headroom)


def _input_power(weights: Weights, peaks: dict[str, np.ndarray]) -> float:
    """About the sum of the squares of what one row is multiplied by."""
    found = peaks.get(weights.node.inputs[0].name, np.ones(1))
    return float(np.square(found / 4).mean() * weights.rows().shape[1])
