"""Protect the graph from faulty rules: those that raise, loop, or compute other values."""

from __future__ import annotations

import contextlib
import math
import signal
import threading
import traceback
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rkpatch.analysis.values import bounds
from rkpatch.errors import Decline, require, summarize
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node, Value, downstream, upstream
from rkpatch.ir.patterns import ANY, Match
from rkpatch.opsets import inference
from rkpatch.rewrite.builder import Builder
from rkpatch.rewrite.journal import Journal
from rkpatch.rewrite.rules import Rule
from rkpatch.target.findings import Finding
from rkpatch.target.legality import Legality
from rkpatch.verify.counterexample import Comparison, Refutation
from rkpatch.verify.replacement import Verdict, Verifier
from rkpatch.verify.signature import SMALL, signature

SECONDS = 20  # of processor time that a third-party rule may take for one node
MAX_DEPTH = 32  # of rules that fix each other's nodes

Stack = tuple[tuple[Rule, Hashable], ...]  # the rewrites that led to a node, each with the form that it replaced


class Faulty(Exception):
    """A rule raised, looped, or made something wrong."""


class Endless(BaseException):
    """A rule did not return. Not an Exception, so that the rule's own handlers let it through."""


class Cycle(Exception):
    """Rules undo each other. The search returns to the rule at `depth` of the stack, and drops it."""

    def __init__(self, reason: str, depth: int) -> None:
        super().__init__(reason)
        self.depth = depth


class Offer(NamedTuple):
    """A verified replacement that is not yet in the graph."""

    match: Match  # with all the nodes that the rule has read past
    op: Builder
    results: list[Value | None]
    verdict: Verdict
    stack: Stack  # for the nodes that it made


class Guard:
    """Decides which rules may run, runs them, and verifies what they return."""

    def __init__(
        self,
        legality: Legality,
        forced: Collection[str],
        allowed_inexact: Collection[str],
        is_quantized: bool,
    ) -> None:
        self._endless: set[Rule] = set()
        self._legality, self._is_quantized = legality, is_quantized
        self._allowed_inexact, self._asked_for = allowed_inexact, {*forced, *allowed_inexact}

    def watch(self, graph: Graph, verifier: Verifier) -> None:
        """Name the graph of the matches that follow."""
        self._graph, self._verifier = graph, verifier

    def counts_as_inexact(self, rule: Rule) -> bool:
        is_lossy = rule.tolerance > 0 or rule.last_resort or (rule.needs_float and self._is_quantized)
        return is_lossy and rule.name not in self._asked_for

    def offer(self, rule: Rule, match: Match, stack: Stack, detour: Callable[[Node], Finding | None]) -> Offer:
        """Raises Decline, Faulty or Cycle, and then leaves nothing behind.

        `detour` names a problem for which a new node is not worth verifying.
        """
        root, is_asked_for = match.root, rule.name in self._asked_for
        require(rule.is_harmless or is_asked_for, f"it is inexact; accept its error with --allow-inexact {rule.name}")
        step, op = (rule, signature(root.writes, root.reads, SMALL)), Builder(self._graph, root)
        touched = [value for node in match.nodes for value in (*node.reads, *node.writes)]
        for value in touched:
            value.is_range_read = False
            bounds(value)  # more can be proved of a Softmax than of the nodes that will replace it
        results = self.attempt(rule, match, op)
        if step in stack or len(stack) >= MAX_DEPTH:
            op.discard()
            raise _loop(stack, stack.index(step) if step in stack else 0)
        if (
            not is_asked_for
            and rule.matches == [ANY]
            and self._fixes_nothing(root, results, op.nodes[-1:] if rule.last_resort else op.nodes)
        ):
            op.discard()
            raise Decline
        if rule.bundled and (again := next(filter(None, map(detour, op.nodes)), None)):
            op.discard()
            raise Decline(f"it gains nothing: {again.reason}")
        is_fitted = any(value.is_range_read for value in touched)
        try:
            match = widened(match, results, op) if rule.for_speed else match
            return Offer(match, op, results, self._verify(rule, match, results, op, is_fitted), (*stack, step))
        except (Decline, Faulty):
            op.discard()
            raise

    def attempt(self, rule: Rule, match: Match, op: Builder) -> list[Value | None]:
        """A rule that does not return is not run again."""
        require(rule not in self._endless, "")
        try:
            return attempt(rule, match, op)
        except Endless:
            self._endless.add(rule)
            raise Faulty(f"it loops: it did not return within {SECONDS} s") from None

    def _verify(
        self, rule: Rule, match: Match, results: Sequence[Value | None], op: Builder, is_fitted: bool
    ) -> Verdict:
        comparison = Comparison(match.nodes, [(old, new) for old, new in zip(match.root.outputs, results) if new])
        is_accepted = rule.name in self._allowed_inexact
        refutation = Refutation(comparison, op.nodes, math.inf if is_accepted else rule.tolerance, is_fitted)
        verdict = self._verifier.verify(
            comparison, rule.tolerance, None if rule.dequantizes else refutation, rule.dequantizes
        )
        if verdict.failed and not (is_accepted and math.isfinite(verdict.error or 0)):
            fault, is_at_an_edge = verdict.detail, verdict.is_out_of_range
        elif verdict.counterexample:
            fault, is_at_an_edge = verdict.counterexample, True
        else:
            return verdict
        # Bundled rules leave it to this check to find where their formula ends.
        raise Decline(fault) if rule.bundled and (is_at_an_edge or rule.for_speed) else Faulty(fault)

    def _fixes_nothing(self, root: Node, results: Sequence[Value | None], made: Sequence[Node]) -> bool:
        """Whether a rule made the same operator with the same findings. All rules would only be tried on it again."""
        if [node.kind for node in made] != [root.kind]:
            return False
        before, trial = set(self._legality.findings(root)), Journal()
        for old, new in zip(root.outputs, results):
            if new:
                trial.redirect(old, new)  # a finding may depend on the readers
        after = set(self._legality.findings(made[0]))
        trial.rollback()
        return before <= after


