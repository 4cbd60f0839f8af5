"""A build before its files are written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rkpatch import Graph, Job
from rkpatch_build.output.destination import CompiledFile, Destination
from rkpatch_build.output.report import BuildReport
from rkpatch_build.pipeline.configuration import Configuration


@dataclass(frozen=True)
class PlannedFile:
    """One file to build."""

    path: Path
    graph: Graph
    jobs: Sequence[Job]  # one for each set of input shapes that it takes


@dataclass
class Draft:
    """The model, patched and compiled for one profile. `report.builds` has an entry for each file that was tried."""

    config: Configuration
    report: BuildReport
    plan: Sequence[PlannedFile]
    destination: Destination
    files: list[CompiledFile] = field(default_factory=list)
    workarounds: dict[str, Any] = field(default_factory=dict)  # settings that the backend found it needs
