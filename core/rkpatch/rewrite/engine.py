"""Walk over a graph, and rewrite each node that has a finding or a faster form."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Hashable, Sequence

from rkpatch.analysis.values import bounds
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node
from rkpatch.opsets import inference
from rkpatch.rewrite.builder import Builder
from rkpatch.rewrite.guard import Guard
from rkpatch.rewrite.journal import replace
from rkpatch.rewrite.recorder import OnRewrite, Recorder
from rkpatch.rewrite.rules import Rule
from rkpatch.rewrite.search import Search
from rkpatch.rewrite.speedup import Speedup
from rkpatch.runtime.execution import Sample
from rkpatch.runtime.samples import Trace
from rkpatch.target.legality import Legality
from rkpatch.verify.replacement import Verdict, Verifier


class Engine:
    """Joins the search, the guard and the recorder. `rules` are tried in their order.

    `on_rewrite` gets each record, a copy of the replaced nodes, and the new nodes, which later rewrites may change.
    """

    def __init__(
        self,
        legality: Legality,
        rules: Sequence[Rule],
        forced: Collection[str] = (),
        allowed_inexact: Collection[str] = (),
        progress: Callable[[str], None] = lambda _: None,
        is_quantized: bool = False,
        *,
        on_rewrite: OnRewrite = lambda *_: None,
    ) -> None:
        self.legality, self.rules, self._progress = legality, rules, progress
        self._recorder = recorder = Recorder(on_rewrite)
        self.rewrites, self.dropped, self.declines = recorder.rewrites, recorder.dropped, recorder.declines
        self._for_speed = [rule for rule in rules if rule.for_speed and legality.timer]
        self._guard = Guard(legality, forced, allowed_inexact, is_quantized)
        self._search = Search([rule for rule in rules if not rule.for_speed], legality, self._guard, recorder)
        self._speedup = Speedup(legality, self._guard, recorder)
        self.fixes = 0  # how many of the rewrites were not only for speed
        self._verdicts: dict[Hashable, Verdict] = {}
        self._to_force = [rule for rule in rules if rule.name in forced]

    def run(self, graph: Graph, samples: Sequence[Sample]) -> bool:
        """Rewrite until no chain of rules lowers the cost any more. Returns whether anything changed."""
        self._guard.watch(graph, Verifier([Trace(graph, sample) for sample in samples], self._verdicts))
        for value in graph.inputs:
            value.assumed_bounds = bounds(value)
        count = len(self.rewrites)
        while self._to_force:
            self._sweep(graph, self._to_force.pop(0))
        if self._for_speed:  # only once, and first, so that they never undo a fix
            self._progress("Looking for faster forms")
            self._speedup.run(graph, self._for_speed)
            self._for_speed = []
        while self._sweep(graph):
            pass
        return len(self.rewrites) > count

    def _sweep(self, graph: Graph, forced: Rule | None = None) -> bool:
        count, has_new_shapes = len(self.rewrites), False
        for index, node in enumerate(graph.nodes):
            if not node.is_linked:
                continue
            self._progress(f"Rewriting node {index + 1} of {len(graph.nodes)}")
            unknown = [value for value in node.writes if not value.is_static]
            if unknown:  # an earlier rewrite may have made their shapes known
                with contextlib.suppress(inference.InvalidNode):
                    inference.infer(node)
            if has_new_shapes and _fold(graph, node):
                continue
            reasons = [finding.reason for finding in self.legality.findings(node)]
            if (reasons or forced) and (chain := self._search.rewrite(node, forced)):
                self._recorder.accept(node, "; ".join(reasons) or "--force", chain)
                self.fixes += 1
                has_new_shapes |= any(value.is_static for value in unknown)
        if has_changed := len(self.rewrites) > count:
            graph.sort()
        return has_changed


def _fold(graph: Graph, node: Node) -> bool:
    """After a custom operator, shape arithmetic becomes constant only now, and needs no rule."""
    if any(not value or value.is_output for value in node.outputs) or (arrays := inference.fold(node)) is None:
        return False
    op = Builder(graph, node)
    replace(node, [op.constant(array, array.dtype) for array in arrays], op)
    return True
