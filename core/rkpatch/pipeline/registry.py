"""What the plugins offer: rules, passes, flags, targets, checks and commands."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

from rkpatch import hooks
from rkpatch.errors import Decline, UsageError, describe, suggest
from rkpatch.ir.nodes import Node
from rkpatch.job.commands import Command
from rkpatch.job.job import Job
from rkpatch.job.passes import Pass
from rkpatch.options.flag import Flag
from rkpatch.options.options import CORE_FLAGS, Options, PathLike
from rkpatch.plugin.isolation import Source
from rkpatch.plugin.manager import PluginManager, unique
from rkpatch.plugin.plugin import Plugin
from rkpatch.rewrite.rules import Rule
from rkpatch.target.findings import Check, Finding
from rkpatch.target.target import Target
from rkpatch.verify.model import Samples

RESERVED = {flag.name for flag in CORE_FLAGS} | {
    *dir(Options),  # such an attribute would hide the flag's value
    *("model", "output", "in_place", "partial", "progress", "extra"),
    *("config", "verbose", "json", "as_json", "help"),
}
RESULT_TYPES = {
    "rkpatch_configure": Mapping,
    "rkpatch_read_profile": Target,
    "rkpatch_prepare": Job,
    "rkpatch_dataset": Samples,
    "rkpatch_timer": Callable,
}

_in_use: ContextVar[Registry | None] = ContextVar("registry", default=None)


class Registry(PluginManager):
    """The installed plugins, with those in `files`, and what they register. It is a `PluginManager` too."""

    def __init__(self, files: Sequence[PathLike] = ()) -> None:
        self._files = _paths(files)
        super().__init__(hooks, self._files, RESULT_TYPES)

    @classmethod
    def current(cls, files: Sequence[PathLike] | None = None) -> Registry:
        """That of the command which is running. A new one if none is, or if it has other `files`."""
        registry = _in_use.get()
        return registry if registry and (files is None or registry._files == _paths(files)) else cls(files or ())

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Make it the `current` one."""
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)

    @cached_property
    def rules(self) -> list[Rule]:
        """Third-party rules before bundled ones, unless they say `trylast`; and exact ones before inexact ones."""
        owners: dict[str, Plugin] = {}
        rules = []
        for source, rule in sorted(self._gather("rkpatch_rules", Rule), key=lambda pair: _rule_order(pair[0])):
            order, plugin, name = _rule_order(source), source.plugin, rule.name
            if owner := owners.get(name):
                name = f"{plugin.name}:{name}"
                third_party = owner if plugin.is_bundled else plugin
                third_party.warn(f"repeats the name {rule.name}, so the rule that is tried later is called {name}")
            owners[name] = plugin
            rules.append((order, dataclasses.replace(rule, name=name, plugin=plugin.name, bundled=plugin.is_bundled)))
        return [rule for _, rule in sorted(rules, key=lambda pair: (pair[0], pair[1].tolerance > 0))]

    @cached_property
    def passes(self) -> list[Pass]:
        """Within a stage, bundled passes before third-party ones, unless those say `tryfirst`."""
        ordered = sorted(self._gather("rkpatch_passes", Pass), key=lambda pair: _pass_order(pair[0]))
        named = unique([(source.plugin, item) for source, item in ordered])
        return [dataclasses.replace(item, plugin=plugin.name) for plugin, item in named]

    @cached_property
    def flags(self) -> list[Flag]:
        """Those that the plugins add."""
        flags, shorts = [], {"-t", "-o", "-v"}
        for plugin, flag in self.gather_named("rkpatch_flags", Flag):
            if flag.name in RESERVED:
                plugin.fail(f"cannot add {flag.typed}: rkpatch has a flag of that name")
            elif flag.short in shorts:
                plugin.fail(f"cannot add {flag.typed}: another flag has {flag.short}")
            else:
                flags.append(flag)
                shorts |= {flag.short} if flag.short else set()
        return flags

    def complete(self, options: Options, command: str | None = None) -> Options:
        """The options with a value for each plugin's flag. Refuses a keyword that `command` does not take."""
        taken = [flag.name for flag in self.flags if command is None or flag.serves(command)]
        unset = [flag.name for flag in self.flags if options.extra.get(flag.name) == flag.default]
        for name in options.extra.keys() - taken - set(unset):
            hint = suggest(name, [*(flag.name for flag in CORE_FLAGS), *taken])
            raise UsageError(" ".join([f"{command or 'rkpatch'} has no option {name}{hint}.", *self.problems]))
        values = {flag.name: flag.checked(options.extra.get(flag.name, flag.default)) for flag in self.flags}
        return options.replace(extra=values)

    @cached_property
    def targets(self) -> list[Target]:
        return [target for _, target in self.targets_by_plugin]

    @cached_property
    def targets_by_plugin(self) -> list[tuple[Plugin, Target]]:
        offered = list(self.gather("rkpatch_targets", Target | Path | str))
        found = [(plugin, item) for plugin, item in offered if isinstance(item, Target)]
        for plugin, path in (pair for pair in offered if not isinstance(pair[1], Target)):
            try:
                target = self._read_profile(
                    Path(path), lambda parent: _choose(parent, None, [known for _, known in found])
                )
                found.append((plugin, target))
            except UsageError as error:
                plugin.fail(f"has a faulty target: {error}")
        return unique(found, lambda target: (target.name, target.toolkit_version))

    def target(self, name: str, toolkit_version: str | None = None) -> Target:
        """By name or by a profile's path: the given release of its toolkit, else the installed one, else the newest."""
        if name.lower().endswith(".toml"):
            return self._read_profile(Path(name), lambda parent: self.target(parent, toolkit_version))
        return _choose(name, toolkit_version, self.targets, self.problems)

    def _read_profile(self, path: Path, find: Callable[[str], Target]) -> Target:
        if (target := self.hook.rkpatch_read_profile(path=path, find=find)) is None:
            raise UsageError(" ".join([f"No plugin reads the profile {path}. Install rkpatch again.", *self.problems]))
        return target

    def checks(self, target: Target, skipped: Sequence[str]) -> list[Check]:
        offered = self.gather("rkpatch_checks", Callable, target=target)
        return [functools.partial(_guarded, plugin, check) for plugin, check in offered if plugin.name not in skipped]

    @cached_property
    def commands(self) -> list[tuple[Plugin, Command]]:
        return self.gather_named("rkpatch_commands", Command)

    def function(self, name: str) -> Callable[..., Any]:
        """A command's job for Python."""
        for _, command in self.commands:
            if command.name == name and command.function:
                return command.function
        raise AttributeError(f"module 'rkpatch' has no attribute {name!r}")


def _paths(files: Sequence[PathLike]) -> list[Path]:
    return list(dict.fromkeys(map(Path, files)))


def _rule_order(source: Source) -> int:
    return 1 if source.plugin.is_bundled else 2 if source.trylast else 0


def _pass_order(source: Source) -> int:
    if source.plugin.is_bundled:
        return 1
    return 0 if source.tryfirst else 4 if source.trylast else 3 if source.plugin.is_loose else 2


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


def _guarded(plugin: Plugin, check: Check, node: Node) -> list[Finding]:
    try:
        found = list(check(node) or ())
        if not all(isinstance(finding, Finding) for finding in found):
            raise TypeError("a check must yield Findings")
    except Decline:  # one that needs a shape which is not known has nothing to say
        return []
    except Exception as error:
        plugin.fail(f"fails in a check: {describe(error)}")
        return []
    return found
