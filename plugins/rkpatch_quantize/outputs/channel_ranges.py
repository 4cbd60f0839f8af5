"""Find tensors whose channels differ too much in range to share one quantization scale, such as boxes and scores."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

import rkpatch
from rkpatch import Graph, Job, Sample, Value
from rkpatch_ops.helpers.parts import is_fence

GAP = 10  # between the peaks of the large channels and of the small ones; the small keep 25 of int8's levels or fewer
MIN_ELEMENTS = 16  # elements that a channel needs before its peak is trusted
SAMPLES = 20
# The tail of a model: what lies between its last weighted layers and its outputs.
TAIL = {
    "Add", "Cast", "Clip", "Concat", "Div", "Flatten", "Gather", "GatherElements", "Identity", "Mul", "Relu", "Reshape",
    "Slice", "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze",
}  # fmt: skip


@dataclass(frozen=True)
class RangeGap:
    axis: int
    is_small: np.ndarray  # for each channel along it
    small_peak: float
    large_peak: float

    @property
    def bounds(self) -> list[int]:
        """Where the runs of similar channels start, and where the last one ends."""
        return [0, *(np.flatnonzero(np.diff(self.is_small)) + 1).tolist(), len(self.is_small)]


class Peaks:
    """The largest magnitude in each slice of a tensor along each axis, over many samples."""

    def __init__(self) -> None:
        self._by_axis: list[np.ndarray] = []
        self._elements = 0

    def add(self, array: np.ndarray) -> None:
        size = np.nan_to_num(np.abs(array), nan=0, posinf=0)
        peaks = [size.max(tuple(set(range(size.ndim)) - {axis}), initial=0) for axis in range(size.ndim)]
        self._by_axis = list(map(np.maximum, self._by_axis or peaks, peaks))
        self._elements += array.size

    def find_gap(self) -> RangeGap | None:
        """The gap between large and small channels along some axis, if any. Of several, the one with fewest runs."""
        found = (
            _find_gap(axis, peaks)
            for axis, peaks in enumerate(self._by_axis)
            if self._elements >= MIN_ELEMENTS * len(peaks)
        )
        return min(filter(None, found), key=lambda gap: len(gap.bounds), default=None)


def _find_gap(axis: int, peaks: np.ndarray) -> RangeGap | None:
    ranked = np.sort(peaks[peaks > 0])[::-1]
    gaps = np.flatnonzero(ranked[:-1] >= GAP * ranked[1:])
    # Among probabilities, the small ones are just unlikely; and a stray weak channel is no group.
    if not len(gaps) or ranked[0] <= 1 or len(ranked) - gaps[0] - 1 < len(peaks) / 64:
        return None
    small_peak = ranked[gaps[0] + 1]
    return RangeGap(axis, peaks <= small_peak, float(small_peak), float(ranked[0]))


def mixed_tensors(graph: Graph, samples: Iterable[Sample]) -> dict[Value, RangeGap]:
    tail = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes):
        if (node.kind in TAIL or is_fence(node)) and any(value in tail for value in node.writes):
            tail |= dict.fromkeys(node.reads)
    peaks = {
        v: Peaks() for v in tail if v.producer and v.known_dtype is not None and v.dtype.kind == "f" and v.is_static
    }
    for sample in samples:
        for value, array in rkpatch.stream(list(peaks), {value: sample[value.name] for value in graph.inputs}):
            peaks[value].add(array)
    return {value: gap for value, found in peaks.items() if (gap := found.find_gap())}


def measuring_samples(job: Job) -> Iterable[Sample]:
    """Noise is enough without a dataset: keeping channels apart is right whatever their ranges."""
    dataset = job.dataset
    return job.samples_to_fit(SAMPLES) if dataset else [dataset.normalize(dataset.raw_noise())]
