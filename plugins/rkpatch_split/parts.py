"""Find the NPU's part of a model, and prepare it as a job of its own."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import rkpatch
from rkpatch import Constant, Graph, Job, Options, Sample, StashKey, UsageError, Value, terminal
from rkpatch_data import dataset_of
from rkpatch_split.partition import Partition, excerpt, host_nodes, partition

Prepare = Callable[[Graph, Options], Job]
Observed = Mapping[Value, np.ndarray]
Shapes = Mapping[str, Sequence[int]]


@dataclass
class HostParts:
    whole: Job  # the simplified model
    before: Graph | None
    after: Graph | None
    has_fitted_sizes: bool
    # For a part that takes other sizes than its own: the samples to verify on, and how it is run on one, if it can be.
    samples: Sequence[Sample] = ()
    fit: Callable[[Sample, Callable[[Sample], Sample]], Sample | None] | None = None
    # For the samples of the NPU's part, which must last as long as its job.
    folder: tempfile.TemporaryDirectory[str] = field(
        default_factory=lambda: tempfile.TemporaryDirectory("", "rkpatch-")
    )


HOST_PARTS = StashKey[HostParts]()


def host_parts_of(job: Job) -> HostParts | None:
    return job.stash.get(HOST_PARTS)


def prepare_npu_part(graph: Graph, options: Options, prepare: Prepare) -> Job:
    # A shape may also be given for a tensor at which the NPU's part starts.
    computed = {value.name for node in graph.nodes for value in node.writes}
    own_shapes = {name: shape for name, shape in options.input_shape.items() if name not in computed}
    unsplit = options.replace(split=False, input_shape=own_shapes)

    trial = rkpatch.fit(prepare(graph.copy(), unsplit.replace(skip=[*options.skip, "batch"])))
    if trial.report.ok:
        job = prepare(graph, unsplit)
        job.report.notes.append("nothing is split off, since the whole model fits")
        return job

    unlimited = unsplit.replace(target="onnx", toolkit_version=None, opset=None, precision=None)
    whole = rkpatch.fit(prepare(graph.copy(), unlimited.replace(force=(), batch_agnostic=False)))
    seen = observe(whole.graph, samples_of(whole, 1)[0])
    blocked = {obstacle.node for obstacle in trial.report.obstacles if obstacle.blocks}
    found = partition(whole.graph, host_nodes(whole.graph, blocked), {v: array.shape for v, array in seen.items()})
    if found is None:
        job = prepare(graph, unsplit)
        job.report.warnings.append("--split finds no part that the NPU could run.")
        return job

    for value, array in seen.items():  # a model states the type and the rank of its inputs and outputs
        value.known_dtype, value.known_shape = array.dtype, value.known_shape or (None,) * array.ndim
    shapes = {value.name: options.input_shape.get(value.name, seen[value].shape) for value in found.inputs}
    host = host_parts(whole, found)
    job = _prepare_part(host, _npu_part(whole.graph, found, shapes, seen), options, shapes, prepare)
    adopt_part(job, host, found)
    if open_inputs := [value for value in found.inputs if not value.is_static]:
        job.report.warnings.append(
            f"The sizes of {_names(open_inputs)} depend on the data, and the NPU's part is right only for the sizes "
            "that it has now. Pass --max-length N to make it right for every size up to N."
        )
    return job


def host_parts(whole: Job, found: Partition) -> HostParts:
    graph = whole.graph
    handed_over = [value for value in found.inputs if value.producer]
    first = rkpatch.upstream(handed_over)
    given = [*graph.inputs, *found.outputs]
    # What the first part has computed and the last one needs goes round the NPU, so that nothing random is drawn twice.
    last = rkpatch.upstream(graph.outputs, {*given, *(value for node in first for value in node.writes)})
    needed = {*graph.outputs, *(value for node in last for value in node.reads)}
    passed_on = [value for node in first for value in node.writes if value in needed]
    before = excerpt(graph, graph.inputs, list(dict.fromkeys(handed_over + passed_on))) if first else None
    after = (
        excerpt(graph, given + passed_on, [value for value in graph.outputs if value.producer in last])
        if last
        else None
    )
    return HostParts(whole, before, after, bool(found.frozen) or not all(value.is_static for value in found.inputs))


def _npu_part(graph: Graph, found: Partition, shapes: Shapes, seen: Observed) -> Graph:
    part = excerpt(graph, found.inputs + found.frozen, found.outputs)
    sizes = {value.name: seen[value] for value in found.frozen}
    if sizes and any(tuple(shapes[value.name]) != seen[value].shape for value in found.inputs if not value.is_static):
        raise UsageError(
            f"The NPU's part reads the size {min(sizes)}, so its shapes are those of the dataset's first sample."
        )
    for value in [value for value in part.inputs if value.name in sizes]:
        rkpatch.redirect(value, Constant(value.name, sizes[value.name]))
        part.inputs.remove(value)
    part.sort()
    return part


def _prepare_part(host: HostParts, part: Graph, options: Options, shapes: Shapes, prepare: Prepare) -> Job:
    """Its samples are what the host hands over for the user's, unless it reads the model's own inputs."""
    whole, dataset = host.whole, dataset_of(host.whole)
    options = options.replace(input_shape=shapes, input_value={}, outputs=())
    feeds = [feed for feed in dataset.feeds if feed.name in shapes]
    reads_the_model = len(feeds) == len(shapes)
    if list(shapes) != [feed.name for feed in dataset.feeds]:
        for index in range(len(dataset)):
            raw = dataset.raw(index)
            handed = raw if reads_the_model else _handed_over(host, shapes, dataset.normalize(raw))
            np.savez(Path(host.folder.name) / f"{index:06}.npz", *(handed[name] for name in shapes))
        pictures = [feed for feed in feeds if reads_the_model and feed.std]  # else the host has normalised them
        mean, std = ({feed.name: getattr(feed, key) for feed in pictures} or None for key in ("mean", "std"))
        options = options.replace(dataset=host.folder.name if dataset else None, mean=mean, std=std)
        options = options.replace(channel_mean_value=None)
    job = prepare(part, options)
    if not reads_the_model and not dataset:
        job.dataset.noise = _handed_over(host, shapes, samples_of(whole, 1)[0])
    return job


def adopt_part(job: Job, host: HostParts, found: Partition) -> None:
    """Make the job of the NPU's part stand for the whole model."""
    job.stash[HOST_PARTS], report, whole = host, job.report, host.whole.report
    report.opset_before, report.nodes_before = whole.opset_before, whole.nodes_before
    report.extra["taken_for"] = {feed.name: feed.describe() for feed in dataset_of(host.whole).feeds}
    extent = (
        f"the NPU's part, {found.share:.0%} of the work, goes from {_names(found.inputs)} to {_names(found.outputs)}"
    )
    report.interface[:0] = [*whole.interface, extent]


