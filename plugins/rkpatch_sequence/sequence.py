"""What this plugin knows of one job."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rkpatch import Job, Options, Sample, StashKey
from rkpatch_run import Step
from rkpatch_sequence.open_axes import OpenAxes


@dataclass
class Sequence:
    options: Options  # as the user gave them
    axes: OpenAxes
    states: dict[str, str]  # the input that each output feeds
    outputs: dict[str, str]  # the original's, with their types
    steps: list[Step] = field(default_factory=list)  # the outermost first
    shapes: dict[str, list[int | None]] = field(default_factory=dict)  # of the inputs that stay open
    example: Sample = field(default_factory=dict)  # inputs that the original takes
    # For the static model's samples, which must last as long as its job.
    folder: tempfile.TemporaryDirectory[str] | None = None

    def through(self, inner: Callable[[Sample], Sample]) -> Callable[[Sample], Sample]:
        """The original's function, made of the static model's."""
        for step in reversed(self.steps):
            inner = functools.partial(step.run, inner=inner)
        return inner

    def start_of(self, name: str, shape: Any) -> list[int]:
        """The shape of a state before the first step: a cache is empty."""
        return [size or 0 for size in self.shapes.get(name, shape)]


SEQUENCE = StashKey[Sequence]()


def has_cache(job: Job) -> bool:
    return SEQUENCE in job.stash and job.stash[SEQUENCE].axes.past is not None
