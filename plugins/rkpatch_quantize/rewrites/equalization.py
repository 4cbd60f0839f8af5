"""Even out the channels of a tensor, so that one scale suits them all.

The factors go into the weights around it. Between convolutions this is cross-layer equalisation (Nagel and others,
2019). After a LayerNorm it moves outliers into the weights, as SmoothQuant does (Xiao and others, 2023).
"""

from __future__ import annotations

import itertools

import numpy as np

from rkpatch import Graph
from rkpatch_quantize.rewrites.channel_groups import ChannelGroup, channel_groups
from rkpatch_quantize.simulation.quantized import Quantized
from rkpatch_quantize.simulation.weights import Weights

HEADROOM = 0.05  # of the widest channel. One that is quiet on these samples may be louder on others
WORTHWHILE = 0.9  # of the noise before
POWERS = (0, 0.25, 0.5, 0.75, 1)
WEIGHT_POWERS = (0, 0.5)


def equalize(model: Quantized) -> Quantized | None:
    graph = model.graph.copy()
    return model.with_graph(graph) if equalize_graph(graph, model) else None


def equalize_graph(graph: Graph, model: Quantized) -> bool:
    """In place. `model` has the ranges, under the same names."""
    peaks = {value.name: (found.axis, found.peaks) for value, found in model.fitted.items()}
    changed = False
    for group in channel_groups(graph):
        known = [(value, *peaks[value.name]) for value in group.axes if value.name in peaks]
        ranges = [found for value, axis, found in known if axis == group.axes[value] and found.any()]
        if ranges and (scales := _best_scales(group, ranges, peaks, model.arithmetic.scales_per_channel)) is not None:
            group.rescale(scales)
            peaks |= {value.name: (axis, found / scales) for value, axis, found in known if axis == group.axes[value]}
            changed = True
    return changed


def _best_scales(
    group: ChannelGroup, ranges: list[np.ndarray], peaks: dict[str, tuple[int, np.ndarray]], per_channel: bool
) -> np.ndarray | None:
    """Of a family of scales, the one with the least noise at the readers' results."""
    spans = np.max([_with_headroom(found) for found in ranges], 0)
    readers = [np.abs(weights.by_channel()) for weights in group.readers]
    gains = sum(np.square(reader).sum((1, 3)).ravel() for reader in readers)  # of each channel's noise
    tap_peaks = [(reader.max(3), reader.shape[3]) for reader in readers]
    signal = np.mean(ranges, 0) / 4  # about its root mean square
    rows = [(np.abs(weights.rows()).max(1), _input_power(weights, peaks)) for weights in group.writers]

    def noise(scales: np.ndarray) -> float:
        """Each term is a squared step, times what multiplies the error of that step."""
        steps = sum((_with_headroom(found) * found.max() / scales).max() ** 2 for found in ranges)
        if not per_channel:
            steps += sum((2 * row_peaks / scales).max() ** 2 * power for row_peaks, power in rows)
        total = steps * (gains * scales**2).sum()
        for weights, taps in tap_peaks:
            by_group = scales.reshape(len(weights), 1, -1)
            row_steps = 2 * (weights * by_group).max(2)
            powers = taps * np.square(signal.reshape(by_group.shape) / by_group).sum(2)
            total += (np.square(row_steps if per_channel else np.full_like(row_steps, row_steps.max())) * powers).sum()
        return float(total)

    columns = _with_headroom(np.max([weights.max(1).ravel() for weights, _ in tap_peaks], 0), HEADROOM / 10)
    written = _with_headroom(np.max([row_peaks for row_peaks, _ in rows] or [spans], 0), HEADROOM / 10)
    family = itertools.product(POWERS, WEIGHT_POWERS, (0,) if per_channel else WEIGHT_POWERS)
    candidates = [spans**a * written**c / columns**b for a, b, c in family]
    noises = np.nan_to_num([noise(scales) for scales in candidates], nan=np.inf, posinf=np.inf)
    best = candidates[noises.argmin()]
    # The widest channel stays as wide, so no value comes nearer to float16's limit.
    return best * (spans / best).max() if noises.min() < WORTHWHILE * noises[0] else None


def _with_headroom(peaks: np.ndarray, headroom: float = HEADROOM) -> np.ndarray:
    return (peaks / (peaks.max() or 1) + headroom) / (1 + headroom)


def _input_power(weights: Weights, peaks: dict[str, tuple[int, np.ndarray]]) -> float:
    """About the sum of the squares of what one row is multiplied by."""
    _, found = peaks.get(weights.node.inputs[0].name, (0, np.ones(1)))
    return float(np.square(found / 4).mean() * weights.rows().shape[1])
