"""`--split` with `--max-length`: the host's parts keep their open sizes, and only the NPU's part is padded."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

import rkpatch
from rkpatch import Graph, Job, Node, Options, Sample, Unfit, UsageError, Value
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

EXAMPLE_LENGTHS = (16, 256, 4096, 65536)  # of the model's own inputs, which have no limit on the host
SHARES = (0.5, 1, 0.1, 0.75)
MOST_OBSERVED = 8  # samples
MOST_TRIALS = 4  # each gives the host the nodes that the one before has refused
SELECTING = ("Compress", "NonMaxSuppression", "NonZero", "Unique")  # noise may always select equally many

Prepare = Callable[[Graph, Options], Job]


def prepare_padded_part(graph: Graph, options: Options, prepare: Prepare) -> Job:
    options = options.replace(splits_at_length=False)
    whole, given, samples, seen = _observe_whole(graph, options, prepare, *EXAMPLE_LENGTHS)
    blocked, refusal = set[str](), None
    for _ in range(MOST_TRIALS):
        whole.graph = _with_open_shapes(whole.original, seen)
        on_host = host_nodes(whole.graph, blocked)
        if on_host and (found := _partition(whole.graph, on_host, seen[0])) is None:
            break
        try:
            if on_host and found:
                job = _prepare_part(host_parts(whole, found), found, given, samples, seen, options, prepare)
            else:
                job = prepare(graph.copy(), options)
                job.report.notes.append("nothing is split off, since the whole model fits")
            if (trial := rkpatch.fit(job).report).ok:
                return job
        except Unfit as failure:
            trial = failure.report
        refusal = refusal or Unfit(trial)
        if blocked >= (more := {item.node for item in trial.obstacles if item.blocks}):
            break
        blocked |= more
    if refusal:
        raise refusal
    job = prepare(graph, options)
    job.report.warnings.append("--split finds no part that the NPU could run.")
    return job


def _observe_whole(
    graph: Graph, options: Options, prepare: Prepare, length: int, *longer: int
) -> tuple[Job, list[Sample], list[Sample], list[Sample]]:
    """At the least of these lengths that the model takes. Returns its job, `_samples`, and their inner tensors."""
    unlimited = options.replace(target="onnx", toolkit_version=None, opset=None, precision=None)
    try:
        whole = prepare(graph.copy(), unlimited.replace(max_length=length, stays_open=True))
        given, samples = _samples(whole, options)
        seen = [{value.name: x for value, x in observe(whole.original, sample).items()} for sample in samples]
    except UsageError as error:
        with contextlib.suppress(UsageError):
            if longer:
                return _observe_whole(graph, options, prepare, *longer)
        raise error
    examples = tuple(f"input {name}: " for name in whole.stash[SEQUENCE].axes.inputs)
    whole.report.interface = [line for line in whole.report.interface if not line.startswith(examples)]
    return whole, given, samples, seen


def _partition(graph: Graph, on_host: set[Node], seen: Sample) -> Partition | None:
    """A size that the part reads comes from the tensor that has it, since it is no constant here."""
    found = partition(graph, on_host, {value: seen[value.name].shape for value in graph.values() if value.name in seen})
    measured = (value.node.inputs[0] for value in found.frozen) if found else ()
    return found and found._replace(inputs=list(dict.fromkeys([*found.inputs, *measured])), frozen=[])


def _samples(whole: Job, options: Options) -> tuple[list[Sample], list[Sample]]:
    """All of the user's; and a few of those with noise at several lengths."""
    graph, axes, given = whole.original, whole.stash[SEQUENCE].axes, []
    if options.dataset is not None:
        reader = Reader(graph, axes, options, ())
        given = [reader.normalize(stream[0]) for stream in reader.streams()]
    noise = [sample_at(graph, axes, lengths_at(axes, [share]), seed) for seed, share in enumerate(SHARES)]
    return given, [*given[:: max(len(given) * 2 // MOST_OBSERVED, 1)], *noise][:MOST_OBSERVED]


def _with_open_shapes(pinned: Graph, seen: Sequence[Sample]) -> Graph:
    graph, selected = pinned.copy(), set[tuple[int, ...]]()
    selecting = {node for node in host_nodes(graph, ()) if node.op in SELECTING}
    for value in (value for value in graph.values() if value.name in seen[0]):
        columns = _sizes_of(value, seen)
        if value.producer in selecting and value.known_shape:
            selected |= {sizes for sizes, size in zip(columns, value.known_shape) if size is None and max(sizes) != 1}
        value.info, value.known_dtype = None, seen[0][value.name].dtype
        value.known_shape = tuple(None if len(set(sizes)) > 1 or sizes in selected else sizes[0] for sizes in columns)
    return graph


def _sizes_of(value: Value, seen: Sequence[Sample]) -> list[tuple[int, ...]]:
    """For each axis, in each sample."""
    return list(zip(*(arrays[value.name].shape for arrays in seen)))


def _name_open_axes(inputs: Sequence[Value], seen: Sequence[Sample]) -> None:
    """Each is a length of its own, or grows in step with a shorter one."""
    found = {sizes for x in inputs for sizes, size in zip(_sizes_of(x, seen), x.known_shape or ()) if size is None}
    names: dict[tuple[int, ...], str] = {}
    lengths: list[tuple[int, ...]] = []
    for sizes in sorted(found, key=lambda sizes: (sum(sizes), sizes)):
        for base in lengths:
            a = (max(sizes) - min(sizes)) // max(max(base) - min(base), 1)
            if a and len(offsets := {size - a * other for size, other in zip(sizes, base)}) == 1 and min(offsets) >= 0:
                names[sizes] = f"{a}*{names[base]} + {offsets.pop()}"
                break
        else:
            names[sizes] = f"length_{len(lengths) + 1}" if lengths else "length"
            lengths.append(sizes)
    for x in inputs:
        x.known_shape = tuple(
            names[sizes] if size is None else size for sizes, size in zip(_sizes_of(x, seen), x.known_shape or ())
        )


def _prepare_part(
    host: HostParts,
    found: Partition,
    given: Sequence[Sample],
    samples: Sequence[Sample],
    seen: Sequence[Sample],
    options: Options,
    prepare: Prepare,
) -> Job:
    """Its dataset is what the host hands over, which is normalised."""
    part = excerpt(host.whole.graph, found.inputs, found.outputs)
    _name_open_axes(part.inputs, seen)
    for graph in filter(None, (host.before, part, host.after)):
        forget_shapes(graph)

    def handed_over(sample: Sample) -> Sample:
        known = sample | run_part(host.before, sample)
        return {value.name: known[value.name] for value in part.inputs}

    limits = options.max_length
    most = limits.get("", max(limits.values())) if isinstance(limits, Mapping) else limits
    options = options.replace(
        dataset=write_samples(list(map(handed_over, given)), Path(host.folder.name, "dataset")) if given else None,
        max_length=dict.fromkeys(_lengths_of(part), most) or None,
        may_be_empty=True,
        input_shape={},
        input_value={},
        outputs=(),
        state=(),
        mean=None,
        std=None,
        channel_mean_value=None,
    )
    job = prepare(part.copy(), options)
    host.samples, host.fit = samples, functools.partial(_through, job)
    adopt_part(job, host, found)
    if not given:
        _take_noise_from(map(handed_over, samples), job)
    return job


def _lengths_of(part: Graph) -> list[str]:
    return [size for x in part.inputs for size in x.known_shape or () if isinstance(size, str) and size.isidentifier()]


def _take_noise_from(samples: Iterable[Sample], job: Job) -> None:
    """What the host makes of noise is nearer to the truth than noise itself."""
    calls = []

    def record(tensors: Sample) -> Sample:
        calls.append({value.name: tensors[value.name] for value in job.graph.inputs})
        raise RunError

    for sample in samples:
        _through(job, sample, record)
    if calls:
        job.dataset.noise = max(calls, key=lambda call: sum(map(np.count_nonzero, call.values())))


def _through(job: Job, known: Sample, run: Callable[[Sample], Sample]) -> Sample | None:
    try:
        return job.stash[SEQUENCE].through(run)(known)
    except RunError:  # the sample is past the limit
        return None
