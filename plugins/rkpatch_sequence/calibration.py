"""Give the static model its datasets, and say in the report which states it has."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import rkpatch
from rkpatch import CannotRun, Draft, Graph, PathLike, Sample, UsageError
from rkpatch_run import RunError
from rkpatch_sequence.samples import Reader, Stream, rolled, write_samples
from rkpatch_sequence.sequence import Sequence
from rkpatch_sequence.static_model import StaticModel, function_of

MOST_VERIFIED = 3  # samples of the dataset, at their true lengths
MOST_CALIBRATED, MOST_JUDGED = 300, 200  # steps of streams
FEWEST_TO_SPLIT = 30


def few_samples(job: Draft, sequence: Sequence, graph: Graph) -> list[Sample]:
    """Those that are within the limits, and have every input."""
    if (
        job.options.dataset is None
        or (reader := Reader(graph, sequence.axes, job.options, sequence.states.values())).missing
    ):
        return []
    samples = (reader.normalize(stream[0]) for stream in itertools.islice(reader.streams(), MOST_VERIFIED))
    return [x for x in samples if all(np.less_equal(x[value.name].shape, value.shape).all() for value in graph.inputs)]


def settle_states(job: Draft, sequence: Sequence, model: StaticModel | None) -> None:
    """Keep the pairs whose two ends fit together."""
    graph, asked = job.graph, " ".join(sequence.options.state or ())
    inputs, caches = {value.name: value for value in graph.inputs}, model.pad.caches if model else {}
    pairs = {y: x for y, x in sequence.states.items() if y in sequence.outputs and (x in inputs or model)}
    if not model and pairs:
        for node in graph.nodes:
            rkpatch.infer(node)
    for y in (value for value in (model.graph if model else graph).outputs if value.name in pairs):
        x = inputs.get(pairs[y.name])
        if x is None or y.name in caches or not x.is_used or not y.is_static or y.shape == x.shape:
            continue
        if y.name in asked:
            raise UsageError(f"--state cannot feed {y!r} to {x!r}. If it is a cache that grows, pass --max-length.")
        del pairs[y.name]
    sequence.states = pairs
    if pairs:
        job.report.extra["states"] = pairs
        job.report.interface += [f"output {y} is a state, which feeds an input at the next step" for y in pairs]


def convert_datasets(job: Draft, sequence: Sequence, original: Graph, model: StaticModel | None) -> None:
    options = job.options
    if options.dataset is None and not options.extra.get("eval_dataset"):
        return
    states = [value.name for value in original.inputs if value.name in sequence.states.values()]

    def convert(path: PathLike | None) -> list[Stream] | None:
        reader = path and Reader(original, sequence.axes, options.replace(dataset=path), states)
        if not reader or not (reader.missing or sequence.axes.inputs):
            return None
        job.report.extra["closed_loop"] = bool(reader.missing) and not sequence.axes.inputs
        return list(_static_streams(job, sequence, original, model, reader))

    streams, judged = convert(options.dataset), convert(options.extra.get("eval_dataset"))
    if streams is None and judged is None:
        return
    sequence.folder = folder = tempfile.TemporaryDirectory("", "rkpatch-")
    if job.report.extra["closed_loop"] and not options.extra.get("eval_dataset") and streams:
        streams, judged = _hold_out(streams)
    if streams is not None:
        steps = [sample for stream in streams for sample in stream]
        spread = (
            np.unique(np.linspace(0, len(steps) - 1, MOST_CALIBRATED).round().astype(int))
            if states
            else range(len(steps))
        )
        job.options = job.options.replace(
            dataset=write_samples([steps[i] for i in spread], Path(folder.name, "dataset"))
        )
    if judged is not None:
        steps = [sample for stream in judged for sample in stream][:MOST_JUDGED]
        job.options = job.options.replace(eval_dataset=write_samples(steps, Path(folder.name, "judged")))


def _hold_out(streams: list[Stream]) -> tuple[list[Stream], list[Stream]]:
    """Errors add up, so the steps to judge by follow each other from a stream's start."""
    count = sum(map(len, streams))
    if count < FEWEST_TO_SPLIT:
        return streams, streams
    wanted, rest, held = min(count // 3, MOST_JUDGED), [], []
    for stream in reversed(streams):
        held.append(stream[:wanted])
        rest.append(stream[wanted:])
        wanted -= len(held[-1])
    return rest, held


def _static_streams(
    job: Draft, sequence: Sequence, original: Graph, model: StaticModel | None, reader: Reader
) -> Iterator[Stream]:
    """Each call that a session would make to the static model, for each of the user's streams."""
    graph, calls, refusals, is_any = model.graph if model else original, [], [], False
    run = model.run_padded if model else function_of(original)

    def record(raw: Sample) -> Sample:
        calls.append({value.name: raw[value.name] for value in graph.inputs})
        if reader.missing or (model and model.pad.caches):
            return run(reader.normalize(raw))
        return {value.name: np.zeros(value.shape, value.dtype) for value in graph.outputs}

    states = [value for value in original.inputs if value.name in reader.missing]
    start = {value.name: np.zeros(sequence.start_of(value.name, value.shape), value.dtype) for value in states}
    for number, stream in enumerate(reader.streams(), 1):
        job.progress(f"Preparing the sample {number} of {len(reader.entries)}")
        try:
            rolled(stream, sequence.through(record), start, sequence.states if reader.missing else {})
        except (RunError, CannotRun) as error:
            refusals.append(error)
        if calls:
            is_any = True
            yield calls.copy()
            calls.clear()
    if not is_any:
        raise UsageError(f"The model takes no sample of the dataset: {refusals[0]} Check the samples and --max-length.")
    if refusals:
        job.report.warnings.append(f"{len(refusals)} samples are left out or cut short: {refusals[0]}")
