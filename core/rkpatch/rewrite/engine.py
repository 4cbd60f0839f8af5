"""Try rules where there is a finding, and keep a chain of rewrites only if it is right and lowers the cost."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from rkpatch.errors import Decline, require
from rkpatch.ir.graph import Graph, Node, Value
from rkpatch.ir.patterns import ANY, Match
from rkpatch.opsets import inference
from rkpatch.rewrite.builder import Builder
from rkpatch.rewrite.guard import SECONDS, Endless, Faulty, attempt
from rkpatch.rewrite.journal import Journal, replace
from rkpatch.rewrite.records import Dropped, Rewrite
from rkpatch.rewrite.rules import Rule
from rkpatch.rewrite.sketches import Box, sketch
from rkpatch.runtime.compare import worst
from rkpatch.runtime.execution import Sample
from rkpatch.runtime.samples import Trace
from rkpatch.target.findings import Cost, Finding
from rkpatch.target.legality import Legality
from rkpatch.verify.replacement import SMALL, Verdict, Verifier, signature

log = logging.getLogger("rkpatch")

MAX_DEPTH = 32  # of rules that mend each other's nodes
# Rejected follow-ups of one rewrite: up to the first count the search for blockers takes no short cut, and at the
# second it tries nothing new.
THOROUGH, HOPELESS = 100, 250

Stack = tuple[tuple[Rule, Hashable], ...]  # the rewrites that led to a node, each with the form that it replaced
Choices = dict[Hashable, tuple[str, Rule | None]]  # by situation: the first node that was in it, and the best rule


@dataclass
class Chain:
    """A rewrite, with those that mend the nodes it made."""

    cost: Cost  # by how much it changes the graph's
    steps: list[tuple[Rule, Verdict]]
    made: list[Node]
    replaced: list[str]  # the origins of the matched nodes
    before: list[Box]


class Cycle(Exception):
    """Rules undo each other. It unwinds to the one at `depth` of the stack, which is dropped."""

    def __init__(self, reason: str, depth: int) -> None:
        super().__init__(reason)
        self.depth = depth


@dataclass
class Engine:
    judge: Legality
    rules: Sequence[Rule]  # in the order in which they are tried
    forced: Collection[str] = ()
    allowed_inexact: Collection[str] = ()
    progress: Callable[[str], None] = lambda _: None
    is_quantized: bool = False

    rewrites: list[Rewrite] = field(default_factory=list)
    dropped: dict[tuple[str, str], Dropped] = field(default_factory=dict)
    declines: dict[tuple[str, str], str] = field(default_factory=dict)  # the reason, by node and rule

    def __post_init__(self) -> None:
        self._journal = Journal()
        self._verdicts: dict[Hashable, Verdict] = {}
        self._stuck: Choices = {}  # for the graph's own nodes, where no rule helped
        self._choices: Choices = {}  # for the nodes that rules make in one search, which would else be exponential
        self._rejected = 0
        self._drawn: set[Hashable] = set()
        self._to_force = [rule for rule in self.rules if rule.name in self.forced]

    def mend(self, graph: Graph, samples: Sequence[Sample]) -> bool:
        """Rewrite until no chain lowers the cost any more. Returns whether anything changed."""
        self._graph, self._verifier = graph, Verifier([Trace(graph, sample) for sample in samples], self._verdicts)
        count = len(self.rewrites)
        while self._to_force:
            self._sweep(self._force)
            self._to_force.pop(0)
        while self._sweep(self._mend):
            pass
        return len(self.rewrites) > count

    def _sweep(self, rewrite: Callable[[Node], Chain | None]) -> bool:
        count, has_revealed = len(self.rewrites), False
        for index, node in enumerate(self._graph.nodes):
            if not node.is_linked:
                continue
            self.progress(f"Mending node {index + 1} of {len(self._graph.nodes)}")
            unknown = [value for value in node.writes if not value.is_static]
            if unknown:  # a rewrite upstream may have revealed shapes
                with contextlib.suppress(inference.InvalidNode):
                    inference.infer(node)
            if has_revealed and self._fold(node):
                continue
            reasons = [finding.reason for finding in self.judge.findings(node)]
            if (reasons or self._to_force) and (chain := rewrite(node)):
                self._journal.commit()
                self._record(node, reasons or ["--force"], chain)
                has_revealed |= any(value.is_static for value in unknown)
        if has_changed := len(self.rewrites) > count:
            self._graph.sort()
        return has_changed

    def _fold(self, node: Node) -> bool:
        """Past a custom operator, shape arithmetic becomes constant only now, and needs no mending."""
        if any(not value or value.is_output for value in node.outputs) or (arrays := inference.fold(node)) is None:
            return False
        op = Builder(self._graph, node)
        replace(node, [op.constant(array, array.dtype) for array in arrays], op)
        return True

    def _force(self, node: Node) -> Chain | None:
        rule = self._to_force[0]
        match = next(filter(None, (pattern.at(node) for pattern in rule.patterns)), None)
        return self._try(rule, match, ()) if match else None

    def _mend(self, node: Node, stack: Stack = ()) -> Chain | None:
        """Apply the best chain for a node. The search is made once for all nodes in the same situation."""
        if not node.is_linked or not (findings := self.judge.findings(node)):
            return None
        log.debug("%s%s: %s", "  " * len(stack), node, "; ".join(finding.reason for finding in findings))
        candidates = list(self._candidates(node))
        if not stack:
            self._choices.clear()
        elif Cost.of(findings).blockers and self._rejected < THOROUGH:
            return self._cheapest(node, candidates, stack)  # what fails here for a loop may be the only way elsewhere
        situation, known = _situation(node, candidates, self.judge), self._choices if stack else self._stuck
        if situation in known:
            twin, choice = known[situation]
            self.declines |= {(node.name, r.name): self.declines.get((twin, r.name), "") for r, _ in candidates}
            return self._cheapest(node, [(rule, match) for rule, match in candidates if rule is choice], stack)
        if stack and self._rejected >= HOPELESS:
            return None
        chain = self._cheapest(node, candidates, stack)
        if stack or not chain:
            known[situation] = node.name, chain.steps[0][0] if chain else None
        return chain

    def _cheapest(self, node: Node, candidates: Sequence[tuple[Rule, Match]], stack: Stack) -> Chain | None:
        """Apply the first chain that leaves no finding, or else the cheapest."""
        best: tuple[Cost, Rule, Match] | None = None
        for rule, match in candidates:
            mark = self._journal.mark()
            if (chain := self._try(rule, match, stack)) is None:
                continue
            left = [finding.reason for made in chain.made if made.is_linked for finding in self.judge.findings(made)]
            if chain.cost >= Cost():
                reason = f"it gains nothing: {left[0]}" if left else "it is inexact, and the node can run as it is"
                self._decline(rule, match, reason if left or chain.cost.inexact else "it gains nothing", stack)
            elif not rule.bundled or len(candidates) == 1 or not (left or node.is_linked or chain.cost.inexact):
                return chain
            elif best is None or chain.cost < best[0]:
                best = chain.cost, rule, match
            self._journal.rollback(mark)
            self._rejected += 1
        if best is None or (chain := self._try(best[1], best[2], stack)) is None:
            return None
        if chain.cost >= Cost():  # choices made since the trial led elsewhere, and the sweeps must come to an end
            self._journal.rollback(mark)
            return None
        return chain

    def _candidates(self, node: Node) -> Iterator[tuple[Rule, Match]]:
        for rule in self.rules:
            for pattern in rule.patterns:
                yield from ((rule, match) for match in list(pattern.around(node)))

    def _try(self, rule: Rule, match: Match, stack: Stack) -> Chain | None:
        """Apply one rule and mend what it makes, or leave the graph as it was and note why."""
        mark = self._journal.mark()
        if not stack:
            self._rejected = 0
        try:
            return self._apply(rule, match, stack)
        except Decline as reason:
            self._decline(rule, match, str(reason), stack)
        except Faulty as fault:
            self._drop(rule, match, str(fault))
        except Endless:
            self.rules = [other for other in self.rules if other is not rule]
            self._drop(rule, match, f"it loops: it did not return within {SECONDS} s")
        except Cycle as cycle:
            if cycle.depth < len(stack):
                raise
            self._journal.rollback(mark)
            self._drop(rule, match, str(cycle))
        return None

    def _apply(self, rule: Rule, match: Match, stack: Stack) -> Chain:
        root, is_excused = match.root, rule.name in self.allowed_inexact
        is_asked = is_excused or rule.name in self.forced
        require(rule.is_harmless or is_asked, f"it is inexact; accept its error with --allow-inexact {rule.name}")
        around = _neighbourhood(match)
        cost_before = self.judge.cost(around)
        step = (rule, signature(root.writes, root.reads))
        op = Builder(self._graph, root)
        results = attempt(rule, match, op)
        if step in stack or len(stack) >= MAX_DEPTH:
            op.discard()
            raise _loop(stack, stack.index(step) if step in stack else 0)

        # A rule for any operator that mends nothing would only have every other rule tried once more.
        is_restatement = not is_asked and rule.matches == [ANY] and [node.kind for node in op.nodes] == [root.kind]
        faults = set(self.judge.findings(root)) if is_restatement else set()
        if is_restatement and faults <= self._findings_in_place(root, results, op):
            op.discard()
            raise Decline

        pairs = [(old, new) for old, new in zip(root.outputs, results) if new]
        verdict = self._verifier.verify(match.nodes, pairs, rule.tolerance)
        if verdict.failed and not (is_excused and math.isfinite(verdict.error or 0)):
            op.discard()
            raise Faulty(verdict.detail)

        log.debug("%s  %s gives %s", "  " * len(stack), rule.name, ", ".join(n.op for n in op.nodes) or "no node")
        replaced = [node.origin for node in match.nodes]
        before = [] if stack else sketch(match.nodes)
        self._journal.replace(root, results, op)
        cost = self.judge.cost([*around, *op.nodes]).plus(cost_before, -1)
        is_lossy = rule.tolerance > 0 or (rule.needs_float and self.is_quantized)
        cost = cost._replace(inexact=int(is_lossy and not is_asked))
        chain = Chain(cost, [(rule, verdict)], list(op.nodes), replaced, before)
        for node in list(op.nodes):
            if follow_up := self._mend(node, (*stack, step)):
                chain.cost = chain.cost.plus(follow_up.cost)
                chain.steps += follow_up.steps
                chain.made += follow_up.made
        return chain

    def _findings_in_place(self, root: Node, results: Sequence[Value | None], op: Builder) -> set[Finding]:
        """Those of the one node that a rule made, once it has the root's readers."""
        trial, (made,) = Journal(), op.nodes
        for old, new in zip(root.outputs, results):
            if new:
                trial.redirect(old, new)
        found = set(self.judge.findings(made))
        trial.rollback()
        return found

    def _decline(self, rule: Rule, match: Match, reason: str, stack: Stack) -> None:
        reason += _hint(rule, match.root) * bool(reason)
        if reason or rule.matches != [ANY]:
            log.debug("%s  %s declines: %s", "  " * len(stack), rule.name, reason or "it is not meant for this form")
        for node in match.nodes:
            self.declines[node.name, rule.name] = reason

    def _drop(self, rule: Rule, match: Match, reason: str) -> None:
        reason += _hint(rule, match.root)
        log.debug("%s: %s is dropped: %s", match.root, rule.name, reason)
        self.declines[match.root.name, rule.name] = reason
        self.dropped.setdefault((rule.name, match.root.origin), Dropped(rule.name, match.root.origin, reason))

    def _record(self, node: Node, reasons: list[str], chain: Chain) -> None:
        log.debug("%s: fired %s", node, ", ".join(dict.fromkeys(rule.name for rule, _ in chain.steps)))
        verdicts = [verdict for _, verdict in chain.steps]
        inexact = [rule.name for rule, verdict in chain.steps if rule.tolerance or verdict.failed]
        made = [made for made in chain.made if made.is_linked]
        self.rewrites.append(
            rewrite := Rewrite(
                node=node.origin,
                op=node.kind,
                why="; ".join(reasons),
                rules=list(dict.fromkeys(rule.name for rule, _ in chain.steps)),
                replaced=chain.replaced,
                made=[new.op for new in made],
                error=worst([verdict.error for verdict in verdicts]),
                inexact=list(dict.fromkeys(inexact)),
                unverified=next((verdict.detail for verdict in verdicts if verdict.error is None), None),
            )
        )
        if rewrite.kind not in self._drawn:
            self._drawn.add(rewrite.kind)
            rewrite.before, rewrite.after = chain.before, sketch(made)


