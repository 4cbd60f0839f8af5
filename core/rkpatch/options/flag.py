"""One option, declared once for the command line, for recipes and for Python."""

from __future__ import annotations

import copy
import keyword
import numbers
import os
import re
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
    choices: Sequence[Any] = ()
    commands: Sequence[str] = ()  # those that take it; by default, every command on a model
    metavar: str | None = None
    panel: str | None = None  # its heading in --help
    short: str | None = None  # such as -t
    parse: Callable[[Any], Any] | None = None  # from what was typed to what Python passes
    from_recipe: Callable[[Any], Any] | None = None  # from a recipe's table or list to what would be typed
    python_only: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z]\w*", self.name, re.ASCII) or keyword.iskeyword(self.name):
            raise ValueError(f"name the flag {self.name} as a Python variable, such as min_size")
        if self.short is not None and not re.fullmatch(r"-[A-Za-z]", self.short):
            raise ValueError(f"the short form of the flag {self.name} must be a dash and a letter")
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
        if value is None:
            return value
        is_list = self.type in (list[str], list[Path])
        if isinstance(value, (str, os.PathLike)):
            value = Path(value) if self.type is Path and not self.parse else [value] if is_list else value
        kind = {int: numbers.Integral, float: numbers.Real}.get(self.type)
        if kind and not self.parse and not isinstance(value, kind):
            raise UsageError(f"{self.typed} takes {'a whole' if self.type is int else 'a'} number, not {value!r}.")
        for item in (value if is_list else [value]) if self.choices else ():
            if item not in self.choices and item != self.default:
                raise UsageError(f"{self.typed} cannot be {item}{suggest(str(item), map(str, self.choices))}.")
        return value
