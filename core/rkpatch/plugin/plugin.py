"""A plugin, where it comes from, and what is wrong with it."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

import pluggy

from rkpatch.errors import UsageError

PROJECT = "rkpatch"  # also the group of the entry points
API_VERSION = 1  # a plugin states the one that it is written for as RKPATCH_API

hookspec = pluggy.HookspecMarker(PROJECT)  # marks a hook that a plugin offers to other plugins
hookimpl = pluggy.HookimplMarker(PROJECT)  # marks a plugin's hook


class Rank(enum.IntEnum):
    """Hooks are called in this order, unless they say `tryfirst` or `trylast`."""

    LOOSE = enum.auto()  # a file that the user names
    INSTALLED = enum.auto()
    BUNDLED = enum.auto()


@dataclass(eq=False)
class Plugin:
    name: str
    version: str
    origin: str  # a distribution's name, or a file's path
    rank: Rank
    problems: list[str] = field(default_factory=list)

    @property
    def is_bundled(self) -> bool:
        return self.rank is Rank.BUNDLED

    @property
    def is_loose(self) -> bool:
        return self.rank is Rank.LOOSE

    def warn(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    def fail(self, problem: str) -> None:
        """Something of it is left out. That is an error if the user asked for this plugin by name."""
        self.warn(problem)
        if self.is_loose:
            raise UsageError(f"The plugin {self.origin} {problem}")
