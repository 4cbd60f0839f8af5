"""The legality check of a node: against the output opset, the target's profile, and the plugins' checks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rkpatch.ir.nodes import Node
from rkpatch.opsets.inference import is_miscounted
from rkpatch.target.findings import Check, Cost, Finding, Severity, Timer
from rkpatch.target.target import Target


@dataclass(frozen=True)
class Legality:
    """Finds the problems that nodes have on a target, and how long they take there."""

    target: Target
    opset: int
    checks: Sequence[Check] = ()
    timer: Timer | None = None

    def findings(self, node: Node) -> list[Finding]:
        checked = (finding for check in self.checks for finding in check(node))
        return [*self._opset_findings(node), *self.target.findings(node), *checked]

    def cost(self, nodes: Iterable[Node]) -> Cost:
        return Cost.of(finding for node in nodes if node.is_linked for finding in self._chargeable(node))

    def time(self, nodes: Iterable[Node]) -> float:
        """Their estimated milliseconds, or 0 for a target that has no timer."""
        return sum(self.timer(node) for node in nodes if node.is_linked) if self.timer else 0

    def _chargeable(self, node: Node) -> Iterable[Finding]:
        """A constant graph output comes from the model, so the rule that reveals it is not charged for it."""
        is_constant_output = node.op == "Identity" and node.inputs[0].is_constant
        return self._opset_findings(node) if is_constant_output else self.findings(node)

    def _opset_findings(self, node: Node) -> Iterator[Finding]:
        if self.opset not in node.opsets:
            advice = f"try --opset {node.opsets[0]}" if node.opsets[0] <= self.target.max_opset else ""
            yield Finding(Severity.BLOCKER, f"{node.kind}-{node.opsets[0]} is not in opset {self.opset}", advice)
        elif is_miscounted(node):
            yield Finding(Severity.BLOCKER, f"{node.kind} whose last window would start in the padding is miscounted")
