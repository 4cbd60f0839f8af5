"""Delta debugging: shrink a graph to the least piece that still fails in the real compiler in the same way."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from rkpatch import Graph, Progress
from rkpatch_build import Bench, Problem, without_particulars
from rkpatch_repair.pieces import Cutter, anonymous, bridged, weights_of

SUSPECTS, RADII = 3, (0, 1, 2, 4, 8, 16)
AT_ONCE = 16  # candidates for one start of the compiler

Names = tuple[str, ...]  # of nodes, in the graph's order


def suspects_of(problem: Problem, graph: Graph) -> list[str]:
    """The nodes that the compiler's log points to."""
    return [node.name for node in graph.nodes if node.origin in problem.node.split(" or ")]


@dataclass
class Shrinker:
    cutter: Cutter
    bench: Bench
    problem: Problem
    seconds: float
    progress: Progress
    deadline: float = math.inf  # on the monotonic clock; after it, the piece stays as it is
    trials: int = 0
    _verdicts: dict[Names, bool] = field(default_factory=dict)

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def shrink(self, suspects: Sequence[str]) -> Graph:
        """Cut nodes off, and leave out those in between that keep their input's shape, until neither helps."""
        while True:
            piece = self.cutter.cut(self._least(suspects)) or self.cutter.graph
            shorter = [] if self.is_late else bridged(piece)
            if not (failing := list(itertools.compress(shorter, self.fail(shorter, len(piece.nodes))))):
                return piece
            self.cutter, self._verdicts, suspects = Cutter(failing[0], self.cutter.sample(piece)), {}, ()

    def fails_around(self, suspects: Sequence[str]) -> bool:
        """Whether a suspect fails alone, or with its nearest neighbours."""
        near = ([self._around(name, radius) for name in suspects[:SUSPECTS]] for radius in RADII[:3])
        return any(self._failing(candidates, len(self.cutter.graph.nodes)) for candidates in near)

    def _least(self, suspects: Sequence[str]) -> Names:
        """Try the suspects with ever more neighbours, and then take chunks away until no single node can go."""
        best = tuple(node.name for node in self.cutter.graph.nodes)
        for radius in RADII:
            around = [self._around(name, radius) for name in list(dict.fromkeys(suspects))[:SUSPECTS]]
            if failing := self._failing([names for names in around if len(names) < len(best)], len(best)):
                best = min(failing, key=len)
                break
        size = -(-len(best) // 2)
        while size and len(best) > 1 and not self.is_late:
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
        if self.fail([blind := anonymous(piece, weights)], len(piece.nodes))[0]:
            return blind, []
        size = -(-len(weights) // (2 * AT_ONCE))  # each try holds a copy of the piece, so many weights go in lots
        lots = [] if self.is_late else [weights[start : start + size] for start in range(0, len(weights), size or 1)]
        alone = self.fail([anonymous(piece, lot) for lot in lots], len(piece.nodes))
        spare = [name for lot in itertools.compress(lots, alone) for name in lot]
        if not (spare and self.fail([anonymous(piece, spare)], len(piece.nodes))[0]):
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
            self._verdicts |= zip(cut, self.fail(list(cut.values()), left))
            if failing := [names for names in lot if self._verdicts.get(names)]:
                return failing
        return []

    def fail(self, pieces: Sequence[Graph], left: int) -> list[bool]:
        """Whether each of these has the problem. `left` is the number of nodes that the progress line shows."""
        if self.is_late:
            return [False] * len(pieces)
        self.trials += len(pieces)
        cases = [(piece, self.cutter.sample(piece)) for piece in pieces]
        results = self.bench.compile(cases, self.seconds, lambda _: self.progress(f"{left} nodes are left"))
        return [kind_of(self.problem) in map(kind_of, compiled.problems) for compiled in results]


def kind_of(problem: Problem) -> str:
    return without_particulars(problem.cause)
