"""The flags for lengths and states."""

from __future__ import annotations

from typing import Any

from rkpatch import Flag, UsageError


def _lengths(texts: list[str]) -> dict[str, int]:
    pairs = [text.rpartition(":")[::2] for text in texts]
    if not all(most.strip().isdecimal() for _, most in pairs):
        raise UsageError(f"Cannot read --max-length {' '.join(texts)}. Write N or SYMBOL:N, as in tokens:128.")
    return {name: int(most) for name, most in pairs}


def _as_typed(given: Any) -> Any:
    if isinstance(given, dict):
        return [f"{key}:{value}" for key, value in given.items()]
    return list(map(str, given if isinstance(given, list) else [given]))


def _flag(name: str, help: str, metavar: str, **more: Any) -> Flag:
    return Flag(name, help, list[str], metavar=metavar, panel="Lengths and states", from_recipe=_as_typed, **more)


FLAGS = [
    _flag("max_length", "Serve every size of the open axes up to N.", "[SYMBOL:]N", parse=_lengths),
    _flag("state", "An output that is fed back.", "OUTPUT:INPUT", default=()),
    Flag("splits_at_length", "What --split becomes beside --max-length.", python_only=True),
    Flag("stays_open", "The model is for the host, so it is not padded.", python_only=True),
    Flag("is_branch", "The model is one of the two in a merged decoder.", python_only=True),
    Flag("may_be_empty", "A length may be 0.", python_only=True),
]