def _hint(rule: Rule, node: Node) -> str:
    """No schema can tell a rule for a custom operator that it has misspelt an attribute."""
    return f" (the node's attributes are {', '.join(node.attrs)})" * bool(
        node.domain and node.attrs and not rule.bundled
    )


def _neighbourhood(match: Match) -> list[Node]:
    """The matched nodes, and those whose findings may change with them."""
    producers = [value.producer for node in match.nodes for value in node.reads if value.producer]
    readers = [reader for node in match.nodes for value in node.writes for reader in value.readers]
    return list(dict.fromkeys([*match.nodes, *producers, *readers]))


def _situation(node: Node, candidates: Sequence[tuple[Rule, Match]], judge: Legality) -> Hashable:
    """All that decides what the rules make of a node. Blocks repeat in a network, and so do sweeps over it."""
    near = _neighbourhood(Match(tuple(dict.fromkeys([node, *(n for _, match in candidates for n in match.nodes)]))))
    inner = {value for other in near for value in other.writes}
    leaves = [value for other in near for value in other.reads if value not in inner]
    weights = tuple(value.name for value in node.reads if value.is_constant and value.size > SMALL)
    ends = [value for other in near for value in other.writes]
    return signature(ends, leaves), weights, tuple(judge.findings(node)), tuple(v.range for v in node.reads)


def _loop(stack: Stack, start: int) -> Exception:
    """Blame a stranger's rule for a loop. Bundled forms that mend each other are no fault: a target may lack both."""
    names = list(dict.fromkeys(rule.name for rule, _ in stack[start:]))
    reason = f"it loops: {' -> '.join([*names, names[0]])}"
    strangers = [depth for depth, (rule, _) in enumerate(stack) if depth >= start and not rule.bundled]
    return Cycle(reason, strangers[0]) if strangers else Decline(reason)
