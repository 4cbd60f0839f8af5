"""Find the chain of rules that lowers a node's cost the most."""

from __future__ import annotations

import logging
import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

from rkpatch.errors import Decline
from rkpatch.ir.nodes import Node
from rkpatch.ir.patterns import Match
from rkpatch.rewrite.guard import Cycle, Faulty, Guard, Stack
from rkpatch.rewrite.journal import Journal
from rkpatch.rewrite.recorder import Recorder
from rkpatch.rewrite.records import Chain, Route
from rkpatch.rewrite.rules import Rule
from rkpatch.rewrite.surroundings import detached, neighbourhood, outline, situation
from rkpatch.target.findings import Cost, Finding
from rkpatch.target.legality import Legality

log = logging.getLogger("rkpatch")

# Counts of rejected follow-ups of one rewrite. Up to the first, the search for blockers takes no short cut.
# From the second on, it tries nothing new.
THOROUGH, HOPELESS = 100, 250

Choices = dict[Hashable, tuple[str, Rule | None]]  # by situation: the first node that was in it, and the best rule


class Candidate(NamedTuple):
    rule: Rule
    match: Match
    number: int = 0  # among the rule's matches at the node


class Descent(NamedTuple):
    """What the rewrites under way mean for a node that they have made."""

    stack: Stack = ()
    stakes: tuple[int, ...] = ()  # for each of them, the blockers that it may remove
    # Each problem that is being fixed, with its size. None if detours are allowed.
    problems: tuple[tuple[tuple[object, ...], int], ...] | None = None
    most_inexact: float = math.inf  # steps; a chain with more has lost to one that is already found

    @property
    def depth(self) -> int:
        return len(self.stack)


