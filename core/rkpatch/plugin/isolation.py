"""Stand between pluggy and a plugin's hook, so that a broken plugin takes down only itself."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pluggy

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
        for item in items:
            _expect(item, self.kind)
            self.sources.setdefault(id(item), (item, source))
        return items


@dataclass
class HookGuard:
    """One hook of one plugin. If it raises or returns the wrong thing, the call goes on as if it were not there."""

    source: Source
    hook: str
    gatherings: dict[str, Gathering]  # the calls that are under way, by hook
    result_type: Any

    def around(self, function: Any) -> Callable[..., Any]:
        @functools.wraps(function)
        def plain(*arguments: Any, **keywords: Any) -> Any:
            with self._isolated():
                return self._admit(function(*arguments, **keywords))
            return None

        @functools.wraps(function)
        def wrapper(*arguments: Any, **keywords: Any) -> Generator[None, Any, Any]:
            steps = None
            with self._isolated():
                next(started := function(*arguments, **keywords))
                steps = started
            if steps is None:
                return (yield)
            try:
                outcome = yield
            except Exception as error:  # another plugin's, which this one may handle
                return _resume(steps.throw, error)
            with self._isolated():
                return self._after_yield(steps, outcome)
            return outcome

        marks = function.rkpatch_impl
        return wrapper if marks["wrapper"] or marks["hookwrapper"] else plain

    def _admit(self, result: Any) -> Any:
        if gathering := self.gatherings.get(self.hook):
            return gathering.admit(result, self.source)
        return result if result is None else _expect(result, self.result_type)

    def _after_yield(self, steps: Generator[None, Any, Any], outcome: Any) -> Any:
        """`outcome` has one result for each plugin, or is the first result, or is an old-style wrapper's `Result`."""
        is_list = isinstance(outcome, list)
        result = _resume(
            steps.send, [list(item) if isinstance(item, list) else item for item in outcome] if is_list else outcome
        )
        if result is None and outcome is not None and outcome != [] and not isinstance(outcome, pluggy.Result):
            raise TypeError("a wrapper must return the result, as in `return (yield)`")
        return list(map(self._admit, result or ())) if is_list else self._admit(result)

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


def _resume(step: Callable[[Any], None], value: Any) -> Any:
    try:
        step(value)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("a wrapper may yield only once")


def _expect(item: Any, kind: Any) -> Any:
    if not isinstance(item, kind):
        raise TypeError(f"{getattr(item, '__name__', item)} is not a {getattr(kind, '__name__', kind)}")
    return item
