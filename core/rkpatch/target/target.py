"""A target: what one chip's toolchain takes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import onnx

from rkpatch.errors import suggest
from rkpatch.ir import schemas
from rkpatch.ir.nodes import Node
from rkpatch.target.findings import Finding, Severity

STATUSES: dict[str, tuple[Severity, str] | None] = {
    "npu": None,
    "cpu": (Severity.CPU, "runs on the CPU"),
    "no_kernel": (Severity.BLOCKER, "has no kernel"),
    "refused": (Severity.BLOCKER, "is refused by the compiler"),
    "crash": (Severity.BLOCKER, "crashes or hangs the compiler"),
    "wrong": (Severity.BLOCKER, "gives wrong values"),
}


class Limit(Protocol):
    """A form of some operators that has another status than those operators have in general."""

    ops: tuple[str, ...]
    when: Any  # its condition
    status: str
    form: str  # finishes "Conv ...": "with a stride above 7"
    source: str  # the document that states it, unless it was measured
    releases: Sequence[str]  # of the toolkit, if it holds only for some
    typos: list[str]

    def holds(self, node: Node, cache: dict[Any, Any]) -> bool:
        """All the limits that are asked about one node share the `cache`."""


@dataclass(frozen=True)
class Target:
    """One chip under one release of its toolkit. The fields are a profile's keys."""

    name: str
    description: str = ""
    toolchain: str = ""
    toolkit_version: str = ""
    min_opset: int = 1
    max_opset: int = schemas.NEWEST
    max_ir_version: int | None = None
    calibrates_in_batches: bool = False
    folds_constants: bool = True  # whether the toolchain itself computes what depends only on weights and shapes
    static_shapes: bool = True
    operators: Mapping[str, str] = field(default_factory=dict)  # each one's status, by `Op` or `domain::Op`
    unlisted: str = "no_kernel"  # the status of the other standard operators
    custom: str = "refused"  # and of the other custom ones
    limits: tuple[Limit, ...] = ()
    cpu_operators: tuple[str, ...] | None = None  # all that the runtime can run on the CPU, if that is not everything
    precisions: tuple[str, ...] = ("fp16", "int8")
    settings: Mapping[str, Any] = field(default_factory=dict)  # for the toolchain's backend
    installed: bool = False  # whether this release of the toolkit is on this machine

    def __post_init__(self) -> None:
        for status in {*self.operators.values(), *(item.status for item in self.limits), self.unlisted, self.custom}:
            if status not in STATUSES:
                raise ValueError(f"{status} is unknown{suggest(status, STATUSES)}")

    @functools.cached_property
    def _limits_by_op(self) -> dict[str, list[Limit]]:
        by_op = defaultdict(list)
        for limit in self.limits:
            for op in limit.ops if not limit.releases or self.toolkit_version in limit.releases else ():
                by_op[op].append(limit)
        return by_op

    def typos(self) -> Iterator[str]:
        """Names that ONNX does not know, and that can therefore never match."""
        for op in dict.fromkeys([*self.operators, *(op for limit in self.limits for op in limit.ops)]):
            if not schemas.history(op) and op != "*" and "::" not in op:
                yield f"{op} is no standard operator{suggest(op, (s.name for s in onnx.defs.get_all_schemas()))}"
        for limit in self.limits:
            yield from limit.typos

    def runs_on_cpu(self, op: str) -> bool:
        return self.cpu_operators is None or op in self.cpu_operators

    def findings(self, node: Node) -> Iterator[Finding]:
        """The problems that the profile states for a node."""
        limits = (*self._limits_by_op.get(node.kind, ()), *self._limits_by_op.get("*", ()))
        cache: dict[Any, Any] = {}
        held = [limit for limit in limits if limit.holds(node, cache)]
        verdicts = [(limit.status, f"{node.kind} {limit.form}") for limit in held]
        plain = self.operators.get(node.kind, self.unlisted if node.schema else self.custom)
        # A form that is measured to run replaces the operator's own status. A fact from a document only adds to it.
        if not any(limit.status in ("npu", "cpu") and not limit.source for limit in held):
            verdicts.insert(0, (plain, node.kind))
        worst = max(verdicts, key=lambda verdict: {"npu": 0, "cpu": 1}.get(verdict[0], 2))
        if (outcome := STATUSES[worst[0]]) is None:
            return
        severity, phrase = outcome
        if node.schema is None and node.kind not in self.operators:
            phrase = "is not a standard operator"
        elif severity is Severity.CPU and not self.runs_on_cpu(node.op):
            severity, phrase = Severity.BLOCKER, "falls to the CPU, where this chip's runtime has no kernel for it"
        yield Finding(severity, f"{worst[1]} {phrase}")
