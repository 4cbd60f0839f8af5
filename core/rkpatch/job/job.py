"""Passes, and the job that they work on."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rkpatch.data.datasets import Dataset
from rkpatch.io import writer
from rkpatch.ir.graph import Graph
from rkpatch.job.report import Report
from rkpatch.options.options import Options
from rkpatch.rewrite.rules import Rule
from rkpatch.runtime.execution import Sample
from rkpatch.target.legality import Legality
from rkpatch.target.precisions import is_quantized
from rkpatch.target.profiles import Target

Progress = Callable[[str], None]  # is told what is being done


class Stage(enum.IntEnum):
    """When a pass runs."""

    INTERFACE = enum.auto()  # says what the model is: it always runs, and the rest is verified against its result
    SIMPLIFY = enum.auto()  # before the rules, and again after them
    FINISH = enum.auto()  # once, after the rules
    LAST = enum.auto()  # once, for work that any later change could spoil


@dataclass
class Job:
    """One model on its way to one target: what a pass is given."""

    graph: Graph
    options: Options
    judge: Legality
    rules: Sequence[Rule]
    report: Report
    progress: Progress
    dataset: Dataset = field(init=False)  # this and `original` are there once the INTERFACE passes have run
    original: Graph = field(init=False)
    noise: Sample = field(default_factory=dict)  # a raw sample that the model takes, for want of a dataset
    # Outputs that a pass split: by the old name, the axis along which the new outputs join to give it.
    joins: dict[str, tuple[int, list[str]]] = field(default_factory=dict)
    # Files to write beside the output, by suffix. None stands for one that this run does not have.
    companions: dict[str, Graph | str | None] = field(default_factory=dict)
    holds_for_any_batch: bool = False
    memo: dict[str, Any] = field(default_factory=dict)  # what a plugin's pass leaves for a later one

    def save_companions(self, output: Path, inputs: Collection[Path]) -> None:
        for suffix, content in self.companions.items():
            path = output.with_name(output.stem + suffix)
            if content is None:
                if path.exists():
                    self.report.warnings.append(f"{path} is from an earlier run, and does not belong to this output.")
                continue
            writer.check_destination(path, inputs)
            if isinstance(content, str):
                with writer.atomic_write(path) as file:
                    file.write(content.encode())
            else:
                writer.save(content, path)
            self.report.companions.append(str(path))

    @property
    def target(self) -> Target:
        return self.judge.target

    @property
    def is_quantized(self) -> bool:
        """Whether the model is bound for an integer precision."""
        return is_quantized(self.options.precision or self.target.precisions[0])


@dataclass(frozen=True)
class Pass:
    """Work on the whole graph. The function changes `job.graph`, and returns whether it did."""

    function: Callable[[Job], bool]
    stage: Stage
    is_needed: bool = False
    plugin: str = ""

    @property
    def name(self) -> str:
        return self.function.__name__


def graph_pass(stage: Stage, *, needed: bool = False) -> Callable[[Callable[[Job], bool]], Pass]:
    """Make a pass of a function. One that raises or changes the model's values is dropped and reported.

    If it is `needed`, because no finding would show its absence, the model then counts as unfit.
    """
    return lambda function: Pass(function, stage, needed)
