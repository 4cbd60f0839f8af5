"""Load plugins one by one, so that a broken one is named and the rest still work."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.metadata
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from rkpatch import hooks
from rkpatch.errors import Decline, UsageError, suggest, summarize
from rkpatch.ir.nodes import Node
from rkpatch.job.commands import Command
from rkpatch.job.job import Pass
from rkpatch.options.options import PathLike
from rkpatch.rewrite import functions
from rkpatch.rewrite.rules import Rule
from rkpatch.target.findings import Check, Finding
from rkpatch.target.profiles import Target, read_profile

GROUP = "rkpatch"
API_VERSION = 1  # a plugin states the one that it is written for as RKPATCH_API
LOOSE, INSTALLED, BUNDLED = range(3)  # also the order in which their rules are tried


@dataclass
class Plugin:
    name: str
    version: str
    origin: str  # a distribution's name, or a file's path
    rank: int
    problems: list[str] = field(default_factory=list)

    @property
    def is_bundled(self) -> bool:
        return self.rank == BUNDLED

    def blame(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


class Registry:
    """The installed plugins, with those in `files`, and what they register."""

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
            plugin = Plugin(str(path) if taken else path.stem, "", str(path), LOOSE)
            self._register(plugin, functools.partial(_import, path))

    @property
    def problems(self) -> list[str]:
        return [f"The plugin {item.name} ({item.origin}) {text}" for item in self.plugins for text in item.problems]

    @cached_property
    def rules(self) -> list[Rule]:
        """Users' rules before bundled ones, and exact ones before inexact ones."""
        owners: dict[str, Plugin] = {}
        rules = []
        for plugin, rule in self.gather("rkpatch_rules", Rule):
            name = rule.name
            if owner := owners.get(name):
                name = f"{plugin.name}:{name}"
                stranger = owner if plugin.is_bundled else plugin
                stranger.blame(f"repeats the name {rule.name}, so the rule that is tried later is called {name}")
            owners[name] = plugin
            rules.append(dataclasses.replace(rule, name=name, plugin=plugin.name, bundled=plugin.is_bundled))
        return sorted(rules, key=lambda rule: (rule.bundled, rule.tolerance > 0))

    @cached_property
    def passes(self) -> list[Pass]:
        gathered = sorted(self.gather_named("rkpatch_passes", Pass), key=lambda pair: -pair[0].rank)
        return [dataclasses.replace(item, plugin=plugin.name) for plugin, item in gathered]

    @cached_property
    def targets(self) -> list[Target]:
        return [target for _, target in self.targets_by_plugin]

    @cached_property
    def targets_by_plugin(self) -> list[tuple[Plugin, Target]]:
        offered = list(self.gather("rkpatch_targets", Target | Path | str))
        found = [(plugin, item) for plugin, item in offered if isinstance(item, Target)]
        for plugin, path in (pair for pair in offered if not isinstance(pair[1], Target)):
            try:
                found.append(
                    (plugin, read_profile(Path(path), lambda parent: _choose(parent, None, [t for _, t in found])))
                )
            except UsageError as error:
                _fail(plugin, f"has a faulty target: {error}")
        return _unique(found, lambda target: (target.name, target.toolkit_version))

    @cached_property
    def commands(self) -> list[tuple[Plugin, Command]]:
        return self.gather_named("rkpatch_commands", Command)

    def function(self, name: str) -> Callable[..., Any]:
        """A command's job for Python."""
        for _, command in self.commands:
            if command.name == name and command.function:
                return command.function
        raise AttributeError(f"module 'rkpatch' has no attribute {name!r}")

    def checks(self, target: Target, skipped: Sequence[str]) -> list[Check]:
        offered = self.gather("rkpatch_checks", Callable, target=target)
        return [functools.partial(_guarded, plugin, check) for plugin, check in offered if plugin.name not in skipped]

    def target(self, name: str, toolkit_version: str | None = None) -> Target:
        """By name or by a profile's path: the given release of its toolkit, else the installed one, else the newest."""
        if name.lower().endswith(".toml"):
            return read_profile(Path(name), lambda parent: self.target(parent, toolkit_version))
        return _choose(name, toolkit_version, self.targets, self.problems)

    def gather(self, hook: str, kind: Any, **arguments: Any) -> Iterator[tuple[Plugin, Any]]:
        """What each plugin registers through a hook. Items must be of the type `kind`."""
        by_name = {plugin.name: plugin for plugin in reversed(self.plugins)}
        found = [(by_name[item.plugin_name], item) for item in getattr(self._manager.hook, hook).get_hookimpls()]
        for plugin, item in sorted(found, key=lambda pair: (pair[0].rank, not pair[1].tryfirst, pair[1].trylast)):
            try:
                with contextlib.redirect_stdout(sys.stderr):  # standard output may be JSON
                    offered = list(item.function(*(arguments[name] for name in item.argnames)) or ())
                if strays := [thing for thing in offered if not isinstance(thing, kind)]:
                    raise TypeError(
                        f"{getattr(strays[0], '__name__', strays[0])} is not a {getattr(kind, '__name__', 'Target')}"
                    )
            except (Exception, SystemExit) as error:
                _fail(plugin, f"fails in {hook}: {describe(error)}")
            else:
                yield from ((plugin, thing) for thing in dict(zip(map(id, offered), offered)).values())

    def gather_named(self, hook: str, kind: Any) -> list[tuple[Plugin, Any]]:
        """As `gather`, less what repeats a name."""
        return _unique(list(self.gather(hook, kind)), lambda item: item.name)

    def _register(self, plugin: Plugin, load: Callable[[], object]) -> None:
        self.plugins.append(plugin)
        if self._manager.has_plugin(plugin.name):
            _fail(plugin, "has the name of another plugin")
            return
        try:
            with contextlib.redirect_stdout(sys.stderr):
                module = load()
            _check_hooks(module)
            self._manager.register(module, plugin.name)
        except (Exception, SystemExit) as error:
            if self._manager.has_plugin(plugin.name):
                self._manager.unregister(name=plugin.name)
            _fail(plugin, f"does not load: {describe(error)}")


