"""Work on the whole graph."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class Stage(enum.IntEnum):
    """When a pass runs."""

    INTERFACE = enum.auto()  # says what the model is: it always runs, and the rest is verified against its result
    SIMPLIFY = enum.auto()  # before the rules, and again after them
    FINISH = enum.auto()  # once, after the rules
    LAST = enum.auto()  # once, for work that any later change could spoil


@dataclass(frozen=True)
class Pass:
    """Work on the whole graph. The function changes `job.graph` or returns a new one; False means no change."""

    function: Callable[[Any], object]  # is given a Job, or in the INTERFACE stage a Draft
    stage: Stage
    is_needed: bool = False
    plugin: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.stage, Stage):
            raise TypeError(f"a pass needs a stage such as rkpatch.Stage.FINISH, not {self.stage!r}")

    @property
    def name(self) -> str:
        return self.function.__name__


def graph_pass(stage: Stage, *, needed: bool = False) -> Callable[[Callable[[Any], object]], Pass]:
    """Make a pass of a function. One that raises or changes the model's values is dropped and reported.

    If it is `needed`, because no finding would show its absence, the model then counts as unfit.
    """
    return lambda function: Pass(function, stage, needed)
