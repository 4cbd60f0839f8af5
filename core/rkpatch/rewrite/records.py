"""What the engine did, for the report."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from rkpatch.rewrite.sketches import Box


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
    before: list[Box] = field(default_factory=list)  # drawn for the first of each kind
    after: list[Box] = field(default_factory=list)

    @property
    def kind(self) -> Hashable:
        return self.op, *self.rules


@dataclass
class Dropped:
    """A rule or a pass that raised, looped or computed other values."""

    name: str
    node: str
    why: str