def _unique(offered: list[tuple[Plugin, Any]], key: Callable[[Any], Hashable]) -> list[tuple[Plugin, Any]]:
    """Of the things that share a key, a bundled one stays, or else the first."""
    first: dict[Hashable, Any] = {}
    for plugin, item in sorted(offered, key=lambda pair: not pair[0].is_bundled):
        if first.setdefault(key(item), item) is not item:
            plugin.blame(f"repeats the name {item.name}, so that {type(item).__name__.lower()} is left out")
    return [(plugin, item) for plugin, item in offered if first[key(item)] is item]


def _choose(name: str, version: str | None, targets: Sequence[Target], problems: Sequence[str] = ()) -> Target:
    releases = {target.toolkit_version: target for target in targets if target.name == name.lower()}
    if not releases:
        hint = suggest(name.lower(), sorted(target.name for target in targets))
        raise UsageError(" ".join([f"There is no target {name}{hint}. See `rkpatch targets`.", *problems]))
    if version is None:
        return max(
            releases.values(), key=lambda t: (t.installed, list(map(int, re.findall(r"\d+", t.toolkit_version))))
        )
    if version not in releases:
        known = ", ".join(filter(None, releases)) or "none"
        raise UsageError(f"{name} has no profile for toolkit {version}. Its releases are: {known}.")
    return releases[version]


def _fail(plugin: Plugin, problem: str) -> None:
    plugin.blame(problem)
    if plugin.rank == LOOSE:  # the user asked for this one by name
        raise UsageError(f"The plugin {plugin.origin} {problem}")


def _guarded(plugin: Plugin, check: Check, node: Node) -> list[Finding]:
    try:
        found = list(check(node) or ())
        if not all(isinstance(finding, Finding) for finding in found):
            raise TypeError("a check must yield Findings")
    except Decline:  # one that needs a shape which is not known has nothing to say
        return []
    except Exception as error:
        _fail(plugin, f"fails in a check: {describe(error)}")
        return []
    return found


def _import(path: Path) -> ModuleType:
    module = ModuleType(f"rkpatch_loose_{path.stem}")
    if path.suffix in functions.SUFFIXES:
        rules = functions.function_rules(path)
        vars(module)["rkpatch_rules"] = hooks.hookimpl(lambda: rules)
    elif path.suffix == ".py":
        module.__file__, sys.modules[module.__name__] = str(path.absolute()), module
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # a loader would leave a __pycache__ there
    else:
        raise ValueError(f"--plugin takes a .py file, or ONNX functions in {' or '.join(functions.SUFFIXES)}")
    return module


def _check_hooks(module: object) -> None:
    if (wanted := getattr(module, "RKPATCH_API", API_VERSION)) != API_VERSION:
        raise ValueError(f"it wants plugin API {wanted!r}, and this rkpatch has {API_VERSION}; upgrade the older one")
    known = [name for name in vars(hooks) if name.startswith("rkpatch_")]
    members = dict(inspect.getmembers(module, inspect.isroutine))
    options = {name: member.rkpatch_impl for name, member in members.items() if hasattr(member, "rkpatch_impl")}
    marked = [option["specname"] or name for name, option in options.items()]
    for name in marked:
        if name not in known:
            raise ValueError(f"there is no hook {name}{suggest(name, known)}")
    if unmarked := [name for name in known if name in members and name not in options]:
        raise ValueError(f"{unmarked[0]} lacks @rkpatch.hookimpl")
    if not marked:
        raise ValueError("it has no hook; return its rules from a function rkpatch_rules under @rkpatch.hookimpl")


def describe(error: BaseException) -> str:
    """A stranger's exception, with the place in the stranger's code."""
    if isinstance(error, UsageError):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(Path(__file__).parents[1])]
    return summarize(error) + (f" ({outside[-1].filename}:{outside[-1].lineno})" if outside else "")
