"""The samples that a model is measured on, and how large its tensors are on them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

import rkpatch
from rkpatch import Graph, Job, Node, Sample, Value
from rkpatch_ops.helpers.numeric import FLOAT16_MAX

FEWEST = 200  # samples that are measured, however large the model is
BUDGET = 1 << 32  # elements that are computed to measure further ones
NODE_COST = 1 << 15  # the elements that take as long as starting one node
NEAR_LIMIT = FLOAT16_MAX / 8
QUIET = 2.0**-11  # the peak of the quietest input that float16 holds with most of its digits
FAINT = 2.0**-15  # the least step of 16-bit audio that is scaled to 1
VOLUME_STEP = 16


def runs_in_float16(job: Job) -> bool:
    return not job.is_quantized and bool(job.target.toolchain or job.options.precision)


class Survey:
    """The dataset's samples, or noise if there is none.

    Of a dataset that would take too long, it has a part and the extreme samples, until a value comes near the limit.
    """

    def __init__(self, job: Job) -> None:
        self._job, dataset = job, job.dataset
        cost = sum(NODE_COST + sum(v.size for v in node.writes if v.is_static) for node in job.graph.nodes)
        self.count = min(len(dataset), max(FEWEST, BUDGET // max(cost, 1)))
        self._extremes = _extremes(dataset.samples(len(dataset))) if self.count < len(dataset) else []

    def __iter__(self) -> Iterator[Sample]:
        dataset = self._job.dataset
        if not dataset:
            return iter([dataset.normalize(dataset.noise)])
        return itertools.chain(self._extremes, dataset.samples(self.count))

    def measure(self, graph: Graph) -> None:
        """Set the `range` of each tensor."""
        self._job.progress("Measuring ranges")
        rkpatch.measure_ranges(graph, self)
        if self._extremes and any(map(_is_near_limit, graph.nodes)):
            self.count, self._extremes = len(self._job.dataset), []
            self.measure(graph)

    def quiet_copies(self) -> Iterator[Sample]:
        """Silence, and then some samples at ever lower volume, down to `QUIET`."""
        yield _times(self._examples[0], 0)
        for sample in self._examples:
            span = max(_volume(sample) / QUIET, 1)
            steps = math.ceil(math.log(span, VOLUME_STEP))
            yield from (_times(sample, span ** (-step / steps)) for step in range(1, steps + 1))

    def faint_copies(self) -> Iterator[Sample]:
        return (_times(sample, FAINT / max(_volume(sample), FAINT)) for sample in self._examples)

    @functools.cached_property
    def _examples(self) -> list[Sample]:
        return list(self._job.dataset.samples(2)) or list(self)


def _is_near_limit(node: Node) -> bool:
    limit = math.sqrt(NEAR_LIMIT) if node.op == "ReduceL2" else NEAR_LIMIT  # it holds the square of its result
    return any(peak(value) > limit for value in node.writes)


def _volume(sample: Sample) -> float:
    return max((float(np.abs(x).max(initial=0)) for x in sample.values() if x.dtype.kind == "f"), default=0)


def _times(sample: Sample, factor: float) -> Sample:
    return {name: np.asarray(x * factor, x.dtype) if x.dtype.kind == "f" else x for name, x in sample.items()}


def _extremes(samples: Iterable[Sample]) -> list[Sample]:
    """Those in which an input has its highest or its lowest peak, mean or spread."""
    records: dict[tuple[str, int], tuple[float, Sample]] = {}
    for sample in samples:
        for name, array in sample.items():
            x = array.astype(np.float32, copy=False)
            figures = [np.abs(x).max(), x.mean(), x.std()] if x.size else []
            for index, figure in enumerate(sign * float(figure) for figure in figures for sign in (1, -1)):
                if (name, index) not in records or figure > records[name, index][0]:
                    records[name, index] = figure, sample
    return list({id(sample): sample for _, sample in records.values()}.values())


def peak(value: Value) -> float:
    """The largest finite magnitude of a constant, or the largest measured one of any other value."""
    if not value.is_constant or value.dtype.kind != "f":
        return max(map(abs, value.range or (0,)))
    if (proved := rkpatch.bounds(value)).is_finite:
        return proved.magnitude
    size = np.abs(value.values)
    return float(size.max(initial=0, where=np.isfinite(size)))


def overflows(value: Value) -> bool:
    return bool(value) and peak(value) > FLOAT16_MAX


def overflowing_nodes(graph: Graph) -> list[Node]:
    """Those that read or write a value beyond float16."""
    return [node for node in graph.nodes if any(map(overflows, (*node.reads, *node.writes)))]
