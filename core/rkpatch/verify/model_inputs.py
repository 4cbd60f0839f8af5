"""The inputs on which a whole model is verified."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from rkpatch.analysis.uses import is_step
from rkpatch.ir.graph import Graph
from rkpatch.runtime.compare import is_float
from rkpatch.runtime.execution import CannotRun, Sample
from rkpatch.verify.domains import domain_of
from rkpatch.verify.edge_cases import edge_cases, thresholds_of, whole_numbers
from rkpatch.verify.steps import Run, Step

FEWEST, MOST = 3, 200  # samples of a dataset
BUDGET = 1 << 28  # bytes of tensors for the runs beyond the least; a clock would make the result depend on the machine
NODE_BYTES = 1 << 14  # what it costs to call a kernel at all
FEW_BYTES = 1 << 12
MOST_EDGE_CASES = 24

# For a model that noise does not suit: what becomes of floats from 0.05 to 1, and of integers.
OTHER_NOISE: list[tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], np.ndarray]]] = [
    (lambda x: x, lambda n: n),
    (lambda x: x, np.zeros_like),
    (lambda x: x, np.ones_like),
    (lambda x: x + 1, lambda n: n),
    (lambda x: x * 1000, lambda n: n),
    (lambda x: x / 100, lambda n: n),
    (lambda x: -x, lambda n: n),
    (lambda x: x * -1000, lambda n: n),
]


@runtime_checkable
class Samples(Protocol):
    """What verification asks of a dataset. Its length is 0 if the user gave none."""

    noise: Sample  # a raw sample that the model takes

    def __len__(self) -> int: ...
    def samples(self, most: int) -> Iterator[Sample]: ...
    def normalize(self, raw: Sample) -> Sample: ...
    def raw_noise(self, seed: int = 0, low: float = -1.0) -> Sample: ...


def affordable_samples(graph: Graph) -> int:
    """How many further samples a model of this size may meet."""
    sizes = (value.nbytes for value in graph.values() if value.is_static and value.known_dtype is not None)
    return min(BUDGET // (sum(sizes) + NODE_BYTES * (len(graph.nodes) + 1)), MOST)


def first_runs(original: Step, dataset: Samples) -> list[tuple[Sample, Run | CannotRun]]:
    """A few samples with their results. If the model refuses them or gives NaN, noise that suits it goes first."""
    samples = list(dataset.samples(FEWEST)) or [dataset.normalize(dataset.noise)]
    runs = sorted(((sample, original.run(sample)) for sample in samples), key=lambda pair: not isinstance(pair[1], Run))
    if isinstance(first := runs[0][1], CannotRun) and (first.is_misfit or first.node.schema is None):
        return runs
    gaps, others = functools.reduce(np.minimum, (nan_shares(run) for _, run in runs)), _other_noise(dataset)
    while np.any(gaps >= 1 if dataset else gaps > 0) and (raw := next(others, None)) is not None:
        sample = dataset.normalize(raw)
        if np.any((found := nan_shares(run := original.run(sample))) < gaps):
            gaps, dataset.noise = np.minimum(gaps, found), raw
            runs.insert(0, (sample, run))
    return runs


def nan_shares(run: Run | CannotRun) -> np.ndarray:
    """The share of NaN in each output; infinite if the model does not run."""
    if isinstance(run, CannotRun):
        return np.array(np.inf)
    return np.array([np.isnan(x).mean() if is_float(x) and x.size else 0 for x in run.outputs.values()])


def _other_noise(dataset: Samples) -> Iterator[Sample]:
    positive = dataset.raw_noise(low=0.05)
    for floats, integers in OTHER_NOISE:
        change = {"f": floats, "i": integers, "u": integers}
        yield {name: np.asarray(change.get(x.dtype.kind, np.asarray)(x), x.dtype) for name, x in positive.items()}


def further_samples(dataset: Samples, counts: Sequence[int], known: Sequence[Sample]) -> Iterator[Sample]:
    """Those that the dataset gives when it is asked for each of `counts`, once each."""
    seen = set(map(_checksums, known)) if dataset else set()
    for sample in (sample for most in sorted({*counts}) if most > 1 for sample in dataset.samples(most)):
        if (checksums := _checksums(sample)) not in seen:
            seen.add(checksums)
            yield sample


def _checksums(sample: Sample) -> tuple[int, ...]:
    return tuple(zlib.crc32(array.tobytes()) for array in sample.values())


def further_noise(dataset: Samples) -> list[Sample]:
    """One more draw; if the inputs are tiny, several, each also with the opposite sign."""
    noise = dataset.normalize(dataset.raw_noise(1))
    if sum(array.nbytes for array in noise.values()) > FEW_BYTES:
        return [noise]
    draws = [dataset.normalize(dataset.raw_noise(seed)) for seed in range(1, 4)]
    mirrored = [{name: np.asarray(-x if _is_signal(x) else x) for name, x in draw.items()} for draw in draws]
    return [sample for pair in zip(draws, mirrored) for sample in pair]


def _is_signal(noise: np.ndarray) -> bool:
    return is_float(noise) and not np.isin(noise, (0, 1)).all()  # else it is a mask


def edge_samples(graph: Graph, ordinary: Sample, near: Sequence[Sample] = ()) -> Iterator[tuple[str, Sample]]:
    """Inputs that noise never shows, each with its name: zeros, and then as many as the model's size allows.

    They are variations of an `ordinary` sample. With samples to stay `near`, they lie between zero and those values.
    """
    if any(node.op == "Loop" for node in graph.nodes):
        return  # it may never end
    most = min(max(affordable_samples(graph), 1), MOST_EDGE_CASES)
    if any(node.op in ("Range", "ConstantOfShape") and not node.output.is_static for node in graph.nodes):
        most = 1  # a loud input may ask for any amount of memory
    domains = {value: domain for value in graph.inputs if (domain := domain_of(value))}
    for value in domains if near else ():
        arrays = [sample[value.name] for sample in near]
        low, high = min(x.min(initial=0) for x in arrays), max(x.max(initial=0) for x in arrays)
        domains[value] = domains[value].within(float(low), float(high))
    fed = {value: ordinary[value.name] for value in graph.inputs}
    steps = list(filter(is_step, graph.nodes))
    thresholds = thresholds_of([*steps, *(value.node for node in steps for value in node.reads if value.producer)])
    cases = itertools.islice(edge_cases(fed, domains, thresholds), most)
    sweep = itertools.islice(whole_numbers(fed, domains, thresholds), most - 1 if steps else 0)
    for name, feeds in itertools.chain(cases, sweep):
        yield name, {value.name: array for value, array in feeds.items()}