class Search:
    """Depth first: apply a rule, fix the nodes that it made, and undo all of that if the cost did not fall.

    It takes no detours, which lead to the problem that they set out from, unless a blocker would be left. And it
    first tries the route that was hard to find for the same layer of an earlier block.
    """

    def __init__(self, rules: Sequence[Rule], legality: Legality, guard: Guard, recorder: Recorder) -> None:
        self._rules = rules
        self._legality, self._guard, self._recorder, self._journal = legality, guard, recorder, Journal()
        self._stuck: Choices = {}  # for the graph's own nodes, where no rule helped
        self._choices: Choices = {}  # for the nodes that rules make; without it, the search is exponential
        self._precedents: dict[Hashable, tuple[Route, Cost]] = {}  # by outline
        self._rejected, self._is_forced = 0, False

    def rewrite(self, node: Node, forced: Rule | None = None) -> Chain | None:
        """Apply the best chain, or the one that starts with `forced`, whatever it costs."""
        self._is_forced = forced is not None
        if forced:
            match = next(filter(None, (pattern.at(node) for pattern in forced.patterns)), None)
            chain = self._try(Candidate(forced, match), Descent()) if match else None
        else:
            chain = self._best(node)
        self._journal.commit()
        return chain

    def _best(self, node: Node) -> Chain | None:
        findings, mark = self._legality.findings(node), self._journal.mark()
        if not Cost.of(findings).blockers:
            return self._fix(node, Descent(problems=()))
        key = outline(node, findings)
        if key in self._precedents and all(each.rule.bundled for each in self._candidates(node)):
            route, cost = self._precedents[key]
            if (chain := self._follow(node, route, Descent())) and chain.cost <= cost and self._unblocks(node, chain):
                return chain
            self._journal.rollback(mark)
        if (chain := self._fix(node, Descent(problems=()))) and self._unblocks(node, chain):
            if chain.cost.inexact:  # to find such a chain, every other must be tried
                self._precedents[key] = chain.route, chain.cost
            return chain
        self._journal.rollback(mark)
        return self._fix(node, Descent())

    def _unblocks(self, node: Node, chain: Chain) -> bool:
        return not self._legality.cost([node, *chain.made]).blockers

    def _fix(self, node: Node, descent: Descent) -> Chain | None:
        if not node.is_linked or not (findings := self._legality.findings(node)):
            return None
        log.debug("%s%s: %s", "  " * descent.depth, node, "; ".join(finding.reason for finding in findings))
        if descent.problems is None:
            return self._choose(node, findings, descent)
        if self._detour(descent, node):
            return None
        problem = (node.kind, *findings), _work(node)
        return self._choose(node, findings, descent._replace(problems=(*descent.problems, problem)))

    def _detour(self, descent: Descent, node: Node) -> Finding | None:
        """The node's problem, if that is one that is being fixed, and has not become smaller."""
        if not any(kind == node.kind for (kind, *_), _ in descent.problems or ()):
            return None
        problem = node.kind, *(findings := self._legality.findings(node))
        is_again = any(problem == earlier and _work(node) >= work for earlier, work in descent.problems or ())
        return findings[0] if is_again else None

    def _choose(self, node: Node, findings: Sequence[Finding], descent: Descent) -> Chain | None:
        """Search once for all nodes that are in the same situation."""
        candidates = self._candidates(node)
        if not descent.depth:
            self._choices.clear()
        elif Cost.of(findings).blockers and self._rejected < THOROUGH:
            return self._cheapest(node, candidates, descent)  # a rule that loops here may be the only way elsewhere
        key = situation(node, [each.match for each in candidates], findings)
        known = self._choices if descent.depth else self._stuck
        if key in known:
            twin, choice = known[key]
            self._recorder.copy_declines(twin, node, [each.rule for each in candidates])
            return self._cheapest(node, [each for each in candidates if each.rule is choice], descent)
        if descent.depth and self._rejected >= HOPELESS:
            return None
        chain = self._cheapest(node, candidates, descent)
        has_full_search_ahead = descent.problems and Cost.of(findings).blockers
        if descent.depth or not (chain or has_full_search_ahead):
            known[key] = node.name, chain.route.rule if chain else None
        return chain

    def _candidates(self, node: Node) -> list[Candidate]:
        return [each for rule in self._rules for each in _matches(rule, node)]

    def _cheapest(self, node: Node, candidates: Sequence[Candidate], descent: Descent) -> Chain | None:
        """Apply the first chain that leaves no finding, or else the cheapest. Of equal ones, the fastest."""
        best: Chain | None = None
        best_left: Sequence[Finding] = ()
        best_rank = Cost(), 0.0, 0
        mark = self._journal.mark()
        for candidate in candidates:
            rule, match, _ = candidate
            if self._is_futile(rule, match, descent):
                continue
            bound = best.cost.inexact if best and not Cost.of(best_left).blockers else math.inf
            if (chain := self._try(candidate, descent._replace(most_inexact=min(descent.most_inexact, bound)))) is None:
                continue
            left = [finding for made in chain.made if made.is_linked for finding in self._legality.findings(made)]
            if chain.cost >= Cost():
                self._recorder.no_gain(rule, match, chain, left, descent.depth)
            elif not rule.bundled or len(candidates) == 1:
                return chain
            elif self._will_do(node, chain, left):
                if best is None or chain.cost < best.cost or not rule.last_resort:
                    return chain
                self._journal.rollback(mark)
                break
            elif (rank := (chain.cost, self._legality.time(chain.made), len(chain.steps))) < best_rank:
                best, best_left, best_rank = chain, left, rank
            self._journal.rollback(mark)
            self._rejected += 1
        if best and (chain := self._follow(node, best.route, descent)) and chain.cost < Cost():
            return chain
        self._journal.rollback(mark)
        return None

    def _will_do(self, node: Node, chain: Chain, left: Sequence[Finding]) -> bool:
        """Whether to look no further. The last resorts stand in the order of their merit."""
        if node.is_linked:
            return False
        if chain.route.rule.last_resort:
            is_lossy = any(self._guard.counts_as_inexact(rule) and not rule.last_resort for rule, _ in chain.steps)
            return not (is_lossy or Cost.of(left).blockers)
        return not (left or chain.cost.inexact)

    def _is_futile(self, rule: Rule, match: Match, descent: Descent) -> bool:
        """A last resort pays only if every rewrite that led to it has removed a blocker."""
        is_costly = rule.last_resort and self._guard.counts_as_inexact(rule)
        return is_costly and not (
            (self._is_forced or all(descent.stakes)) and self._legality.cost(match.nodes).blockers
        )

    def _follow(self, node: Node, route: Route, descent: Descent) -> Chain | None:
        matches = _matches(route.rule, node) if node.is_linked else []
        return self._try(matches[route.match], descent, route) if route.match < len(matches) else None

    def _try(self, candidate: Candidate, descent: Descent, route: Route | None = None) -> Chain | None:
        """Apply one rule and fix what it makes, or leave the graph as it was and record why."""
        rule, match, _ = candidate
        mark = self._journal.mark()
        if not descent.depth:
            self._rejected = 0
        try:
            return self._apply(candidate, descent, route)
        except Decline as reason:
            self._recorder.decline(rule, match, str(reason), descent.depth)
        except Faulty as fault:
            self._recorder.drop(rule, match, str(fault))
        except Cycle as cycle:
            if cycle.depth < descent.depth:
                raise
            self._journal.rollback(mark)
            self._recorder.drop(rule, match, str(cycle))
        return None

    def _apply(self, candidate: Candidate, descent: Descent, route: Route | None) -> Chain:
        rule, match, number = candidate
        around = neighbourhood(match.nodes)
        cost_before = self._legality.cost(around)
        _, op, results, verdict, deeper = self._guard.offer(rule, match, descent.stack, partial(self._detour, descent))
        log.debug("%s  %s gives %s", "  " * descent.depth, rule.name, ", ".join(n.op for n in op.nodes) or "no node")
        replaced = [] if descent.depth else detached(match.nodes)
        self._journal.replace(match.root, results, op)
        cost = self._legality.cost([*around, *op.nodes]).plus(cost_before, -1)
        cost = cost._replace(inexact=int(self._guard.counts_as_inexact(rule)))
        chain = Chain(cost, [(rule, verdict)], list(op.nodes), replaced, Route(rule, number, {}))
        problems = descent.problems if rule.bundled else None  # a third-party rule that loops must be reported
        stakes = *descent.stakes, cost_before.blockers
        self._follow_up(chain, descent._replace(stack=deeper, stakes=stakes, problems=problems), route)
        return chain

    def _follow_up(self, chain: Chain, descent: Descent, route: Route | None) -> None:
        """Fix the nodes that a rule has made, until the chain cannot win any more."""
        stuck: list[Node] = []
        for position, node in enumerate(list(chain.made)):
            if route is None:
                follow_up = self._fix(node, descent)
            else:
                follow_up = self._follow(node, step, descent) if (step := route.follow_ups.get(position)) else None
            if follow_up:
                chain.extend(position, follow_up)
                if chain.cost.inexact > descent.most_inexact:
                    return
            elif route is None and self._legality.cost([node]).blockers:
                stuck.append(node)
                if self._legality.cost(stuck).blockers > descent.stakes[-1] and not self._is_forced:
                    return


def _work(node: Node) -> int:
    return sum(value.size for value in node.reads if value.is_static and not value.is_constant)


def _matches(rule: Rule, node: Node) -> list[Candidate]:
    found = (match for pattern in rule.patterns for match in pattern.around(node))
    return [Candidate(rule, match, number) for number, match in enumerate(found)]
