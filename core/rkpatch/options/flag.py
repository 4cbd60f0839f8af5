"""One option, declared once for the command line, for recipes and for Python."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from rkpatch.errors import UsageError, describe, suggest

TYPES = (bool, int, float, str, Path, list[str], list[Path])


@dataclass(frozen=True)
class Flag:
    """`Flag("min_size", "Help.", int)` is `--min-size`, a recipe's `min-size`, and Python's `min_size=`.

    Its value is `job.options.min_size`.
    """

    name: str
    help: str
    type: Any = bool  # int, float, str or Path; list[str] or list[Path] for a flag that may be repeated
    _: KW_ONLY
    default: Any = None  # False for a bool
    choices: Sequence[str] = ()
    commands: Sequence[str] = ()  # those that take it; by default, every command on a model
    metavar: str | None = None
    panel: str | None = None  # its heading in --help
    short: str | None = None  # such as -t
    parse: Callable[[Any], Any] | None = None  # from what was typed to what Python passes
    from_recipe: Callable[[Any], Any] | None = None  # from a recipe's table or list to what would be typed
    python_only: bool = False

    def __post_init__(self) -> None:
        if not self.name.isidentifier() or self.name.startswith("_"):
            raise ValueError(f"name the flag {self.name} as a Python keyword, such as min_size")
        if self.type not in TYPES:
            raise ValueError(f"the flag {self.name} cannot have the type {self.type}; use str, with `parse`")
        if self.type is bool and self.default:
            raise ValueError(f"the flag {self.name} could never be turned off; call it no_{self.name}")
        if self.type is bool:
            object.__setattr__(self, "default", False)

    @property
    def typed(self) -> str:
        """Its name on the command line."""
        return f"--{self.name.replace('_', '-')}"

    def read(self, typed: Any) -> Any:
        """The value for what was typed, which is None if the flag was left out."""
        if typed is None:
            return copy.copy(self.default)
        try:
            return self.parse(typed) if self.parse else typed
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"Cannot read {self.typed} {typed}: {describe(error)}. See --help.") from error

    def serves(self, command: str) -> bool:
        return not self.commands or command in self.commands

    def checked(self, value: Any) -> Any:
        """The value from any of the three places. One item stands for a list of one."""
        if self.type in (list[str], list[Path]) and isinstance(value, (str, os.PathLike)):
            return [value]
        if self.choices and value != self.default and value not in self.choices:
            raise UsageError(f"{self.typed} cannot be {value}{suggest(str(value), self.choices)}.")
        return value
