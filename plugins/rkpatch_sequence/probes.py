"""Learn how each tensor's shape depends on the lengths, by running the model at several."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

import rkpatch
from rkpatch import CannotRun, Graph, Sample, Value
from rkpatch_sequence.open_axes import OpenAxes
from rkpatch_sequence.sizes import Lengths, total

MEASURES = ("Shape", "Size")
POSITIONS = re.compile(r"position|pos_id", re.IGNORECASE)
LARGEST_KEPT = 1 << 22  # elements of a tensor that the lengths alone decide
SETTING_SIZE = 8  # elements up to which an input is a setting, such as a speed
SHARES = (0.37, 0.61, 0.83, 0.19)  # of the way from the least length to the most


@dataclass(frozen=True)
class Probe:
    """One run of the original. Tensors go by name, since each attempt at padding has its own copy of the graph."""

    lengths: Lengths
    sample: Sample
    shapes: dict[str, tuple[int, ...]]
    values: dict[str, np.ndarray]  # of the tensors that depend on nothing but the lengths
    outputs: dict[str, np.ndarray]


def sample_at(graph: Graph, axes: OpenAxes, lengths: Lengths, seed: int = 0) -> Sample:
    """Noise that the model takes: masks are full, positions count on from the cache, and a length is the true one."""
    sample = {}
    for value in graph.inputs:
        array = rkpatch.noise(value, seed, 0.5 if value.rank < 2 and value.size <= SETTING_SIZE else -1)
        for axis, layout in axes.inputs.get(value.name, {}).items():
            array = array.take(range(total(layout, lengths)), axis, mode="wrap")
        if value.name in axes.counters:
            array = np.full_like(array, lengths[axes.counters[value.name]])
        elif is_mask(value):
            array = np.ones_like(array)
        elif value.dtype.kind == "i" and array.ndim and POSITIONS.search(value.name):
            array = np.zeros_like(array) + (np.arange(array.shape[-1]) + lengths.get(axes.past or "", 0)).astype(
                array.dtype
            )
        sample[value.name] = array
    return sample


def is_mask(value: Value) -> bool:
    return "mask" in value.name.lower()


def run_probe(graph: Graph, axes: OpenAxes, lengths: Lengths, seed: int = 0) -> Probe:
    """Raises `CannotRun`."""
    sample = sample_at(graph, axes, lengths, seed)
    data = dependents(graph, [value for value in graph.inputs if value.name not in axes.stated.values()])
    probe = Probe(lengths, sample, {}, {}, {})
    wanted = [value for value in graph.values() if not value.is_constant]
    try:
        for value, array in rkpatch.stream(wanted, {value: sample[value.name] for value in graph.inputs}):
            if isinstance(array, np.ndarray):
                probe.shapes[value.name] = array.shape
                if value not in data and array.size <= LARGEST_KEPT:
                    probe.values[value.name] = array
            if value.is_output:
                probe.outputs[value.name] = array
    except CannotRun as failure:
        failure.add_note(", ".join(f"{name} = {length}" for name, length in lengths.items()))
        raise
    return probe


def dependents(graph: Graph, sources: Iterable[Value]) -> set[Value]:
    """The tensors that depend on the values of these, or on chance."""
    found = set(sources)
    for node in graph.nodes:
        if node.op.startswith("Random") or (node.op not in MEASURES and not found.isdisjoint(node.reads)):
            found.update(node.writes)
    return found


def has_emptied(probe: Probe, largest: Probe) -> bool:
    """Whether a tensor has lost all its elements, as under a window that is longer than the input."""
    return any(0 in shape and 0 not in largest.shapes.get(name, shape) for name, shape in probe.shapes.items())


def leave_out_emptying_lengths(graph: Graph, axes: OpenAxes, largest: Probe) -> bool:
    """Raise each least length until no tensor is empty. Returns whether any has changed."""
    before = dict(axes.limits)
    for name, (least, most) in before.items():

        def is_filled(length: int, name: str = name) -> bool:
            return not has_emptied(run_probe(graph, axes, axes.most | {name: length}), largest)

        if least < most and name != axes.past:
            axes.limits[name] = (first_true(is_filled, least, most), most)
    return axes.limits != before


def run_probes(graph: Graph, axes: OpenAxes) -> list[Probe]:
    """At the most, at the least, and in between. Narrows the limits to what the model takes. Raises `CannotRun`."""

    def runs(lengths: Lengths) -> bool:
        try:
            rkpatch.run(graph, sample_at(graph, axes, lengths))
        except CannotRun:
            return False
        return True

    try:
        first = run_probe(graph, axes, axes.most)
    except CannotRun:
        if axes.past is None:
            raise
        # The model's last position is that of a new token, and so not of the cache.
        axes.limits[axes.past] = (0, axes.most[axes.past] - axes.most.get(axes.tokens or "", 1))
        first = run_probe(graph, axes, axes.most)
    for name, (least, most) in axes.limits.items():
        if least < most:
            axes.limits[name] = (first_true(lambda n, name=name: runs(axes.most | {name: n}), least, most), most)
    others = [lengths_at(axes, [share]) for share in (0, *SHARES[:1])]
    others += [lengths_at(axes, SHARES[start:] + SHARES[:start]) for start in range(1, len(SHARES))]
    others.append({name: max(most - 1 - rank, least) for rank, (name, (least, most)) in enumerate(axes.limits.items())})
    distinct = [x for index, x in enumerate(others) if x not in (axes.most, *others[:index])]
    return [first, *(run_probe(graph, axes, lengths, seed) for seed, lengths in enumerate(distinct, 1))]


def lengths_at(axes: OpenAxes, shares: Iterable[float]) -> dict[str, int]:
    """Each length that far between its limits. The shares are used in turn."""
    turns = np.resize(list(shares), len(axes.limits))
    return {name: round(low + share * (high - low)) for (name, (low, high)), share in zip(axes.limits.items(), turns)}


def first_true(holds: Callable[..., bool], low: int, high: int) -> int:
    """The least number from which it holds up to `high`, where it is known to."""
    if holds(low):
        return low
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
