"""The facts of one run, for a person or a program."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx

from rkpatch.extras import extra_attribute
from rkpatch.ir import protos
from rkpatch.ir.graph import Graph
from rkpatch.rewrite.records import Dropped, Rewrite
from rkpatch.target.findings import Severity
from rkpatch.verify.model import Verification
from rkpatch.verify.steps import SplitOutput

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
class Section:
    """Further facts in a report."""

    title: str
    lines: list[str]

    def __post_init__(self) -> None:
        self.title = str(self.title)
        self.lines = self.lines.splitlines() if isinstance(self.lines, str) else list(map(str, self.lines))


class Placed(NamedTuple):
    """A node of the patched model."""

    name: str
    op: str
    place: str  # "npu", "cpu" or "blocker"
    weight_bytes: int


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
    split_outputs: dict[str, SplitOutput] = field(default_factory=dict)  # by the name in the original

    def __post_init__(self) -> None:
        self.graph: Graph | None = None
        self.placement: list[Placed] = []  # where each node runs
        self.extra: dict[str, Any] = {}  # the plugins' facts; each is also an attribute, and a key of the JSON
        self.added_sections: list[Section] = []

    def __getattr__(self, name: str) -> Any:
        return extra_attribute(self, name)

    def sections(self) -> Iterator[tuple[str, list[str]]]:
        """Further facts to show, each group under a title: those from the hook `rkpatch_sections`."""
        return ((section.title, section.lines) for section in self.added_sections)

    def to_onnx(self) -> onnx.ModelProto:
        """The patched model, in memory."""
        if self.graph is None:
            raise ValueError("this report has no patched model")
        return protos.to_model(self.graph)

    def to_json(self) -> str:
        sections = [{"title": title, "lines": lines} for title, lines in self.sections()]
        return json.dumps({"format": FORMAT, **_plain(self), "sections": sections}, indent=2, default=str)


class Unfit(Exception):
    """The model cannot be made to run, or is not right. Exit status 1."""

    def __init__(self, report: Report) -> None:
        super().__init__(report.verdict)
        self.report = report


def _plain(data: Any) -> Any:
    """The data as JSON holds it. JSON has no infinity, so the largest float stands for it."""
    if dataclasses.is_dataclass(data):
        own = {item.name: getattr(data, item.name) for item in dataclasses.fields(data) if item.name != "extra"}
        data = own | {key: vars(data).get(key, value) for key, value in getattr(data, "extra", {}).items()}
    if isinstance(data, (np.ndarray, np.generic)):
        data = data.tolist()
    if isinstance(data, dict):
        return {str(key): _plain(value) for key, value in data.items()}
    if isinstance(data, (list, tuple)):
        return [_plain(value) for value in data]
    return math.copysign(1e308, data) if isinstance(data, float) and not math.isfinite(data) else data
