"""`--split` with `--max-length`: the host's parts keep their open sizes, and only the NPU's part is padded."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import rkpatch
from rkpatch import Graph, Job, Options, Sample, Value
from rkpatch_run import RunError
from rkpatch_sequence.branches import forget_shapes
from rkpatch_sequence.probes import lengths_at, sample_at
from rkpatch_sequence.samples import Reader, write_samples
from rkpatch_sequence.sequence import SEQUENCE
from rkpatch_split import (
    HostParts,
    Partition,
    adopt_part,
    excerpt,
    host_nodes,
    host_parts,
    observe,
    partition,
    run_part,
)

EXAMPLE_LENGTH = 48  # of the model's own inputs, which have no limit on the host
SHARES = (0.5, 1, 0.1, 0.75)
MOST_OBSERVED = 8  # samples

Prepare = Callable[[Graph, Options], Job]


def prepare_padded_part(graph: Graph, options: Options, prepare: Prepare) -> Job:
    options = options.replace(splits_at_length=False)
    on_host = options.replace(max_length=EXAMPLE_LENGTH, stays_open=True, state=(), skip=[*options.skip, "batch"])
    trial = rkpatch.fit(prepare(graph.copy(), on_host))
    if trial.report.ok:
        job = prepare(graph, options)
        job.report.notes.append("nothing is split off, since the whole model fits")
        return job

    whole = prepare(
        graph.copy(),
        on_host.replace(target="onnx", toolkit_version=None, opset=None, precision=None, state=options.state),
    )
    given, samples = _samples(whole, options)
    seen = [observe(whole.graph, sample) for sample in samples]
    blocked = {obstacle.node for obstacle in trial.report.obstacles if obstacle.blocks}
    found = partition(whole.graph, host_nodes(whole.graph, blocked), {v: x.shape for v, x in seen[0].items()})
    if found is None:
        job = prepare(graph, options)
        job.report.warnings.append("--split finds no part that the NPU could run.")
        return job

    # A size that the part reads comes from the tensor that has it, since it is no constant here.
    measured = [value.node.inputs[0] for value in found.frozen]
    found = Partition(list(dict.fromkeys([*found.inputs, *measured])), found.outputs, [], found.share)
    whole.graph = opened = whole.graph.copy()
    twins = {value.name: value for value in opened.values()}
    _open_shapes(opened, whole, trial.graph, found.inputs, seen)
    found = Partition([twins[x.name] for x in found.inputs], [twins[y.name] for y in found.outputs], [], found.share)
    host = host_parts(whole, found)
    job = _prepare_part(host, excerpt(opened, found.inputs, found.outputs), given or samples, options, prepare)
    if not given:
        job.dataset.noise = job.dataset.raw(0) if job.dataset else job.dataset.noise  # type: ignore[attr-defined]
        job.dataset, job.options = job.dataset.subset(()), job.options.replace(dataset=None)  # type: ignore[attr-defined]
    host.samples, host.fit = samples, lambda known, run: _through(job, known, run)
    adopt_part(job, host, found)
    return job


def _samples(whole: Job, options: Options) -> tuple[list[Sample], list[Sample]]:
    """All of the user's; and a few of those with noise at several lengths."""
    graph, axes, given = whole.original, whole.stash[SEQUENCE].axes, []
    if options.dataset is not None:
        reader = Reader(graph, axes, options, ())
        given = [reader.normalize(stream[0]) for stream in reader.streams()]
    noise = [sample_at(graph, axes, lengths_at(axes, [share]), seed) for seed, share in enumerate(SHARES)]
    return given, [*given[:: max(len(given) * 2 // MOST_OBSERVED, 1)], *noise][:MOST_OBSERVED]


def _open_shapes(graph: Graph, whole: Job, pinned: Graph, ends: Sequence[Value], seen: Sequence[Mapping]) -> None:  # type: ignore[type-arg]
    """Axes that have the same size in every sample share a name."""
    forget_shapes(graph)
    inferred = {value.name: value.known_shape for value in pinned.values()}
    names: dict[tuple[int, ...], str] = {}
    twins = {value.name: value for value in graph.values()}
    for value, array in seen[0].items():
        twins[value.name].known_dtype, twins[value.name].known_shape = array.dtype, (None,) * array.ndim
    for value in (*whole.original.inputs, *ends):
        columns = list(zip(*(arrays[value].shape for arrays in seen)))
        known = inferred.get(value.name) or [0] * len(columns)
        is_open = [
            len(set(sizes)) > 1 or (not isinstance(size, int) and max(sizes) > 1 and not all(x is None for x in known))
            for sizes, size in zip(columns, known)
        ]
        for sizes in itertools.compress(columns, is_open):
            names.setdefault(sizes, f"length_{len(names)}")
        twins[value.name].known_shape = tuple(names[x] if flag else x[0] for x, flag in zip(columns, is_open))
        twins[value.name].info = None


def _prepare_part(host: HostParts, part: Graph, samples: Sequence[Sample], options: Options, prepare: Prepare) -> Job:
    """Its samples are what the host hands over, which is normalised."""
    known = (sample | run_part(host.before, sample) for sample in samples)
    handed_over = [{value.name: each[value.name] for value in part.inputs} for each in known]
    limits = options.max_length
    options = options.replace(
        dataset=write_samples(handed_over, Path(host.folder.name, "dataset")),
        max_length=limits.get("", max(limits.values())) if isinstance(limits, Mapping) else limits,
        may_be_empty=True,
        input_shape={},
        input_value={},
        outputs=(),
        state=(),
        mean=None,
        std=None,
        channel_mean_value=None,
    )
    return prepare(part, options)


def _through(job: Job, known: Sample, run: Callable[[Sample], Sample]) -> Sample | None:
    try:
        return job.stash[SEQUENCE].through(run)(known)
    except RunError:  # the sample is past the limit
        return None
