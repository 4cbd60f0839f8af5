"""Show things to a person. Whatever comes from a model or a log is shown as plain text."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

__all__ = ["grouped", "progress", "say", "section", "some", "table"]

T = TypeVar("T")
QUIET_SECONDS = 5  # between lines of progress in a log


def plain(text: object, style: str = "") -> Text:
    """Text with no markup, and with control characters escaped."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text)), style)


def say(text: object, style: str = "", *, stderr: bool = False) -> None:
    """Print one line."""
    Console(stderr=stderr, highlight=False, soft_wrap=True).print(plain(text, style))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*map(plain, row))
    Console(highlight=False, width=None if sys.stdout.isatty() else 200).print(grid)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal; elsewhere a line now and then. A text with a full stop is a result, and always stays."""
    console, last = Console(stderr=True), time.monotonic()

    def show(text: str) -> None:
        nonlocal last
        if text.endswith(".") and not text.endswith(".."):
            console.print(plain(text), soft_wrap=True)
        elif status:
            status.update(plain(text))
        elif time.monotonic() - last > QUIET_SECONDS:
            last = time.monotonic()
            say(f"{text}...", stderr=True)

    with console.status("") if console.is_terminal else contextlib.nullcontext() as status:
        yield show


def section(title: str, lines: Iterable[str], style: str = "") -> None:
    """Print lines under a title, if there are any."""
    if listed := list(lines):
        say(title, "bold")
        for line in listed:
            say(f"  {line}", style)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items that share a key, in the order of each first one."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def some(names: Sequence[str], most: int = 4) -> str:
    """The first few, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
