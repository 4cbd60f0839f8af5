"""Measure the range of each tensor, and of each of its channels."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rkpatch import Sample, Value
from rkpatch_quantize.simulation.arithmetic import Range
from rkpatch_quantize.simulation.simulator import Simulator


@dataclass(frozen=True)
class Channels:
    """The extremes of each channel of one tensor."""

    axis: int
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray, axis: int) -> Channels:
        array = np.atleast_1d(array)
        others = tuple(set(range(array.ndim)) - {axis})
        # An infinity has no step that is right. float32's own ends make it as ruinous here as in a compiler.
        return cls(axis, np.nan_to_num(array.min(others, initial=0)), np.nan_to_num(array.max(others, initial=0)))

    def __or__(self, other: Channels) -> Channels:
        return Channels(self.axis, np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def __truediv__(self, scales: np.ndarray | float) -> Channels:
        return Channels(self.axis, self.low / scales, self.high / scales)

    @property
    def ends(self) -> Range:
        return float(self.low.min()), float(self.high.max())

    @property
    def peaks(self) -> np.ndarray:
        return np.maximum(-self.low, self.high).astype(float)


def calibrate(simulator: Simulator, samples: Iterable[Sample]) -> dict[Value, Channels]:
    axes = {value: _channel_axis(value, simulator) for value in simulator.tensors}

    def measure(sample: Sample) -> dict[Value, Channels]:
        trace = simulator.trace(sample)
        return {value: Channels.of(trace[value], axis) for value, axis in axes.items()}

    return functools.reduce(merged, simulator.map(measure, samples))


def merged(one: dict[Value, Channels], other: dict[Value, Channels]) -> dict[Value, Channels]:
    return {value: channels | other[value] for value, channels in one.items()}


def _channel_axis(value: Value, simulator: Simulator) -> int:
    for layer in simulator.tensors[value]:
        if layer.weights and value in (*layer.inputs, *layer.outputs):
            return layer.weights.channel_axis(value)
    return 1 if value.rank > 3 else max(value.rank - 1, 0)
