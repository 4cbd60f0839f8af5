"""Compile one patched model, measure it, and raise layers' precision until it is good enough."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import rkpatch
from rkpatch import CannotRun, Graph, Job
from rkpatch_build.backend import input_files
from rkpatch_build.backend.interface import Backend, Compiled, Problem, Task
from rkpatch_build.logs.diagnoses import REDUCE
from rkpatch_build.output.report import Built
from rkpatch_build.quantization import channel_ranges
from rkpatch_build.quantization.accuracy import OutputAccuracy, Tally

SPARE_BYTES = 3_000_000
SHARES = (1 / 32, 1 / 8, 1 / 4, 1 / 2, 1)  # of the tensors, noisiest first, that each further attempt raises


class OtherOutputs(Exception):
    pass


def compile_and_measure(
    backend: Backend, task: Task, jobs: Sequence[Job], built: Built, min_cosine: float | None
) -> Compiled:
    raised: list[str] = []
    compiled = Compiled()
    for raised in _attempts(task, jobs[0], min_cosine, built):
        compiled = backend.compile(dataclasses.replace(task, raised=raised))
        built.take(compiled)
        built.accuracy = [] if not compiled.results else _measure(jobs, compiled.results, built)
        if compiled.unquantized and not built.problems:
            built.problems += _miscomputed(jobs[0], compiled.unquantized, backend.float_error)
        if built.problems or not _shortfalls(built.accuracy, min_cosine, task):
            break
    built.raised, built.notes = raised, [*built.notes, *compiled.notes]
    if raised:
        built.notes.append(f"{len(raised)} of {len(jobs[0].graph.nodes)} nodes are held in higher precision")
    built.notes += _where_the_bytes_went(built, task)
    built.problems += _shortfalls(built.accuracy, min_cosine, task)
    return compiled


def _where_the_bytes_went(built: Built, task: Task) -> list[str]:
    """For a file that is far larger than the model's weights."""
    elements = sum(value.size for value in task.graph.values() if value.is_constant)
    expected = elements * (2 if "16" in task.precision else 1)
    if built.bytes < 2 * expected + SPARE_BYTES:
        return []
    weights = Counter[str]()
    for layer in built.layers:
        weights[layer.name] += layer.weight_bytes
    parts = [f"{size / 1e6:.1f} MB are the weights of {name}" for name, size in weights.most_common(3) if size > 1e5]
    commands = max(built.bytes - weights.total(), 0)
    parts.append(f"{commands / 1e6:.1f} MB are commands for the NPU, which grow with the layers and their batches")
    return [f"the file is {built.bytes / 1e6:.1f} MB for {expected / 1e6:.1f} MB of weights: {'; '.join(parts)}"]


def can_raise(target: rkpatch.Target, precision: str) -> bool:
    return precision in target.settings.get("raisable", ())


def _attempts(task: Task, job: Job, min_cosine: float | None, built: Built) -> Iterator[list[str]]:
    """Ever larger sets of nodes to raise. Those that carry unlike channels are in each."""
    if not can_raise(task.target, task.precision):
        yield []
        return
    graph = job.graph
    job.progress("Measuring ranges")
    mixed = channel_ranges.mixed_tensors(graph, channel_ranges.measuring_samples(job))
    for value, mix in mixed.items():
        if value.is_output:
            built.notes.append(
                f"{value.name} stays in higher precision, since values up to {mix.large_peak:.3g} "
                f"and up to {mix.small_peak:.3g} cannot share one scale"
            )
    yield _nodes_around(graph, list(mixed))
    if min_cosine is not None:
        ranked = channel_ranges.noisiest_first(graph, job.dataset.samples(4))
        for count in dict.fromkeys(max(1, round(share * len(ranked))) for share in SHARES):
            yield _nodes_around(graph, [*mixed, *ranked[:count]])


