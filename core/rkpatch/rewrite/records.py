"""What the engine did."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rkpatch.extras import extra_attribute
from rkpatch.ir.nodes import Node
from rkpatch.rewrite.rules import Rule
from rkpatch.target.findings import Cost
from rkpatch.verify.replacement import Verdict


class Route(NamedTuple):
    """How to take a chain again without a search."""

    rule: Rule
    match: int  # which of the rule's matches at the node
    follow_ups: dict[int, Route]  # by the position of the node among those that the rule makes


@dataclass
class Chain:
    """A rewrite, together with the rewrites that fix the nodes it made."""

    cost: Cost  # by how much it changes the graph's cost
    steps: list[tuple[Rule, Verdict]]
    made: list[Node]
    replaced: list[Node]  # copies of the nodes that the first rule matched
    route: Route

    def extend(self, position: int, follow_up: Chain) -> None:
        self.route.follow_ups[position] = follow_up.route
        self.cost = self.cost.plus(follow_up.cost)
        self.steps += follow_up.steps
        self.made += follow_up.made


@dataclass
class Rewrite:
    node: str
    op: str
    why: str
    rules: list[str]
    replaced: list[str]  # nodes
    made: list[str]  # operators
    error: float | None
    inexact: list[str]  # rules
    unverified: str | None  # why there was nothing to compare with
    extra: dict[str, Any] = field(default_factory=dict)  # the plugins' facts, as in `Report.extra`

    def __getattr__(self, name: str) -> Any:
        return extra_attribute(self, name)

    @property
    def kind(self) -> Hashable:
        return self.op, *self.rules


@dataclass
class Dropped:
    """A rule or a pass that raised, looped or computed other values."""

    name: str
    node: str
    why: str