def samples_of(job: Job, most: int) -> list[Sample]:
    return list(job.dataset.samples(most)) or [job.dataset.normalize(job.noise)]


def observe(graph: Graph, sample: Sample) -> dict[Value, np.ndarray]:
    """Each tensor for one sample. Of a large one, only the type and the shape are kept."""
    values = [value for value in graph.values() if not value.is_constant]
    try:
        return {
            value: array if array.size <= 64 else np.broadcast_to(np.zeros((), array.dtype), array.shape)
            for value, array in rkpatch.stream(values, {value: sample[value.name] for value in graph.inputs})
            if isinstance(array, np.ndarray)
        }
    except rkpatch.CannotRun as failure:
        raise UsageError(
            f"--split must run the model, but {failure}. "
            "Give a custom operator a rule with a reference, and odd inputs a --dataset."
        ) from failure


def _handed_over(host: HostParts, shapes: Shapes, sample: Sample) -> Sample:
    """What the host hands to the NPU, cut or padded to its shapes."""
    known, fitted = sample | run_part(host.before, sample), {}
    for name, shape in shapes.items():
        cut = known[name][tuple(slice(size) for size in shape)]
        fitted[name] = np.pad(cut, [(0, size - has) for size, has in zip(shape, cut.shape)]) if cut.ndim else cut
    return fitted


def run_part(graph: Graph | None, known: Sample) -> Sample:
    return dict(zip((value.name for value in graph.outputs), rkpatch.run(graph, known))) if graph else {}


def _names(values: Sequence[Value]) -> str:
    return terminal.some([value.name for value in values], 8)
