"""Findings: the problems that a node has on a target, and what they cost."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rkpatch.ir.nodes import Node


class Severity(enum.StrEnum):
    """How much a finding matters."""

    BLOCKER = "blocker"  # the model does not build, does not run, or is wrong
    CPU = "cpu"  # the node runs, but not on the NPU
    BLOAT = "bloat"  # the compiled file grows


@dataclass(frozen=True)
class Finding:
    """A problem that a node has on a target, such as an unsupported operator."""

    severity: Severity
    reason: str
    advice: str = ""  # what the user can do if no rule fixes it
    bytes: int = 0  # by which a BLOAT makes the file grow


Check = Callable[[Node], Iterable[Finding]]  # yields the problems of a node
Timer = Callable[[Node], float]  # estimates a node's milliseconds


class Cost(NamedTuple):
    """What rewriting must lower, in this order. An inexact rewrite is thus worth it only against a blocker."""

    blockers: int = 0
    inexact: int = 0
    cpu_layers: int = 0
    bytes: int = 0

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> Cost:
        listed = list(findings)
        severities = [finding.severity for finding in listed]
        size = sum(finding.bytes for finding in listed)
        return cls(severities.count(Severity.BLOCKER), 0, severities.count(Severity.CPU), size)

    def plus(self, other: Cost, times: int = 1) -> Cost:
        return Cost(*(mine + times * theirs for mine, theirs in zip(self, other)))
