"""Find the cheapest masking with which the static model agrees with the original at its true lengths."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

import rkpatch
from rkpatch import TOLERANCE, CannotRun, Graph, Sample
from rkpatch_run import RunError
from rkpatch_sequence.open_axes import OpenAxes
from rkpatch_sequence.padding.padder import Masking, Unpaddable
from rkpatch_sequence.probes import Probe, is_mask, lengths_at, sample_at
from rkpatch_sequence.static_model import StaticModel, pad_graph

UNMASKED_TOLERANCE = 1e-4  # padding that leaks in faintly on these samples may do more on others
UNSEEN_SHARES = ([0.05], [0.5, 0.95], [0.95, 0.5])  # lengths that no probe has

Case = tuple[Sample, Sample]  # the inputs, and the original's outputs


def verified_model(
    original: Graph, axes: OpenAxes, probes: Sequence[Probe], samples: Sequence[Sample]
) -> tuple[StaticModel, list[Case]]:
    """Raises `Unpaddable`."""
    cases = [(probe.sample, probe.outputs) for probe in probes]
    cases += filter(None, (case_of(original, sample) for sample in (*_further_samples(original, axes), *samples)))
    for masking in Masking:
        model = pad_graph(original, axes, probes, masking)
        tolerance = UNMASKED_TOLERANCE if masking is Masking.OWN and model.padder.self_masked else TOLERANCE
        if all(agrees(model.run, case, tolerance) for case in cases):
            return model, cases
    raise _first_wrong_node(original, model, next(case[0] for case in cases if not agrees(model.run, case)))


def case_of(original: Graph, sample: Sample) -> Case | None:
    try:
        return sample, dict(zip((value.name for value in original.outputs), rkpatch.run(original, sample)))
    except CannotRun:
        return None


def agrees(run: Callable[[Sample], Sample], case: Case, tolerance: float = TOLERANCE) -> bool:
    sample, wanted = case
    try:
        got = run(sample)
    except (CannotRun, RunError):
        return False
    return all((rkpatch.deviation(got[name], array) or 0) <= tolerance for name, array in wanted.items())


def _further_samples(graph: Graph, axes: OpenAxes) -> Iterator[Sample]:
    """At other lengths; the last also uses the model's own masks and lengths."""
    for seed, shares in enumerate(UNSEEN_SHARES, 100):
        yield (sample := sample_at(graph, axes, lengths_at(axes, shares), seed))
    sample = dict(sample)
    for value in graph.inputs:
        if value.name in axes.counters and value.name not in axes.stated.values():
            sample[value.name] = np.asarray(sample[value.name] - sample[value.name] // 3)
        elif is_mask(value) and value.name in axes.inputs:
            sample[value.name] = sample[value.name].copy()
            sample[value.name][..., 1:-1:3] = 0
    yield sample


def _first_wrong_node(original: Graph, model: StaticModel, sample: Sample) -> Unpaddable:
    lengths, padded = model.pad.lengths_of(sample), model.pad.padded(sample)
    twins, layouts = {value.name: value for value in model.graph.values()}, model.padder.layouts_by_name()
    both = [value for node in original.nodes for value in node.writes if value.name in twins and value.name in layouts]
    wanted = rkpatch.compute(both, {value: sample[value.name] for value in original.inputs})
    fed = {value: padded[value.name] for value in model.graph.inputs}
    try:
        got = rkpatch.compute([twins[value.name] for value in both], fed)
    except CannotRun as failure:
        return Unpaddable(failure.node, "it fails on what the padding holds")
    for value in (value for value in both if value.name not in model.pad.caches):
        array = model.padder.trimmed(got[twins[value.name]], layouts[value.name], model.padder.most | lengths)
        if (rkpatch.deviation(array, wanted[value]) or 0) > TOLERANCE:
            return Unpaddable(value.node, "its result changes when the tensors are padded")
    return Unpaddable(
        original.outputs[0].producer or original.nodes[-1], "the result changes when the tensors are padded"
    )
