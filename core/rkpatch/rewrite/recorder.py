"""Keep the records of a search: which rules fired, which declined, and which were faulty."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence

from rkpatch.ir.nodes import Node
from rkpatch.ir.patterns import ANY, Match
from rkpatch.rewrite.records import Chain, Dropped, Rewrite
from rkpatch.rewrite.rules import Rule
from rkpatch.runtime.compare import worst
from rkpatch.target.findings import Finding

log = logging.getLogger("rkpatch")

OnRewrite = Callable[[Rewrite, Sequence[Node], Sequence[Node]], None]  # the record, the old nodes, the new nodes


class Recorder:
    def __init__(self, on_rewrite: OnRewrite) -> None:
        self.rewrites: list[Rewrite] = []
        self.dropped: dict[tuple[str, str], Dropped] = {}  # by rule and node
        self.declines: dict[tuple[str, str], str] = {}  # the reason, by node and rule
        self._on_rewrite = on_rewrite

    def accept(self, node: Node, why: str, chain: Chain) -> None:
        rules = list(dict.fromkeys(rule.name for rule, _ in chain.steps))
        log.debug("%s: fired %s", node, ", ".join(rules))
        verdicts = [verdict for _, verdict in chain.steps]
        inexact = [rule.name for rule, verdict in chain.steps if rule.tolerance or verdict.failed]
        made = [new for new in chain.made if new.is_linked]
        rewrite = Rewrite(
            node=node.origin,
            op=node.kind,
            why=why,
            rules=rules,
            replaced=[old.origin for old in chain.replaced],
            made=[new.op for new in made],
            error=worst([verdict.error for verdict in verdicts]),
            inexact=list(dict.fromkeys(inexact)),
            unverified=next((verdict.detail for verdict in verdicts if verdict.error is None), None),
        )
        self.rewrites.append(rewrite)
        self._on_rewrite(rewrite, chain.replaced, made)

    def decline(self, rule: Rule, match: Match, reason: str, depth: int) -> None:
        if reason:
            reason += _hint(rule, match.root)
        if reason or rule.matches != [ANY]:
            log.debug("%s  %s declines: %s", "  " * depth, rule.name, reason or "it is not meant for this form")
        for node in match.nodes:
            self.declines[node.name, rule.name] = reason

    def no_gain(self, rule: Rule, match: Match, chain: Chain, left: Sequence[Finding], depth: int) -> None:
        if left:
            reason = f"it gains nothing: {left[0].reason}"
        elif chain.cost.inexact:
            reason = "it is inexact, and the node can run as it is"
        else:
            reason = "it gains nothing"
        self.decline(rule, match, reason, depth)

    def copy_declines(self, twin: str, node: Node, rules: Sequence[Rule]) -> None:
        """The rules were not tried on `node`, because it is just like the node named `twin`."""
        for rule in rules:
            self.declines[node.name, rule.name] = self.declines.get((twin, rule.name), "")

    def drop(self, rule: Rule, match: Match, reason: str) -> None:
        reason += _hint(rule, match.root)
        log.debug("%s: %s is dropped: %s", match.root, rule.name, reason)
        self.declines[match.root.name, rule.name] = reason
        self.dropped.setdefault((rule.name, match.root.origin), Dropped(rule.name, match.root.origin, reason))


def _hint(rule: Rule, node: Node) -> str:
    """A custom operator has no schema, so nothing else shows that its rule misspells an attribute."""
    if node.domain and node.attrs and not rule.bundled:
        return f" (the node's attributes are {', '.join(node.attrs)})"
    return ""