def _loop(stack: Stack, start: int) -> Exception:
    """Blame a third-party rule. A loop of bundled rules is no fault, since a target may lack both of their forms."""
    names = list(dict.fromkeys(rule.name for rule, _ in stack[start:]))
    reason = f"it loops: {' -> '.join([*names, names[0]])}"
    third_party = [depth for depth, (rule, _) in enumerate(stack) if depth >= start and not rule.bundled]
    return Cycle(reason, third_party[0]) if third_party else Decline(reason)


def attempt(rule: Rule, match: Match, op: Builder) -> list[Value | None]:
    """The values that a rule offers for the root's outputs. Raises Decline or Faulty, and then leaves nothing."""
    before = [(node, node.op, dict(node.attrs), list(node.inputs)) for node in match.nodes]
    try:
        with op.active():
            with contextlib.nullcontext() if rule.bundled else _time_limit():
                returned = rule(op, match.root, **match.names)
            if any((node.op, node.attrs, node.inputs) != tuple(state) for node, *state in before):
                raise Faulty("it changed the node; a rule only returns new values")
            results = _results(returned, match, op)
            _check_reads(widened(match, results, op) if rule.for_speed else match, results, op)
            return results
    except (Decline, Faulty):
        raise
    except inference.InvalidNode as error:
        raise Faulty(f"it builds an invalid node: {error}") from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == rule.function.__code__.co_filename]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise Faulty(f"it raised {summarize(error)}{place}") from error
    finally:
        for node, kind, attrs, inputs in before:
            if (node.op, node.attrs, node.inputs) != (kind, attrs, inputs):
                node.op, node.attrs, node.inputs = kind, attrs, inputs


def _results(returned: Any, match: Match, op: Builder) -> list[Value | None]:
    if returned is None:
        raise Decline  # with no reason: the rule is not meant for this node
    outputs = match.root.outputs
    offered = list(returned) if isinstance(returned, (list, tuple)) else [returned]
    offered += [None] * (len(outputs) - len(offered))
    results: list[Value | None] = []
    for index, (old, new) in enumerate(zip(outputs, offered)):
        if isinstance(new, np.ndarray):
            new = op.constant(new, old.known_dtype)
        if not old.is_used:
            new = None
        elif not isinstance(new, Value):
            raise Faulty(f"it returned {type(new).__name__} for output {index}, not a value")
        elif old.known_dtype is not None and new.known_dtype not in (None, old.known_dtype):
            raise Faulty(f"it gives {new.dtype} for {old.dtype}")
        elif old.is_static and new.is_static and old.shape != new.shape:
            raise Faulty(f"it gives the shape {list(new.shape)} for {list(old.shape)}")
        results.append(new)
    return results


def widened(match: Match, results: Sequence[Value | None], op: Builder) -> Match:
    """The match, with the nodes that lie between it and the earlier tensors which its replacement reads."""
    sources = set(_sources(results, op))
    between = downstream(upstream(match.root.writes, sources), sources)
    return Match(tuple(dict.fromkeys([*match.nodes, *between])), match.names)


def _sources(results: Sequence[Value | None], op: Builder) -> list[Value]:
    """The graph's own computed values that a replacement starts from."""
    made, values = set(op.nodes), [value for value in results if value]
    for value in values:
        if (node := value.producer) in made:
            made.remove(node)
            values += node.reads
    own = {value for node in op.nodes for value in node.writes}
    return [value for value in values if not value.is_constant and value not in own]


def _check_reads(match: Match, results: Sequence[Value | None], op: Builder) -> None:
    visible = {value for node in match.nodes for value in (*node.reads, *node.writes)} - set(match.root.outputs)
    for value in _sources(results, op):
        if value not in visible:
            raise Faulty(f"it reads {value.name}, which is not an input of the nodes that it matched")


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield  # only the main thread of a POSIX process can be interrupted
        return

    def interrupt(*_: object) -> None:
        raise Endless

    previous = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
