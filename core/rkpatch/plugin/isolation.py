"""Stand between pluggy and a plugin's hook, so that a broken plugin takes down only itself."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rkpatch.errors import UsageError, describe
from rkpatch.plugin.plugin import Plugin


class Source(NamedTuple):
    """The hook that offered an item."""

    plugin: Plugin
    tryfirst: bool
    trylast: bool


@dataclass
class Gathering:
    """One call of a hook for which each plugin returns a list."""

    kind: Any
    sources: dict[int, tuple[Any, Source]] = field(default_factory=dict)  # by the item's id

    def admit(self, offered: Any, source: Source) -> list[Any]:
        items = list({id(item): item for item in offered or ()}.values())
        if strays := [item for item in items if not isinstance(item, self.kind)]:
            expected = getattr(self.kind, "__name__", self.kind)
            raise TypeError(f"{getattr(strays[0], '__name__', strays[0])} is not a {expected}")
        for item in items:
            self.sources.setdefault(id(item), (item, source))
        return items


@dataclass
class Guard:
    """One hook of one plugin. If it raises, the call goes on as if the plugin did not have it."""

    source: Source
    hook: str
    gatherings: dict[str, Gathering]  # the calls that are under way, by hook

    def around(self, function: Any) -> Callable[..., Any]:
        @functools.wraps(function)
        def plain(*arguments: Any) -> Any:
            with self._isolated():
                result, gathering = function(*arguments), self.gatherings.get(self.hook)
                return gathering.admit(result, self.source) if gathering else result
            return None

        @functools.wraps(function)
        def wrapper(*arguments: Any) -> Generator[None, Any, Any]:
            steps = None
            with self._isolated():
                next(started := function(*arguments))
                steps = started
            if steps is None:
                return (yield)
            try:
                result = yield
            except Exception as error:  # another plugin's, which this one may handle
                return self._finish(steps.throw, error)
            with self._isolated():
                return self._finish(steps.send, result)
            return result

        marks = function.rkpatch_impl
        return wrapper if marks["wrapper"] or marks["hookwrapper"] else plain

    def _finish(self, resume: Callable[[Any], None], outcome: Any) -> Any:
        """Run the part of a wrapper after its `yield`."""
        gathering = self.gatherings.get(self.hook)
        is_list = gathering is not None and isinstance(outcome, list)  # an old-style wrapper gets a pluggy.Result
        try:
            resume([list(items) for items in outcome] if is_list else outcome)
        except StopIteration as stop:
            return (
                [gathering.admit(items, self.source) for items in stop.value] if gathering and is_list else stop.value
            )
        raise RuntimeError("a wrapper may yield only once")

    @contextlib.contextmanager
    def _isolated(self) -> Iterator[None]:
        try:
            with contextlib.redirect_stdout(sys.stderr):  # standard output may be JSON
                yield
        except (Exception, SystemExit) as error:
            takes_part = self.hook not in self.gatherings  # in the work on a model, rather than in a list
            if takes_part and (isinstance(error, UsageError) or self.source.plugin.is_bundled):
                raise
            self.source.plugin.fail(f"fails in {self.hook}: {describe(error)}")
