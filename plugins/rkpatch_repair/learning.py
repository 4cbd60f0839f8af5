"""Learn from a graph that fails: find the least piece that does, and a limit or a setting with which it builds."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

import rkpatch
from rkpatch import RESHAPES, Graph, Node, Options, Pattern, Progress, Sample, is_quantized
from rkpatch_build import Bench, Compiled, Configuration, Problem, settings_for
from rkpatch_data import Dataset
from rkpatch_repair.lessons import Lesson, Lessons, attributes, condition, context
from rkpatch_repair.pieces import Cutter
from rkpatch_repair.shrinking import AT_ONCE, Shrinker, kind_of, suspects_of

MOST_TRIES = 8  # forms of one piece that are compiled
MOST_ANCHORS = 3  # nodes of a piece, each of which may get the limit
LARGEST_PIECE = 16  # nodes; more than that is no form that a limit could state


@dataclass
class Fault:
    """The least piece that has a problem, and what avoids it, if anything does."""

    problem: Problem
    piece: Graph
    shrinker: Shrinker
    lessons: Lessons = field(default_factory=Lessons)

    @property
    def anchors(self) -> list[Node]:
        """Its nodes, the likeliest cause first: one that the log names, and else the last that computes."""
        named = suspects_of(self.problem, self.piece)
        backwards = self.piece.nodes[::-1]
        return sorted(backwards, key=lambda node: (node.op in RESHAPES, node.name not in named))


def sample_for(graph: Graph, known: Sample) -> Sample:
    """The known arrays in the graph's own shapes and types, and noise for its other inputs."""
    fitting = (x for x in graph.inputs if x.name in known and np.size(known[x.name]) == x.size)
    sample = {x.name: np.reshape(known[x.name], x.shape).astype(x.dtype) for x in fitting}
    return (
        sample if len(sample) == len(graph.inputs) else Dataset(graph.inputs, Options(target="")).raw_noise() | sample
    )


