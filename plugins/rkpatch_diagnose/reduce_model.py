"""`reduce`: the smallest piece of a model that still fails in the real compiler in the same way."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import typer

import rkpatch
from rkpatch import ModelSource, Options, PathLike, Progress, Registry, Report, Section, Unfit, terminal
from rkpatch_build import Bench, is_blocked
from rkpatch_cli.model_command import ModelArgument, model_command
from rkpatch_repair import Cutter, Shrinker, suspects_of, tables_of

TIMEOUT = 900
LEAST_SECONDS = 30


@dataclass
class ReduceReport(Report):
    failure: str = ""
    nodes: list[str] = field(default_factory=list)
    real_weights: list[str] = field(default_factory=list)  # those that the fault needs
    kept: list[str] = field(default_factory=list)  # large constants, subgraphs and functions that stay as they are
    trials: int = 0

    def describe_piece(self) -> list[Section]:
        if not self.output:
            return []
        weights = []
        if self.real_weights:
            weights.append(f"yours, since the failure needs them: {terminal.some(self.real_weights, 20)}")
        if self.kept:
            weights.append(f"kept as they are, and may be yours: {terminal.some(self.kept, 20)}")
        return [
            Section("The failure", [self.failure]),
            Section(f"The nodes that are left, after {self.trials} runs of the compiler", self.nodes[:50]),
            Section("Weights", [*weights, "the others are random"] if weights else ["random; none is yours"]),
        ]


def reduce(
    model: ModelSource,
    output: PathLike,
    *,
    timeout: float = TIMEOUT,
    progress: Progress = lambda _: None,
    **keywords: Any,
) -> ReduceReport:
    """Shrink a model that fails as it is. The other keywords are the fields of `Options`; no rule is applied.

    Raises `Unfit` if the model does not fail.
    """
    path, model_files = Path(output), rkpatch.data_files(model)

    def work(options: Options) -> ReduceReport:
        rkpatch.check_model_destination(path, [*model_files, *options.files])
        return _reduce(model, path, options, timeout, progress)

    return rkpatch.run_command("reduce", Options(**keywords), [*model_files, path], work)


def _reduce(model: ModelSource, path: Path, options: Options, timeout: float, progress: Progress) -> ReduceReport:
    registry = Registry.current()
    job = rkpatch.prepare(model, options, progress, registry=registry)
    bench = Bench.of(job.target, registry, options.toolkit_version, options.precision)
    report = ReduceReport("reduce", job.report.model, job.target.name, bench.toolchain.version)
    report.nodes_before = report.nodes_after = len(job.graph.nodes)
    progress("Running the model")
    sample = next(job.dataset.samples(1), None) or job.dataset.normalize(job.noise)
    cutter, started = Cutter(job.graph, sample), time.monotonic()
    (whole,) = bench.compile([(job.graph, sample)], timeout, lambda _: progress("Compiling the whole model"))
    if not whole.problems and bench.backend.rehearses:
        bench = replace(bench, in_full=True)
        (whole,) = bench.compile([(job.graph, sample)], timeout, lambda _: progress("Compiling it to the end"))
    if not (problems := whole.problems):
        report.verdict = (
            f"The model does not fail for {report.target} in {bench.precision}, so there is nothing to reduce."
        )
        report.next_step = "If a build failed in another precision, name that with --precision."
        raise Unfit(report)

    seconds = min(timeout, max(LEAST_SECONDS, 2 * (time.monotonic() - started)))
    search = Shrinker(cutter, bench, problems[0], seconds, progress)
    blocked = (n.name for n in job.graph.nodes if is_blocked(n, job.target))
    piece, report.real_weights = search.without_weights(search.shrink([*suspects_of(problems[0], job.graph), *blocked]))
    report.kept = tables_of(piece) + [f"the body of {n.name}" for n in piece.nodes if n.bodies or n.function]
    rkpatch.save(piece, path)
    report.ok, report.output, report.nodes_after, report.trials = True, str(path), len(piece.nodes), search.trials + 1
    report.failure, report.verdict = (
        problems[0].cause,
        f"{len(piece.nodes)} of {report.nodes_before} nodes fail in the same way.",
    )
    report.nodes = [
        f"{node}: {', '.join(rkpatch.spell_shape(x.known_shape) for x in node.reads)}" for node in piece.nodes
    ]
    return report


@model_command
def reduce_command(
    model: ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="Where to save the piece.")],
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=1, help="For each run of the compiler.")] = TIMEOUT,
    **options: Any,
) -> Report:
    """Shrink a model that fails in the vendor's compiler to the smallest piece that fails in the same way."""
    return reduce(model, output, timeout=timeout, **options)
