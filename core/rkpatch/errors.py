"""The ways in which work stops short."""

from __future__ import annotations

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path


class UsageError(Exception):
    """A wrong option or an unreadable file. The message names the cause and the next step. Exit status 2."""


class Decline(Exception):
    """Raised by a rule that does not apply to a node, with the reason."""


def require(condition: object, reason: str) -> None:
    """Decline for `reason` unless `condition` holds."""
    if not condition:
        raise Decline(reason)


def summarize(error: BaseException) -> str:
    """Somebody else's exception, on one short line."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:400]}" if text else type(error).__name__


def describe(error: BaseException) -> str:
    """A plugin's exception, with the place in the plugin's code."""
    if isinstance(error, UsageError):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(Path(__file__).parent)]
    return summarize(error) + (f" ({outside[-1].filename}:{outside[-1].lineno})" if outside else "")


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown word: the nearest known one, or else the first few."""
    names = list(dict.fromkeys(known))
    if close := difflib.get_close_matches(word, names, 1):
        return f" (did you mean {close[0]}?)"
    return f" (choose from {', '.join(names[:16])}{', ...' if len(names) > 16 else ''})"
