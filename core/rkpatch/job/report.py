"""The facts of one run, for a person or a program."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx

from rkpatch.ir import protos
from rkpatch.ir.graph import Graph
from rkpatch.rewrite.records import Dropped, Rewrite
from rkpatch.target.findings import Severity

FORMAT = 1


@dataclass
class Obstacle:
    """A finding on a node of the user's model, and what became of it."""

    node: str
    op: str
    severity: Severity
    why: str
    mended_by: list[str] = field(default_factory=list)  # rules, or a pass
    advice: str = ""
    tried: dict[str, str] = field(default_factory=dict)  # why each rule did not help

    @property
    def blocks(self) -> bool:
        return self.severity is Severity.BLOCKER and not self.mended_by


@dataclass
class LayerError:
    """How far a quantized layer's result is from float, as a share of its norm."""

    name: str
    op: str
    error: float


class Placed(NamedTuple):
    """A node of the patched model."""

    name: str
    op: str
    place: str  # "npu", "cpu" or "blocker"
    weight_bytes: int


@dataclass
class OutputError:
    name: str
    error: float | None  # the largest of any element, as a share of its channel's largest value


@dataclass
class Verification:
    status: str = "unverified"  # or "passed", "inexact" (it moved by an accepted rewrite's error), "failed"
    detail: str = ""
    outputs: list[OutputError] = field(default_factory=list)


@dataclass
class Report:
    """The facts of one run, as `--json` prints them."""

    command: str
    model: str
    target: str
    toolkit_version: str = ""
    ok: bool = False
    verdict: str = ""
    next_step: str = ""
    output: str | None = None
    companions: list[str] = field(default_factory=list)  # further files that were written
    opset_before: int = 0
    opset_after: int = 0
    nodes_before: int = 0
    nodes_after: int = 0
    interface: list[str] = field(default_factory=list)  # each change to the inputs and outputs
    notes: list[str] = field(default_factory=list)  # what the passes did
    obstacles: list[Obstacle] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    unused_rules: dict[str, str] = field(default_factory=dict)  # the user's rules that never fired, and why
    warnings: list[str] = field(default_factory=list)
    verification: Verification = field(default_factory=Verification)
    layer_errors: list[LayerError] = field(default_factory=list)
    layer_errors_from: str = ""

    def __post_init__(self) -> None:
        self.graph: Graph | None = None
        self.census: list[Placed] = []

    def sections(self) -> Iterator[tuple[str, list[str]]]:
        """Further facts to show, each group under a title. A command's own kind of report has some."""
        return iter(())

    def to_onnx(self) -> onnx.ModelProto:
        """The patched model, in memory."""
        if self.graph is None:
            raise ValueError("this report has no patched model")
        return protos.to_model(self.graph)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **_finite(dataclasses.asdict(self))}, indent=2)


class Unfit(Exception):
    """The model cannot be made to run, or is not right. Exit status 1."""

    def __init__(self, report: Report) -> None:
        super().__init__(report.verdict)
        self.report = report


def _finite(data: Any) -> Any:
    """JSON has no infinity, so the largest float stands for it."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, (list, tuple)):
        return [_finite(value) for value in data]
    return math.copysign(1e308, data) if isinstance(data, float) and not math.isfinite(data) else data
