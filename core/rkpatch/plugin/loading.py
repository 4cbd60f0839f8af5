"""Find plugins, import them, and catch the usual mistakes in them."""

from __future__ import annotations

import functools
import importlib.metadata
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from rkpatch.errors import suggest
from rkpatch.plugin.plugin import API_VERSION, PROJECT, Plugin, Rank

LOADERS = "rkpatch.loaders"  # entry points, named for a suffix, that make a plugin of a file

Loader = Callable[[], object]


def discover(files: Sequence[Path]) -> list[tuple[Plugin, Loader]]:
    """In the order in which they may claim a name: the bundled ones, the installed ones, and then the files."""
    found: list[tuple[Plugin, Loader]] = []
    for entry in importlib.metadata.entry_points(group=PROJECT):
        origin, version = (entry.dist.name, entry.dist.version) if entry.dist else (entry.module, "")
        rank = Rank.BUNDLED if origin == PROJECT else Rank.INSTALLED
        found.append((Plugin(entry.name, version, origin, rank), entry.load))
    found.sort(key=lambda pair: (-pair[0].rank, pair[0].name, pair[0].origin))
    for path in files:
        is_taken = any(plugin.name == path.stem for plugin, _ in found)
        plugin = Plugin(str(path) if is_taken else path.stem, "", str(path), Rank.LOOSE)
        found.append((plugin, functools.partial(_import_file, path)))
    return found


def _import_file(path: Path) -> object:
    if path.suffix != ".py":
        loaders = {f".{entry.name}": entry for entry in importlib.metadata.entry_points(group=LOADERS)}
        if path.suffix not in loaders:
            raise ValueError(f"--plugin takes a file that ends in {' or '.join(['.py', *loaders])}")
        return loaders[path.suffix].load()(path)
    module = ModuleType(f"rkpatch_loose_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path.absolute()), module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # a loader would leave a __pycache__ there
    return module


def check_version(module: object) -> None:
    if (wanted := getattr(module, "RKPATCH_API", API_VERSION)) != API_VERSION:
        raise ValueError(f"it wants plugin API {wanted!r}, and this rkpatch has {API_VERSION}; upgrade the older one")


def implementations(module: object, hooks: Collection[str]) -> dict[str, Any]:
    """A plugin's marked functions. pluggy itself would ignore a misspelt or an unmarked one."""
    members = dict(inspect.getmembers(module, inspect.isroutine))
    marked = {name: member for name, member in members.items() if hasattr(member, "rkpatch_impl")}
    for name, member in marked.items():
        hook = member.rkpatch_impl["specname"] or name
        if hook not in hooks and not member.rkpatch_impl["optionalhook"]:
            raise ValueError(f"there is no hook {hook}{suggest(hook, hooks)}")
    for name in members.keys() - marked.keys():
        if name in hooks and not hasattr(members[name], "rkpatch_spec"):
            raise ValueError(f"{name} lacks @rkpatch.hookimpl")
    if not marked:
        raise ValueError("it has no hook; return its rules from a function rkpatch_rules under @rkpatch.hookimpl")
    return marked
