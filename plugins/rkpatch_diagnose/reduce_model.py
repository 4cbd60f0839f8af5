"""`reduce`: the smallest piece of a model that still fails in the real compiler in the same way."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import typer

import rkpatch
from rkpatch import Graph, ModelSource, Options, PathLike, Progress, Registry, Report, Section, Unfit, terminal
from rkpatch_build import Bench, Problem, is_blocked
from rkpatch_cli.model_command import ModelArgument, model_command
from rkpatch_diagnose.pieces import Cutter, anonymous, bridged, tables_of, weights_of

TIMEOUT = 900
LEAST_SECONDS = 30
SUSPECTS, RADII = 3, (0, 1, 2, 4, 8, 16)
AT_ONCE = 16  # candidates for one start of the compiler

Names = tuple[str, ...]  # of nodes, in the graph's order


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
    search = Search(cutter, bench, problems[0], seconds, progress)
    blocked = (n.name for n in job.graph.nodes if is_blocked(n, job.target))
    named = [node.name for node in job.graph.nodes if node.origin in problems[0].node.split(" or ")]
    piece, report.real_weights = search.without_weights(search.shrink([*named, *blocked]))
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


@dataclass
class Search:
    cutter: Cutter
    bench: Bench
    problem: Problem
    seconds: float
    progress: Progress
    trials: int = 0
    _verdicts: dict[Names, bool] = field(default_factory=dict)

    def shrink(self, suspects: Sequence[str]) -> Graph:
        """Cut nodes off, and leave out those in between that keep their input's shape, until neither helps."""
        while True:
            piece = self.cutter.cut(self._least(suspects)) or self.cutter.graph
            shorter = bridged(piece)
            if not (failing := list(itertools.compress(shorter, self._fail(shorter, len(piece.nodes))))):
                return piece
            self.cutter, self._verdicts, suspects = Cutter(failing[0], self.cutter.sample(piece)), {}, ()

    def _least(self, suspects: Sequence[str]) -> Names:
        """Try the suspects with ever more neighbours, and then take chunks away until no single node can go."""
        best = tuple(node.name for node in self.cutter.graph.nodes)
        for radius in RADII:
            around = [self._around(name, radius) for name in list(dict.fromkeys(suspects))[:SUSPECTS]]
            if failing := self._failing([names for names in around if len(names) < len(best)], len(best)):
                best = min(failing, key=len)
                break
        size = -(-len(best) // 2)
        while size and len(best) > 1:
            rests = [best[:start] + best[start + size :] for start in range(0, len(best), size)]
            if not (failing := self._failing(rests, len(best))):
                size = -(-size // 2) if size > 1 else 0
                continue
            # Chunks that can go one by one can often go together.
            joint = itertools.accumulate(failing, lambda kept, rest: tuple(filter(set(rest).__contains__, kept)))
            best = min(self._failing(list(joint), len(best)) or failing, key=len)
            size = min(size, -(-len(best) // 2))
        return best

    def without_weights(self, piece: Graph) -> tuple[Graph, list[str]]:
        """The piece with as many random weights as leave its failure, and the names of the others."""
        weights = weights_of(piece)
        if self._fail([blind := anonymous(piece, weights)], len(piece.nodes))[0]:
            return blind, []
        alone = self._fail([anonymous(piece, [name]) for name in weights], len(piece.nodes))
        spare = list(itertools.compress(weights, alone))
        if not (spare and self._fail([anonymous(piece, spare)], len(piece.nodes))[0]):
            spare = []
        return anonymous(piece, spare), [name for name in weights if name not in spare]

    def _around(self, name: str, radius: int) -> Names:
        nodes = self.cutter.graph.nodes
        near = {node for node in nodes if node.name == name}
        for _ in range(radius):
            readers = {reader for node in near for value in node.writes for reader in value.readers}
            near |= readers | {value.producer for node in near for value in node.reads if value.producer}
        return tuple(node.name for node in nodes if node in near)

    def _failing(self, candidates: Sequence[Names], left: int) -> list[Names]:
        """Those that fail, from the first lot that has any."""
        for start in range(0, len(candidates), AT_ONCE):
            lot = candidates[start : start + AT_ONCE]
            cut = {
                names: piece for names in lot if names not in self._verdicts and (piece := self.cutter.cut(set(names)))
            }
            self._verdicts |= zip(cut, self._fail(list(cut.values()), left))
            if failing := [names for names in lot if self._verdicts.get(names)]:
                return failing
        return []

    def _fail(self, pieces: Sequence[Graph], left: int) -> list[bool]:
        self.trials += len(pieces)
        cases = [(piece, self.cutter.sample(piece)) for piece in pieces]
        results = self.bench.compile(cases, self.seconds, lambda _: self.progress(f"{left} nodes are left"))
        return [_kind(self.problem) in map(_kind, compiled.problems) for compiled in results]


def _kind(problem: Problem) -> str:
    """A cause without its numbers and names, which change as the model shrinks."""
    return re.sub(r"0x\w+|[\d.]+|'[^']*[\d/][^']*'", "", problem.cause)


@model_command
def reduce_command(
    model: ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="Where to save the piece.")],
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=1, help="For each run of the compiler.")] = TIMEOUT,
    **options: Any,
) -> Report:
    """Shrink a model that fails in the vendor's compiler to the smallest piece that fails in the same way."""
    return reduce(model, output, timeout=timeout, **options)
