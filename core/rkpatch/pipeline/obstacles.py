"""List a model's problems: which were fixed, which remain, and what the user can do about those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node, Value, downstream
from rkpatch.job.report import Obstacle, Placed
from rkpatch.rewrite.engine import Engine
from rkpatch.rewrite.rules import Rule
from rkpatch.target.findings import Finding, Severity
from rkpatch.target.legality import Legality


def find(nodes: Iterable[Node], legality: Legality) -> list[Obstacle]:
    return [_obstacle(node, finding) for node in nodes for finding in legality.findings(node)]


def _obstacle(node: Node, finding: Finding) -> Obstacle:
    return Obstacle(node.origin, node.kind, finding.severity, finding.reason, advice=finding.advice)


def as_given(graph: Graph, legality: Legality) -> list[Obstacle]:
    """The problems that the target's tables find in the model before it is simplified."""
    nodes = _computed_at_run_time(graph) if legality.target.folds_constants else graph.nodes
    found = find((node for node in nodes if not node.function), Legality(legality.target, legality.opset))
    if graph.opset != legality.opset and not legality.target.min_opset <= graph.opset <= legality.target.max_opset:
        why = f"opset {graph.opset} is outside the target's {legality.target.min_opset} to {legality.target.max_opset}"
        found.insert(0, Obstacle("(model)", "", Severity.BLOCKER, why, mended_by=["opset"]))
    return found


def placement(findings: Mapping[Node, Sequence[Finding]]) -> list[Placed]:
    """Where each node runs, and the weights that it is the first to read."""
    placed, seen = [], set[Value]()
    for node, found in findings.items():
        severities = {finding.severity for finding in found}
        place = next((str(worst) for worst in (Severity.BLOCKER, Severity.CPU) if worst in severities), "npu")
        weights = {value for value in node.reads if value.is_constant} - seen
        seen |= weights
        placed.append(Placed(node.origin, node.op, place, sum(value.nbytes for value in weights)))
    return placed


def account(before: Iterable[Obstacle], findings: Mapping[Node, Sequence[Finding]], engine: Engine) -> list[Obstacle]:
    """Each obstacle once: first those that remain, with the rules tried, then those that were fixed, with the rules."""
    tried: dict[str, dict[str, str]] = defaultdict(dict)
    for (name, rule), reason in engine.declines.items():
        if reason:
            tried[name][rule] = reason
    left = {}
    for node, found in findings.items():
        for obstacle in (_obstacle(node, finding) for finding in found):
            obstacle.tried = tried[node.name] or tried[node.origin]  # a later pass may have replaced the node
            if node.schema is None and not obstacle.advice and not obstacle.tried:
                obstacle.advice = "write a rule for it, as docs/tutorial.md shows, and pass it with --plugin"
            left[obstacle.node, obstacle.why] = obstacle
    rules: dict[str, list[str]] = defaultdict(list)
    for rewrite in engine.rewrites:
        for origin in rewrite.replaced:
            rules[origin] += rewrite.rules
    fixed = {(item.node, item.why): item for item in before if (item.node, item.why) not in left}
    for item in fixed.values():
        item.mended_by, item.advice = item.mended_by or list(dict.fromkeys(rules[item.node])) or ["simplify"], ""
    return [*left.values(), *fixed.values()]


def unused_rules(rules: Sequence[Rule], original: Graph, engine: Engine) -> dict[str, str]:
    """Why each of these rules never fired."""
    fired = {name for rewrite in engine.rewrites for name in rewrite.rules}
    reasons = {rule: reason or "it declined" for (_, rule), reason in engine.declines.items()}
    unused = {}
    for rule in rules:
        if rule.name in reasons and rule.name not in fired:
            unused[rule.name] = reasons[rule.name]
        elif rule.name not in fired:
            if any(pattern.at(node) for pattern in rule.patterns for node in original.nodes):
                unused[rule.name] = f"the nodes that it matches need no fix; apply it anyway with --force {rule.name}"
            else:
                ops, domains = {op for p in rule.patterns for op in p.ops}, {p.domain for p in rule.patterns}
                near = next((n for n in original.nodes if n.op in ops and n.domain not in {"", *domains}), None)
                hint = f'; the model has {near.kind}, so give the rule domain="{near.domain}"' if near else ""
                unused[rule.name] = f"no node matches {' or '.join(rule.matches)}{hint}"
    return unused


def _computed_at_run_time(graph: Graph) -> list[Node]:
    """The nodes that depend on the inputs' values, and not only on their shapes."""
    return downstream((node for node in graph.nodes if node.op not in ("Shape", "Size")), graph.inputs)
