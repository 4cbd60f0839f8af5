"""Find the chain of rules that lowers a node's cost the most."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Sequence

from rkpatch.errors import Decline
from rkpatch.ir.nodes import Node
from rkpatch.ir.patterns import Match
from rkpatch.rewrite.guard import Cycle, Faulty, Guard, Stack
from rkpatch.rewrite.journal import Journal
from rkpatch.rewrite.recorder import Recorder
from rkpatch.rewrite.records import Chain
from rkpatch.rewrite.rules import Rule
from rkpatch.rewrite.surroundings import detached, neighbourhood, situation
from rkpatch.target.findings import Cost
from rkpatch.target.legality import Legality

log = logging.getLogger("rkpatch")

# Counts of rejected follow-ups of one rewrite. Up to the first, the search for blockers takes no short cut.
# From the second on, it tries nothing new.
THOROUGH, HOPELESS = 100, 250

Choices = dict[Hashable, tuple[str, Rule | None]]  # by situation: the first node that was in it, and the best rule


class Search:
    """Depth first: apply a rule, fix the nodes that it made, and undo all of that if the cost did not fall."""

    def __init__(self, legality: Legality, guard: Guard, recorder: Recorder) -> None:
        self._legality, self._guard, self._recorder, self._journal = legality, guard, recorder, Journal()
        self._stuck: Choices = {}  # for the graph's own nodes, where no rule helped
        self._choices: Choices = {}  # for the nodes that rules make; without it, the search is exponential
        self._rejected = 0

    def rewrite(self, node: Node, forced: Rule | None = None) -> Chain | None:
        """Apply the best chain, or the one that starts with `forced`, whatever it costs."""
        if forced:
            match = next(filter(None, (pattern.at(node) for pattern in forced.patterns)), None)
            chain = self._try(forced, match, ()) if match else None
        else:
            chain = self._fix(node, ())
        self._journal.commit()
        return chain

    def _fix(self, node: Node, stack: Stack) -> Chain | None:
        """Search once for all nodes that are in the same situation."""
        if not node.is_linked or not (findings := self._legality.findings(node)):
            return None
        log.debug("%s%s: %s", "  " * len(stack), node, "; ".join(finding.reason for finding in findings))
        candidates = [(rule, match) for rule in self._guard.rules for p in rule.patterns for match in p.around(node)]
        if not stack:
            self._choices.clear()
        elif Cost.of(findings).blockers and self._rejected < THOROUGH:
            return self._cheapest(node, candidates, stack)  # a rule that loops here may be the only way elsewhere
        key, known = (
            situation(node, [match for _, match in candidates], findings),
            self._choices if stack else self._stuck,
        )
        if key in known:
            twin, choice = known[key]
            self._recorder.copy_declines(twin, node, [rule for rule, _ in candidates])
            return self._cheapest(node, [(rule, match) for rule, match in candidates if rule is choice], stack)
        if stack and self._rejected >= HOPELESS:
            return None
        chain = self._cheapest(node, candidates, stack)
        if stack or not chain:
            known[key] = node.name, chain.steps[0][0] if chain else None
        return chain

    def _cheapest(self, node: Node, candidates: Sequence[tuple[Rule, Match]], stack: Stack) -> Chain | None:
        """Apply the first chain that leaves no finding, or else the cheapest."""
        best: tuple[Cost, Rule, Match] | None = None
        mark = self._journal.mark()
        for rule, match in candidates:
            if (chain := self._try(rule, match, stack)) is None:
                continue
            left = [finding for made in chain.made if made.is_linked for finding in self._legality.findings(made)]
            if chain.cost >= Cost():
                self._recorder.no_gain(rule, match, chain, left, len(stack))
            elif not rule.bundled or len(candidates) == 1 or not (left or node.is_linked or chain.cost.inexact):
                return chain
            elif best is None or chain.cost < best[0]:
                best = chain.cost, rule, match
            self._journal.rollback(mark)
            self._rejected += 1
        if best is None or (chain := self._try(best[1], best[2], stack)) is None:
            return None
        if chain.cost >= Cost():  # choices made since the trial gave another chain, and the sweeps must end
            self._journal.rollback(mark)
            return None
        return chain

    def _try(self, rule: Rule, match: Match, stack: Stack) -> Chain | None:
        """Apply one rule and fix what it makes, or leave the graph as it was and record why."""
        mark = self._journal.mark()
        if not stack:
            self._rejected = 0
        try:
            return self._apply(rule, match, stack)
        except Decline as reason:
            self._recorder.decline(rule, match, str(reason), len(stack))
        except Faulty as fault:
            self._recorder.drop(rule, match, str(fault))
        except Cycle as cycle:
            if cycle.depth < len(stack):
                raise
            self._journal.rollback(mark)
            self._recorder.drop(rule, match, str(cycle))
        return None

    def _apply(self, rule: Rule, match: Match, stack: Stack) -> Chain:
        around = neighbourhood(match.nodes)
        cost_before = self._legality.cost(around)
        op, results, verdict, deeper = self._guard.offer(rule, match, stack)
        log.debug("%s  %s gives %s", "  " * len(stack), rule.name, ", ".join(n.op for n in op.nodes) or "no node")
        replaced = [] if stack else detached(match.nodes)
        self._journal.replace(match.root, results, op)
        cost = self._legality.cost([*around, *op.nodes]).plus(cost_before, -1)
        cost = cost._replace(inexact=int(self._guard.counts_as_inexact(rule)))
        chain = Chain(cost, [(rule, verdict)], list(op.nodes), replaced)
        for node in list(op.nodes):
            if follow_up := self._fix(node, deeper):
                chain.extend(follow_up)
        return chain
