"""A command that a plugin adds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Command:
    """A command that a plugin adds."""

    name: str
    cli: Callable[..., Any] | None  # a function for Typer, or a Typer of subcommands
    function: Callable[..., Any] | None = None  # the same job from Python, as `rkpatch.NAME`