def _nodes_around(graph: Graph, values: list[rkpatch.Value]) -> list[str]:
    """A tensor escapes quantization only if both its producer and its readers do."""
    chosen = set(values)
    return [node.name for node in graph.nodes if not chosen.isdisjoint((*node.reads, *node.writes))]


def _measure(jobs: Sequence[Job], results: Sequence[Sequence[Path]], built: Built) -> list[OutputAccuracy]:
    """For each output, its accuracy at the shape where that is worst."""
    try:
        by_shape = [_measure_shape(job, files) for job, files in zip(jobs, results)]
    except CannotRun as failure:
        built.notes.append(f"accuracy is not measured, since {failure}")
        return []
    except OtherOutputs:
        built.problems.append(Problem("the compiled model's outputs are not the model's: some are gone or resized"))
        return []
    built.samples = sum(len(job.dataset.spread(input_files.TRIALS)) for job in jobs)
    return [min(outputs, key=lambda o: (not o.collapsed, o.worst_cosine)) for outputs in zip(*by_shape)]


def _miscomputed(job: Job, result: Path, allowed: float) -> list[Problem]:
    """Quantization's noise would hide an operator that the toolkit imports wrongly."""
    with contextlib.suppress(CannotRun):
        if wrong := [output for output in _measure_shape(job, [result]) if output.error > allowed]:
            cause = f"even before quantization, the toolkit is {wrong[0].error:.1%} off on the output {wrong[0].name}"
            return [Problem(cause, REDUCE, status="wrong")]
    return []


def _measure_shape(job: Job, files: Sequence[Path]) -> list[OutputAccuracy]:
    # Where the original has a custom operator that nothing runs, the patched model is the nearest thing to it.
    reference = job.original if job.report.verification.outputs else job.graph
    is_ranked = any(node.op == "TopK" for node in job.graph.nodes)
    tallies = [Tally(value.name, is_ranked) for value in job.graph.outputs]
    shapes = {value.name: value.known_shape or () for value in job.graph.outputs}
    for number, (index, path) in enumerate(zip(input_files.trial_samples(job), files), 1):
        job.progress(f"Comparing sample {number} of {len(files)}")
        results = rkpatch.run(reference, job.dataset.normalize(input_files.raw_sample(job, index)))
        wanted = dict(zip((value.name for value in reference.outputs), results))
        for name, (axis, parts) in job.joins.items():
            if name in wanted:
                wanted |= zip(parts, np.split(wanted[name], np.cumsum([shapes[part][axis] for part in parts]), axis))
        with np.load(path) as simulated:
            pairs = list(zip(simulated.values(), (wanted[value.name] for value in job.graph.outputs)))
        if len(pairs) != len(tallies) or any(got.size != expected.size for got, expected in pairs):
            raise OtherOutputs
        for tally, pair in zip(tallies, pairs):
            tally.add(*pair)
    return [tally.result() for tally in tallies]


def _shortfalls(accuracy: Sequence[OutputAccuracy], min_cosine: float | None, task: Task) -> list[Problem]:
    wider = " or ".join(name for name in task.target.precisions if name.endswith("16") and name != task.precision)
    remedies = ["--min-cosine 0.99"] * can_raise(task.target, task.precision) + [f"--precision {wider}"] * bool(wider)
    advice = (
        "a value may be too large or too small for float16; a --dataset lets ranges be mended, and int16 holds more"
        if task.precision == "fp16"
        else f"check --mean, --std and --channel-order; then try {', or '.join(remedies) or 'other samples'}"
    )
    problems = [Problem(f"the output {o.name} has collapsed: {o.collapsed}", advice) for o in accuracy if o.collapsed]
    return problems or [
        Problem(
            f"the output {o.name} reaches a cosine of {o.worst_cosine:.5f}, short of {min_cosine}",
            "lower --min-cosine, or try another --algorithm or a higher --precision",
        )
        for o in accuracy
        if min_cosine is not None and o.worst_cosine < min_cosine
    ]