class Learner:
    def __init__(self, config: Configuration, seconds: float, deadline: float, progress: Progress) -> None:
        """`seconds` is for one run of the compiler, and `deadline` for all."""
        self._config, self._seconds, self._deadline, self._progress = config, seconds, deadline, progress
        settings = settings_for(config.target, config.options.vendor_config)
        self._target = replace(config.target, settings={**config.target.settings, "vendor_config": settings})
        self._bench = Bench.of(self._target, config.registry, config.options.toolkit_version, config.precision)
        self._tries = 0

    def learn(self, graph: Graph, sample: Sample, problem: Problem) -> Fault | None:
        """None if the graph does not fail when it is compiled plainly."""
        cutter = Cutter(graph, sample)
        shrinker = self._shrinker(cutter, problem)
        if not shrinker.fails_around(suspects_of(problem, graph)):  # nothing says yet that a piece would show it
            if not (problems := [each for each in self._compile(graph, sample).problems if each.is_local]):
                return None
            problem = next((each for each in problems if kind_of(each) == kind_of(problem)), problems[0])
            shrinker = shrinker if kind_of(problem) == kind_of(shrinker.problem) else self._shrinker(cutter, problem)
        fault, self._tries = Fault(problem, shrinker.shrink(suspects_of(problem, graph)), shrinker), 0
        fault.lessons = self._other_form(fault, cutter, Lessons()) or self._other_setting(fault)
        return fault

    def _shrinker(self, cutter: Cutter, problem: Problem) -> Shrinker:
        return Shrinker(cutter, self._bench, problem, self._seconds, self._progress, self._deadline)

    def _locate(self, cutter: Cutter, problem: Problem) -> Fault:
        shrinker = self._shrinker(cutter, problem)
        return Fault(problem, shrinker.shrink(suspects_of(problem, cutter.graph)), shrinker)

    def _other_form(self, fault: Fault, cutter: Cutter, known: Lessons, root: Cutter | None = None) -> Lessons:
        """Forbid the piece's form, and see what the rules make of it. If that fails too, go on from there."""
        for anchor in fault.anchors[:MOST_ANCHORS] if len(fault.piece.nodes) <= LARGEST_PIECE else ():
            for limits, failing in self._limits(anchor, fault, cutter):
                lessons = known + Lessons(tuple(limits))
                if lessons == known or self._tries >= MOST_TRIES or time.monotonic() > self._deadline:
                    continue
                work = root or Cutter(failing, cutter.sample(failing))
                if (patched := self._patch(work.graph, lessons)) is None:
                    continue
                self._tries += 1
                sample = sample_for(patched, work.sample(work.graph))
                if not (problems := self._compile(patched, sample).problems):
                    return lessons
                further = Cutter(patched, sample)
                if found := self._other_form(self._locate(further, problems[0]), further, lessons, work):
                    return found
        return Lessons()

    def _limits(self, anchor: Node, fault: Fault, cutter: Cutter) -> Iterator[tuple[list[Lesson], Graph]]:
        """Limits that cover the anchor and its failing twins in the whole graph, and a graph of all those."""
        inside, status = context(anchor, fault.piece.nodes), fault.problem.status
        source = f"learnt by a build with toolkit {self._bench.toolchain.version}: {fault.problem.cause}"
        own, twins = condition(anchor, inside), _twins(anchor, inside, cutter.graph)
        others = [(when, piece) for when in twins if when != own and (piece := cutter.cut(twins[when]))][:AT_ONCE]
        verdicts = fault.shrinker.fail([piece for _, piece in others], len(fault.piece.nodes))
        failing = [own, *(when for (when, _), fails in zip(others, verdicts) if fails)]
        is_alone = len(failing) == 1 or own not in twins
        graph = (None if is_alone else cutter.cut({name for when in failing for name in twins[when]})) or fault.piece
        if status == "no_kernel" and not inside and all(verdicts):
            dtype = anchor.writes[0].dtype.name
            yield [Lesson((anchor.kind,), f"y.dtype == {dtype!r}", status, f"of {dtype}", source)], graph
        yield [Lesson((anchor.kind,), when, status, "in a form that failed", source) for when in failing], graph

    def _other_setting(self, fault: Fault) -> Lessons:
        """Turn off, one at a time, what the compiler did to the piece."""
        if time.monotonic() > self._deadline:
            return Lessons()
        sample = fault.shrinker.cutter.sample(fault.piece)
        remedies = self._compile(fault.piece, sample).remedies[: 2 * AT_ONCE]
        results = self._bench.compile([(fault.piece, sample)] * len(remedies), self._seconds, self._say, remedies)
        return next((Lessons(settings=each) for each, got in zip(remedies, results) if not got.problems), Lessons())

    def _patch(self, graph: Graph, lessons: Lessons) -> Graph | None:
        given = self._config.options
        kept = {name: getattr(given, name) for name in ("skip", "only", "allow_inexact")}
        precision = self._config.precision if is_quantized(self._config.precision) else None
        options = Options(target=given.target, precision=precision, **kept)
        job = rkpatch.patch(graph.copy(), options, registry=self._config.registry, target=lessons.taught(self._target))
        return job.graph if job.report.ok else None

    def _compile(self, graph: Graph, sample: Sample) -> Compiled:
        return self._bench.compile([(graph, sample)], self._seconds, self._say)[0]

    def _say(self, _: str) -> None:
        self._progress("Looking for a form that the compiler takes")


def _twins(anchor: Node, inside: str, graph: Graph) -> dict[str, Sequence[str]]:
    """By their condition, the places in the graph that have the anchor's operator, attributes and neighbours."""
    found: dict[str, Sequence[str]] = {}
    pattern, wanted = Pattern(inside or anchor.op, is_ordered=True), list(attributes(anchor))
    for node in graph.nodes:
        is_twin = node.kind == anchor.kind and list(attributes(node)) == wanted
        if (
            is_twin
            and all(x.is_static for x in (*node.reads, *node.writes))
            and (match := next(pattern.around(node), None))
        ):
            found.setdefault(condition(node, inside), [each.name for each in match.nodes])
    return found
