"""Register the plugins with pluggy, and call their hooks through it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from rkpatch.errors import describe
from rkpatch.plugin import loading
from rkpatch.plugin.isolation import Gathering, HookGuard, Source
from rkpatch.plugin.plugin import PROJECT, Plugin


class PluginManager:
    """The installed plugins, with those in `files`. One that is broken is named in `problems`, and the rest work."""

    def __init__(self, specs: ModuleType, files: Sequence[Path], result_types: Mapping[str, Any]) -> None:
        self._result_types = result_types
        self._pluggy = pluggy.PluginManager(PROJECT)
        self._pluggy.add_hookspecs(specs)
        self._gatherings: dict[str, Gathering] = {}
        self.plugins: list[Plugin] = []
        modules: dict[Plugin, object] = {}
        for plugin, load in loading.discover(files):
            self.plugins.append(plugin)
            if any(other.name == plugin.name for other in modules):
                plugin.fail("has the name of another plugin")
                continue
            with self._loading(plugin):
                loading.check_version(module := load())
                for namespace in getattr(module, "rkpatch_addhooks", list)():
                    self._pluggy.add_hookspecs(namespace)
                modules[plugin] = module
        hooks = list(vars(self.hook))
        for plugin in sorted(modules, key=lambda plugin: plugin.rank)[::-1]:  # pluggy calls the last one first
            with self._loading(plugin):
                self._register(plugin, loading.implementations(modules[plugin], hooks))

    @property
    def hook(self) -> pluggy.HookRelay:
        """pluggy's own: `hook.NAME(argument=value)` calls every plugin's implementation."""
        return self._pluggy.hook

    @property
    def problems(self) -> list[str]:
        return [f"The plugin {item.name} ({item.origin}) {text}" for item in self.plugins for text in item.problems]

    def gather(self, hook: str, kind: Any, **arguments: Any) -> Iterator[tuple[Plugin, Any]]:
        """Call a hook for which each plugin returns a list. Items must be of the type `kind`."""
        return iter([(source.plugin, item) for source, item in self._gather(hook, kind, **arguments)])

    def gather_named(self, hook: str, kind: Any) -> list[tuple[Plugin, Any]]:
        """As `gather`, less what repeats a name."""
        return unique(list(self.gather(hook, kind)))

    def _gather(self, hook: str, kind: Any, **arguments: Any) -> list[tuple[Source, Any]]:
        gathering = self._gatherings[hook] = Gathering(kind)
        try:
            lists = getattr(self.hook, hook)(**arguments)
        finally:
            del self._gatherings[hook]
        return [
            (gathering.sources[id(item)][1], item) for items in lists for item in items if id(item) in gathering.sources
        ]

    def _register(self, plugin: Plugin, functions: dict[str, Any]) -> None:
        guarded = ModuleType(plugin.name)
        for name, function in functions.items():
            marks = function.rkpatch_impl
            source = Source(plugin, marks["tryfirst"], marks["trylast"])
            hook = marks["specname"] or name
            guard = HookGuard(source, hook, self._gatherings, self._result_types.get(hook, object))
            setattr(guarded, name, guard.around(function))
        self._pluggy.register(guarded, plugin.name)

    @contextlib.contextmanager
    def _loading(self, plugin: Plugin) -> Iterator[None]:
        try:
            with contextlib.redirect_stdout(sys.stderr):  # standard output may be JSON
                yield
        except (Exception, SystemExit) as error:
            plugin.fail(f"does not load: {describe(error)}")


def unique(
    offered: list[tuple[Plugin, Any]], key: Callable[[Any], Hashable] = lambda item: item.name
) -> list[tuple[Plugin, Any]]:
    """Of the things that share a key, a bundled one stays, or else the first."""
    first: dict[Hashable, Any] = {}
    for plugin, item in sorted(offered, key=lambda pair: not pair[0].is_bundled):
        if first.setdefault(key(item), item) is not item:
            plugin.warn(f"repeats the name {item.name}, so that {type(item).__name__.lower()} is left out")
    return [(plugin, item) for plugin, item in offered if first[key(item)] is item]
