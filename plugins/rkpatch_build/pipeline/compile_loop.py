"""Compile one patched model, measure its accuracy, and keep more layers in float16 until that is enough."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import rkpatch
from rkpatch import CannotRun, Job, is_quantized
from rkpatch_build.backend import input_files
from rkpatch_build.backend.interface import Backend, Compiled, Problem, Task
from rkpatch_build.logs.diagnoses import REDUCE
from rkpatch_build.output.report import Built
from rkpatch_build.quantization.accuracy import AccuracyMeter, OutputAccuracy
from rkpatch_build.quantization.mixed_precision import float16_node_sets, supports_mixed_precision

SPARE_BYTES = 3_000_000


class OutputMismatch(Exception):
    """The compiled model has other outputs than the ONNX model."""


def compile_and_measure(
    backend: Backend, task: Task, jobs: Sequence[Job], built: Built, min_cosine: float | None
) -> Compiled:
    attempts: Iterable[list[str]] = [[]]
    if supports_mixed_precision(task.target, task.precision):
        attempts = float16_node_sets(jobs[0], min_cosine, built.notes)
    for float16_nodes in attempts:
        compiled = backend.compile(dataclasses.replace(task, raised=float16_nodes))
        built.raised = float16_nodes
        built.take(compiled)
        built.accuracy = [] if not compiled.results else _measure(jobs, compiled.results, built)
        if compiled.unquantized and not built.problems:
            built.problems += _import_problems(jobs[0], compiled.unquantized, backend.float_error)
        if built.problems or not _accuracy_problems(built.accuracy, min_cosine, task):
            break
    built.notes += compiled.notes
    if built.raised:
        built.notes.append(f"mixed precision keeps {len(built.raised)} of {len(jobs[0].graph.nodes)} nodes in float16")
    built.notes += _file_size_notes(built, task)
    built.problems += _accuracy_problems(built.accuracy, min_cosine, task)
    return compiled


def _file_size_notes(built: Built, task: Task) -> list[str]:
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


def _measure(jobs: Sequence[Job], results: Sequence[Sequence[Path]], built: Built) -> list[OutputAccuracy]:
    """For each output, its accuracy at the shape where that is worst."""
    try:
        by_shape = [_measure_shape(job, files) for job, files in zip(jobs, results)]
    except CannotRun as failure:
        built.notes.append(f"accuracy is not measured, since {failure}")
        return []
    except OutputMismatch:
        built.problems.append(Problem("the compiled model lacks some graph outputs, or they have another size"))
        return []
    built.samples = sum(min(len(job.dataset), input_files.ACCURACY_SAMPLES) for job in jobs)
    return [min(outputs, key=lambda o: (not o.collapsed, o.worst_cosine)) for outputs in zip(*by_shape)]


def _import_problems(job: Job, result: Path, allowed: float) -> list[Problem]:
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
    meters = [AccuracyMeter(value.name, is_ranked) for value in job.graph.outputs]
    shapes = {value.name: value.known_shape or () for value in job.graph.outputs}
    for number, (index, path) in enumerate(zip(input_files.trial_samples(job), files), 1):
        job.progress(f"Comparing sample {number} of {len(files)}")
        results = rkpatch.run(reference, job.dataset.normalize(input_files.raw_sample(job, index)))
        wanted = dict(zip((value.name for value in reference.outputs), results))
        for name, split in job.report.split_outputs.items():
            if name in wanted:
                ends = np.cumsum([shapes[part][split.axis] for part in split.parts])
                wanted |= zip(split.parts, np.split(wanted[name], ends, split.axis))
        with np.load(path) as simulated:
            pairs = list(zip(simulated.values(), (wanted[value.name] for value in job.graph.outputs)))
        if len(pairs) != len(meters) or any(got.size != expected.size for got, expected in pairs):
            raise OutputMismatch
        for meter, pair in zip(meters, pairs):
            meter.add(*pair)
    return [meter.result() for meter in meters]


def _accuracy_problems(accuracy: Sequence[OutputAccuracy], min_cosine: float | None, task: Task) -> list[Problem]:
    advice = _advice_on_collapse(task)
    problems = [Problem(f"the output {o.name} has collapsed: {o.collapsed}", advice) for o in accuracy if o.collapsed]
    return problems or [
        Problem(
            f"the output {o.name} reaches a cosine of {o.worst_cosine:.5f}, short of {min_cosine}",
            "lower --min-cosine, or try another --algorithm or a higher --precision",
        )
        for o in accuracy
        if min_cosine is not None and o.worst_cosine < min_cosine
    ]


def _advice_on_collapse(task: Task) -> str:
    if not is_quantized(task.precision):
        return (
            "a value may be too large or too small for float16; "
            "give a --dataset so that rkpatch can rescale it, or try --precision int16"
        )
    remedies = []
    if supports_mixed_precision(task.target, task.precision):
        remedies.append("--min-cosine 0.99")
    if wider := [name for name in task.target.precisions if name.endswith("16") and name != task.precision]:
        remedies.append(f"--precision {' or '.join(wider)}")
    return f"check --mean, --std and --channel-order; then try {', or '.join(remedies) or 'other samples'}"
