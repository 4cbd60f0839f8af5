"""Load plugins one by one, so that a broken one is named and the rest still work."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from rkpatch import hooks
from rkpatch.commands import Command
from rkpatch.errors import UsageError, suggest, summarize
from rkpatch.job import Pass
from rkpatch.options import PathLike
from rkpatch.rules import Rule
from rkpatch.targets import Target, read_profile

GROUP = "rkpatch"
LOOSE, INSTALLED, BUNDLED = range(3)  # also the order in which their rules are tried


@dataclass
class Plugin:
    name: str
    version: str
    origin: str  # a distribution's name, or a file's path
    rank: int
    problem: str = ""


class Registry:
    def __init__(self, files: Sequence[PathLike] = ()) -> None:
        self._manager = pluggy.PluginManager(GROUP)
        self._manager.add_hookspecs(hooks)
        self.plugins: list[Plugin] = []
        entries = []
        for entry in importlib.metadata.entry_points(group=GROUP):
            origin, version = (entry.dist.name, entry.dist.version) if entry.dist else (entry.module, "")
            entries.append((Plugin(entry.name, version, origin, BUNDLED if origin == GROUP else INSTALLED), entry))
        for plugin, entry in sorted(entries, key=lambda pair: (-pair[0].rank, pair[0].name, pair[0].origin)):
            self._register(plugin, entry.load)
        for path in dict.fromkeys(map(Path, files)):
            taken = any(plugin.name == path.stem for plugin in self.plugins)
            self._register(Plugin(str(path) if taken else path.stem, "", str(path), LOOSE), lambda p=path: _import(p))

    @property
    def problems(self) -> list[str]:
        return [f"The plugin {item.name} ({item.origin}) {item.problem}" for item in self.plugins if item.problem]

    @cached_property
    def rules(self) -> list[Rule]:
        """Users' rules before bundled ones, and exact ones before inexact ones."""
        rules = [
            dataclasses.replace(rule, plugin=plugin.name, bundled=plugin.rank == BUNDLED)
            for plugin, rule in self.gather("rkpatch_rules", Rule)
        ]
        return sorted(rules, key=lambda rule: (rule.bundled, rule.tolerance > 0))

    @cached_property
    def passes(self) -> list[Pass]:
        gathered = sorted(self.gather("rkpatch_passes", Pass), key=lambda pair: -pair[0].rank)
        return [dataclasses.replace(item, plugin=plugin.name) for plugin, item in gathered]

    @cached_property
    def targets(self) -> list[Target]:
        return [target for _, target in self.gather("rkpatch_targets", Target)]

    @cached_property
    def commands(self) -> list[Command]:
        return [command for _, command in self.gather("rkpatch_commands", Command)]

    def target(self, name: str, toolkit_version: str | None = None) -> Target:
        """By name or by a profile's path: the given release of its toolkit, else the installed one, else the newest."""
        if name.lower().endswith(".toml"):
            return read_profile(Path(name), lambda parent: self.target(parent, toolkit_version))
        releases = [target for target in self.targets if target.name == name.lower()]
        if not releases:
            known = sorted(target.name for target in self.targets)
            raise UsageError(f"There is no target {name}{suggest(name.lower(), known)}. See `rkpatch targets`.")
        versions = [target.toolkit_version for target in releases]
        if toolkit_version is None:
            return max(releases, key=lambda t: (t.installed, [int(n) for n in re.findall(r"\d+", t.toolkit_version)]))
        if toolkit_version not in versions:
            known_ones = ", ".join(filter(None, versions)) or "none"
            raise UsageError(f"{name} has no profile for toolkit {toolkit_version}. Its releases are: {known_ones}.")
        return releases[versions.index(toolkit_version)]

    def gather(self, hook: str, kind: Any, **arguments: Any) -> Iterator[tuple[Plugin, Any]]:
        """What each plugin registers through a hook. Items must be of the type `kind`."""
        by_name = {plugin.name: plugin for plugin in reversed(self.plugins)}
        found = [(by_name[item.plugin_name], item) for item in getattr(self._manager.hook, hook).get_hookimpls()]
        for plugin, item in sorted(found, key=lambda pair: (pair[0].rank, not pair[1].tryfirst, pair[1].trylast)):
            try:
                offered = list(item.function(*(arguments[name] for name in item.argnames)) or ())
                if strays := [thing for thing in offered if not isinstance(thing, kind)]:
                    raise TypeError(f"{getattr(strays[0], '__name__', strays[0])} is not a {kind.__name__}")
            except (Exception, SystemExit) as error:
                self._fail(plugin, f"fails in {hook}: {_describe(error)}")
            else:
                yield from ((plugin, thing) for thing in offered)

    def _register(self, plugin: Plugin, load: Any) -> None:
        self.plugins.append(plugin)
        if self._manager.has_plugin(plugin.name):
            self._fail(plugin, "has the name of another plugin")
            return
        try:
            module = load()
            _check_hooks(module)
            self._manager.register(module, plugin.name)
        except (Exception, SystemExit) as error:
            if self._manager.has_plugin(plugin.name):
                self._manager.unregister(name=plugin.name)
            self._fail(plugin, f"does not load: {_describe(error)}")

    def _fail(self, plugin: Plugin, problem: str) -> None:
        plugin.problem = problem
        if plugin.rank == LOOSE:  # the user asked for this one by name
            raise UsageError(f"The plugin {plugin.origin} {problem}")


def _import(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"rkpatch_loose_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ValueError("--plugin takes a .py file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # the loader would leave a __pycache__ there
    return module


def _check_hooks(module: object) -> None:
    known = [name for name in vars(hooks) if name.startswith("rkpatch_")]
    members = dict(inspect.getmembers(module, inspect.isroutine))
    marked = [name for name, member in members.items() if hasattr(member, "rkpatch_impl")]
    for name in marked:
        if name not in known:
            raise ValueError(f"there is no hook {name}{suggest(name, known)}")
    if unmarked := [name for name in known if name in members and name not in marked]:
        raise ValueError(f"{unmarked[0]} lacks @rkpatch.hookimpl")
    if not marked:
        raise ValueError("it has no hook; return its rules from a function rkpatch_rules under @rkpatch.hookimpl")


def _describe(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    outside = [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]
    return summarize(error) + (f" ({outside[-1].filename}:{outside[-1].lineno})" if outside else "")
