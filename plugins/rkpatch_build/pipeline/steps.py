"""`build`: patch, quantize, compile, and hand the file over only if it is worth copying to a board."""

from __future__ import annotations

import dataclasses
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

import rkpatch
from rkpatch import Graph, Job, ModelSource, Options, PathLike, Progress, Registry, Target, Unfit, UsageError, suggest
from rkpatch_build.backend import input_files
from rkpatch_build.backend.interface import FLOAT_PRECISIONS, Backend, Task, backend_for, usual_quantization
from rkpatch_build.logs.diagnoses import all_diagnoses
from rkpatch_build.output.destination import Delivery
from rkpatch_build.output.report import BuildReport, Built, manifest
from rkpatch_build.pipeline import compile_loop, dynamic_shapes
from rkpatch_build.quantization.output_split import split_mixed_outputs
from rkpatch_build.toolchain import memory
from rkpatch_build.toolchain.environments import choose_toolchain, elsewhere

TIMEOUT = 1800
DOUBTFUL_COSINE = 0.98

Shapes = Mapping[str, Sequence[int]]


def build(
    model: ModelSource,
    output: PathLike,
    *,
    input_shape: Shapes | Sequence[Shapes] = (),
    algorithm: str | None = None,
    vendor_config: Mapping[str, Any] | None = None,
    min_cosine: float | None = None,
    timeout: float = TIMEOUT,
    ignore_memory: bool = False,
    partial: bool = False,
    progress: Progress = lambda _: None,
    **keywords: Any,
) -> BuildReport:
    """Patch a model, compile it with the vendor's toolchain, and write it with its manifest and the compiler's log.

    `input_shape` may be a list of several sets of shapes. The other keywords are the fields of `Options`.
    Raises `UsageError` for bad input, and `Unfit` if the result would be useless; with `partial`, it is written first.
    """
    options, path = Options(**keywords), Path(output)
    registry = Registry(options.plugin)
    target = registry.target(options.target, options.toolkit_version)
    backend = backend_for(target, registry)
    precision = _precision(target, options)
    _check_quality_options(backend, precision, algorithm, min_cosine, timeout)
    toolchain = elsewhere(target) if backend.writes_kit else choose_toolchain(backend, options.toolkit_version)

    name = "(in memory)" if isinstance(model, onnx.ModelProto) else str(model)
    report = BuildReport("build", name, target.name, toolchain.version, precision=precision)
    inputs = [*rkpatch.data_files(model), *options.files]
    delivery = Delivery(path, inputs, report)
    if not ignore_memory:
        _check_memory(backend, rkpatch.load(model), 0, report)

    shape_sets = [input_shape] if isinstance(input_shape, Mapping) else list(input_shape) or [{}]
    keeps_outputs = compile_loop.can_raise(target, precision)
    options = dataclasses.replace(
        options,
        precision=precision,
        skip=[*options.skip, *[split_mixed_outputs.name] * keeps_outputs],
        dataset_has_other_shapes=len(shape_sets) > 1,
    )
    is_batched = target.calibrates_in_batches and backend.feeds_batches and precision not in FLOAT_PRECISIONS
    target = dataclasses.replace(target, calibrates_in_batches=is_batched)
    jobs = [
        rkpatch.patch(model, dataclasses.replace(options, input_shape=each), progress, registry=registry, target=target)
        for each in shape_sets
    ]
    shown = next((job for job in jobs if not job.report.ok), jobs[0]).report
    vars(report).update(vars(shown), command="build", toolkit_version=toolchain.version, graph=None)
    if not shown.ok and (not partial or shown.verification.status == "failed"):
        raise Unfit(report)
    if toolchain.version != target.toolkit_version:
        report.warnings.append(f"Toolkit {toolchain.version} has no profile; that of {target.toolkit_version} is used.")

    with tempfile.TemporaryDirectory(prefix="rkpatch-") as scratch:
        log, finished = Path(scratch) / "log", []
        for number, (graph, group, file) in enumerate(_plan(backend, jobs, path, report)):
            samples = max(len(job.dataset) for job in group) if precision not in FLOAT_PRECISIONS else 0
            if not samples and precision not in FLOAT_PRECISIONS:
                raise UsageError(f"No sample of the dataset has the shapes of {file}. Add some, or use pictures.")
            if not ignore_memory:
                _check_memory(backend, group[0].graph, samples, report)
            folder = Path(scratch) / str(number)
            staged, variants = input_files.stage(backend, graph, group, folder, calibrates=bool(samples))
            task = Task(
                *(
                    folder / "model.onnx",
                    staged,
                    variants,
                    target,
                    precision,
                    toolchain,
                    folder,
                    log,
                    timeout,
                    progress,
                ),
                algorithm=algorithm,
                settings=vendor_config or {},
                takes_batches=all(job.holds_for_any_batch for job in group),
                diagnoses=all_diagnoses(registry),
                measures_layers=options.measure_layers and bool(samples),
            )
            built = Built(str(file), [{v.name: list(v.shape) for v in job.graph.inputs} for job in group])
            report.builds.append(built)
            compiled = compile_loop.compile_and_measure(backend, task, group, built, min_cosine)
            if compiled.layer_errors:
                report.layer_errors, report.layer_errors_from = compiled.layer_errors, "the vendor's simulator"
            if compiled.file:
                finished.append((built, compiled.file, manifest(backend, group, compiled, report)))
            if built.problems and not partial:
                break
        is_usable = report.ok and not any(built.problems for built in report.builds)
        delivery.deliver_log(log)
        if finished and (is_usable or partial):
            jobs[0].save_companions(path, inputs)  # first, so that no model is there without them
            for result in finished:
                delivery.deliver(*result, backend.suffix)
    _conclude(backend, target, report)
    if not report.ok:
        raise Unfit(report)
    return report


