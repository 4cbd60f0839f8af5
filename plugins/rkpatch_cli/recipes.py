"""A recipe: a TOML file of flags, under the flags' own names."""

from __future__ import annotations

import contextlib
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from rkpatch import CORE_FLAGS, Registry, UsageError, suggest

FORMAT = 1


def use_recipe(context: typer.Context, path: Path | None) -> Path | None:
    """Make a recipe's values the defaults of this command, so that a flag that is typed still wins."""
    if path is not None:
        commands = getattr(context.find_root().command, "commands", {})
        flags = {name: found for name, command in commands.items() if (found := _flags_of(command)).pop("config", None)}
        with _opened(path) as recipe:
            context.default_map = _defaults(recipe, flags, context.info_name or "", path.parent)
    return path


def plugin_files(path: Path, command: str) -> list[Path]:
    with _opened(path) as recipe:
        own = recipe.get(command)
        files = (recipe | own if isinstance(own, dict) else recipe).get("plugin", [])
    return [Path(_path(file, path.parent)) for file in (files if isinstance(files, list) else [files])]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[dict[str, Any]]:
    try:
        recipe = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if str(recipe.pop("format", FORMAT)) != str(FORMAT):
            raise ValueError(f"its format is not {FORMAT}; upgrade rkpatch")
        yield recipe
    except (OSError, ValueError, RecursionError) as error:
        cause = "it is not UTF-8 text; save it as UTF-8" if isinstance(error, UnicodeError) else error
        raise UsageError(f"Cannot use the recipe {path}: {cause}. See docs/patching.md.") from error


def _flags_of(command: Any) -> dict[str, Any]:
    return {max(parameter.opts, key=len).lstrip("-"): parameter for parameter in command.params}


def _defaults(
    recipe: dict[str, Any], flags: Mapping[str, Mapping[str, Any]], command: str, folder: Path
) -> dict[str, Any]:
    """Top-level keys serve each command that has such a flag, and a table named after a command serves only that."""
    tables = {name: recipe.pop(name) for name in flags if isinstance(recipe.get(name), dict)}
    shared = _checked(recipe, {key: flag for known in flags.values() for key, flag in known.items()}, "")
    own = {name: _checked(table, flags[name], f" in [{name}]") for name, table in tables.items()}
    chosen = shared | own.get(command, {})
    return {
        flag.name: _as_typed(key, chosen[key], flag, folder) for key, flag in flags[command].items() if key in chosen
    }


def _checked(table: Mapping[str, Any], known: Mapping[str, Any], place: str) -> dict[str, Any]:
    keys = {key.replace("_", "-").lstrip("-"): value for key, value in table.items()}
    if len(keys) < len(table):
        raise ValueError(f"a key stands twice{place}, once with - and once with _")
    for key in keys:
        if key not in known:
            raise ValueError(f"the key {key}{place} is unknown{suggest(key, known)}")
    return keys


def _as_typed(key: str, value: Any, flag: Any, folder: Path) -> Any:
    """The value as it would be typed. Paths count from the recipe's folder."""
    declared = next((item for item in [*CORE_FLAGS, *Registry.current().flags] if item.name == flag.name), None)
    takes_paths = declared.type in (Path, list[Path]) if declared else key in ("model", "output")
    if declared and declared.from_recipe:
        value = declared.from_recipe(value)
    if getattr(flag, "is_flag", False) != isinstance(value, bool):
        raise ValueError(f"{key} {'cannot' if isinstance(value, bool) else 'must'} be true or false")
    if isinstance(value, bool):
        return value

    def text(item: Any) -> str:
        if isinstance(item, list):
            return ",".join(map(text, item))
        is_path = takes_paths or str(item).lower().endswith((".toml", ".npy"))
        return _path(item, folder) if is_path else str(item)

    if isinstance(value, dict):
        several = {name: item if _is_nested(item) and key == "input-shape" else [item] for name, item in value.items()}
        texts = [f"{name}:{text(item)}" for name, items in several.items() for item in items]
    elif isinstance(value, list) and not (value and all(isinstance(item, (int, float)) for item in value)):
        texts = value
    else:
        texts = [value]
    if not isinstance(value, dict):
        pairs = (
            item.rpartition(":") if key == "input-value" and isinstance(item, str) else ("", "", item) for item in texts
        )
        texts = [name + colon + text(item) for name, colon, item in pairs]
    if flag.multiple:
        return texts
    if isinstance(value, (list, dict)):
        raise ValueError(f"{key} takes one value")
    return texts[0]


def _path(item: Any, folder: Path) -> str:
    return str(folder / os.path.expanduser(str(item).replace("\\", "/")))  # noqa: PTH111


def _is_nested(item: Any) -> bool:
    return isinstance(item, list) and bool(item) and all(isinstance(inner, list) for inner in item)
