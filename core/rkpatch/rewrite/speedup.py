"""Apply the rules that only save time, where the estimate shows a clear gain."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rkpatch.errors import Decline, require
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node
from rkpatch.ir.patterns import Match
from rkpatch.rewrite.builder import Builder, is_from_an_earlier_run
from rkpatch.rewrite.guard import Faulty, Guard, widened
from rkpatch.rewrite.journal import Journal, replace
from rkpatch.rewrite.recorder import Recorder
from rkpatch.rewrite.records import Chain, Route
from rkpatch.rewrite.rules import Rule
from rkpatch.rewrite.surroundings import detached, neighbourhood
from rkpatch.target.findings import Cost
from rkpatch.target.legality import Legality

# New layers may take this share of the time of those that they replace. A smaller gain may be the estimate's error.
CLEAR_GAIN = 0.85
WORTHWHILE = 0.01  # of a model's time. If all rewrites together save less, it keeps its every bit
SWEEPS = 6


class Speedup:
    """Greedy: each rewrite must pay by itself, and bring no new problem. Only one that pays is verified."""

    def __init__(self, legality: Legality, guard: Guard, recorder: Recorder) -> None:
        self._legality, self._guard, self._recorder = legality, guard, recorder

    def run(self, graph: Graph, rules: Sequence[Rule]) -> None:
        if any(map(is_from_an_earlier_run, graph.nodes)):  # its fixes must stay, and a second run changes nothing
            return
        kept = {node for node in graph.nodes if node.name != node.origin}  # a pass has chosen their form for a reason

        def gains(node: Node) -> Iterator[tuple[Rule, Match, float]]:
            for rule in (rule for rule in rules if node.is_linked and not self._guard.counts_as_inexact(rule)):
                for match in filter(None, (pattern.at(node) for pattern in rule.patterns)):
                    with self._recording(rule, match):
                        yield rule, match, self._gain(graph, rule, match, kept)

        least = WORTHWHILE * self._legality.time(graph.nodes)
        totals = itertools.accumulate(gain for node in graph.nodes for _, _, gain in gains(node))
        for _ in range(SWEEPS if any(total > least for total in totals) else 0):
            if not sum(any(self._apply(rule, match) for rule, match, _ in gains(node)) for node in graph.nodes):
                break
            graph.sort()

    def _apply(self, rule: Rule, match: Match) -> bool:
        with self._recording(rule, match):
            match, op, results, verdict, _ = self._guard.offer(rule, match, (), lambda _: None)
            chain = Chain(Cost(), [(rule, verdict)], op.nodes, detached(match.nodes), Route(rule, 0, {}))
            replace(match.root, results, op)
            self._recorder.accept(match.root, "it is faster so", chain)
            return True
        return False

    def _gain(self, graph: Graph, rule: Rule, match: Match, kept: set[Node]) -> float:
        """The milliseconds that a rewrite would save. Declines unless that gain is clear."""
        op, trial = Builder(graph, match.root), Journal()
        results = self._guard.attempt(rule, match, op)
        matched = widened(match, results, op).nodes
        around = {*neighbourhood(neighbourhood(matched)), *op.nodes}  # as far as layers fuse
        trial.replace(match.root, results, op)
        cost, after = self._legality.cost(around), self._times(around)
        trial.rollback()
        is_no_worse = all(new <= old for new, old in zip(cost, self._legality.cost(around)))  # in any respect
        require(is_no_worse and kept.isdisjoint(matched), "the target needs the nodes as they are")
        before = self._times(around)
        new, old = (math.fsum(times.elements()) for times in (after - before, before - after))
        require(new <= CLEAR_GAIN * old, f"it gains too little: {new:.2g} ms for {old:.2g}")
        return old - new

    @contextlib.contextmanager
    def _recording(self, rule: Rule, match: Match) -> Iterator[None]:
        try:
            yield
        except Decline as reason:
            self._recorder.decline(rule, match, str(reason), 0)
        except Faulty as fault:
            self._recorder.drop(rule, match, str(fault))

    def _times(self, nodes: Iterable[Node]) -> Counter[float]:
        """A layer that takes as long as one before is the same work, and no part of the comparison."""
        return Counter(self._legality.time([node]) for node in nodes)