def _precision(target: Target, options: Options) -> str:
    precision = options.precision or ("fp16" if options.dataset is None else usual_quantization(target) or "fp16")
    if precision not in FLOAT_PRECISIONS and options.dataset is None:
        raise UsageError(f"{precision} needs samples to calibrate on. Give a folder of pictures with --dataset.")
    if options.precision is None and precision not in target.precisions:
        raise UsageError(f"{target.name} runs only quantized models. Give a folder of pictures with --dataset.")
    return precision


def _check_quality_options(
    backend: Backend, precision: str, algorithm: str | None, min_cosine: float | None, timeout: float
) -> None:
    if algorithm is not None and algorithm not in backend.algorithms:
        raise UsageError(f"{backend.name} has no algorithm {algorithm}{suggest(algorithm, backend.algorithms)}.")
    if algorithm is not None and precision in FLOAT_PRECISIONS:
        raise UsageError(
            "--algorithm is for calibration. Give a --dataset and a quantized --precision, or leave it out."
        )
    if min_cosine is not None and not 0 < min_cosine <= 1:
        raise UsageError(f"--min-cosine must be above 0 and at most 1, such as 0.99, not {min_cosine}.")
    if min_cosine is not None and backend.writes_kit:
        raise UsageError(f"--min-cosine needs a simulator, and rkpatch cannot run {backend.package}. Leave it out.")
    if not timeout > 0:
        raise UsageError(f"--timeout is in seconds, and must be above 0, not {timeout}.")


def _check_memory(backend: Backend, graph: Graph, samples: int, report: BuildReport) -> None:
    values = [value for value in graph.values() if value.is_static and value.known_dtype is not None]
    weights = sum(value.nbytes for value in values if value.is_constant)
    largest = max((value.nbytes for value in values if not value.is_constant), default=0)
    needed, free = backend.memory_needed(weights, largest, samples), memory.free_bytes()
    if needed > free:
        report.ok = False
        report.verdict = f"The compiler needs about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free."
        fewer = "use fewer samples, " if backend.memory_needed(weights, largest, 1) <= free else ""
        report.next_step = f"To go on, {fewer}free some memory or raise the limit; --ignore-memory tries anyway."
        raise Unfit(report)


def _plan(
    backend: Backend, jobs: Sequence[Job], path: Path, report: BuildReport
) -> list[tuple[Graph, Sequence[Job], Path]]:
    """The files to build: each with its graph, and the jobs whose shapes it serves."""
    if len(jobs) == 1:
        return [(jobs[0].graph, jobs, path)]
    if backend.joins_shapes and (graph := dynamic_shapes.shared_graph(jobs)):
        report.notes.append(f"one dynamic model serves all {len(jobs)} sets of input shapes")
        return [(graph, jobs, path)]
    why = "no one patched graph is right at all of them" if backend.joins_shapes else "this toolchain takes one"
    report.notes.append(f"each set of input shapes gets its own file, since {why}")
    labels = ("_".join("x".join(map(str, value.shape)) for value in job.graph.inputs) for job in jobs)
    return [(job.graph, [job], path.with_stem(f"{path.stem}_{label}")) for job, label in zip(jobs, labels)]


def _conclude(backend: Backend, target: Target, report: BuildReport) -> None:
    if problems := [problem for built in report.builds for problem in built.problems]:
        report.ok, report.next_step = False, ""
        place = f" at {problems[0].node}" if problems[0].node else ""
        report.verdict = f"The build failed{place}: {problems[0].cause.rstrip('.!')}."
    elif report.ok and backend.writes_kit:
        report.verdict = f"Prepared for {report.target}, but not compiled: rkpatch cannot run {backend.package}."
        script = shlex.quote(str(Path(report.builds[0].file, "convert.py")))
        report.next_step = f"Where you have {backend.package} {report.toolkit_version}, run: python {script}"
    elif report.ok:
        report.verdict = f"Built for {report.target}."
        if any(output.worst_cosine < DOUBTFUL_COSINE for built in report.builds for output in built.accuracy):
            remedy = "--min-cosine" if compile_loop.can_raise(target, report.precision) else "A wider --precision"
            report.next_step = f"An output's cosine is below {DOUBTFUL_COSINE}. {remedy} trades speed for accuracy."
    if not report.ok and report.log:
        report.next_step = f"{report.next_step} The compiler's log is {report.log}".strip()
