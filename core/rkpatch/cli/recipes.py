"""A recipe: a TOML file of flags, under the flags' own names."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer

from rkpatch.errors import UsageError, suggest

FORMAT = 1
PATHS = ("model", "output", "dataset", "plugin", "report")
SEPARATORS = {"vendor-config": "="}  # between a name and its value; the other flags have a colon


def use_recipe(context: typer.Context, path: Path | None) -> Path | None:
    """Make a recipe's values the defaults of this command, so that a flag that is typed still wins."""
    if path is not None:
        commands = getattr(context.find_root().command, "commands", {})
        flags = {name: found for name, command in commands.items() if (found := _flags_of(command)).pop("config", None)}
        try:
            context.default_map = _read(path, flags, context.info_name or "")
        except (OSError, ValueError, RecursionError) as error:
            cause = "it is not UTF-8 text; save it as UTF-8" if isinstance(error, UnicodeError) else error
            raise UsageError(f"Cannot use the recipe {path}: {cause}. See docs/patching.md.") from error
    return path


def _flags_of(command: Any) -> dict[str, Any]:
    return {max(parameter.opts, key=len).lstrip("-"): parameter for parameter in command.params}


def _read(path: Path, flags: Mapping[str, Mapping[str, Any]], command: str) -> dict[str, Any]:
    """Top-level keys serve each command that has such a flag, and a table named after a command serves only that."""
    recipe = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if str(recipe.pop("format", FORMAT)) != str(FORMAT):
        raise ValueError(f"its format is not {FORMAT}; upgrade rkpatch")
    tables = {name: recipe.pop(name) for name in flags if isinstance(recipe.get(name), dict)}
    shared = _checked(recipe, {key: flag for known in flags.values() for key, flag in known.items()}, "")
    own = {name: _checked(table, flags[name], f" in [{name}]") for name, table in tables.items()}
    chosen = shared | own.get(command, {})
    return {
        flag.name: _as_typed(key, chosen[key], flag, path.parent)
        for key, flag in flags[command].items()
        if key in chosen
    }


def _checked(table: Mapping[str, Any], known: Mapping[str, Any], place: str) -> dict[str, Any]:
    spelled = {key.replace("_", "-").lstrip("-"): value for key, value in table.items()}
    if len(spelled) < len(table):
        raise ValueError(f"a key stands twice{place}, once with - and once with _")
    for key in spelled:
        if key not in known:
            raise ValueError(f"the key {key}{place} is unknown{suggest(key, known)}")
    return spelled


def _as_typed(key: str, value: Any, flag: Any, folder: Path) -> Any:
    """The value as it would be typed. Paths count from the recipe's folder."""
    if getattr(flag, "is_flag", False) != isinstance(value, bool):
        raise ValueError(f"{key} {'cannot' if isinstance(value, bool) else 'must'} be true or false")
    if isinstance(value, bool):
        return value

    def text(item: Any) -> str:
        if isinstance(item, list):
            return ",".join(map(text, item))
        is_path = key in PATHS or str(item).lower().endswith((".toml", ".npy"))
        return str(folder / os.path.expanduser(str(item).replace("\\", "/"))) if is_path else str(item)  # noqa: PTH111

    def named(name: str, item: Any) -> str:
        return f"{name}{SEPARATORS[key]}{item!r}" if key in SEPARATORS else f"{name}:{text(item)}"

    if isinstance(value, dict):
        several = {name: item if _is_nested(item) and key == "input-shape" else [item] for name, item in value.items()}
        texts = [named(name, item) for name, items in several.items() for item in items]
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
    if isinstance(value, (list, dict)) and key != "channel-mean-value":
        raise ValueError(f"{key} takes one value")
    return "#".join(texts)  # as --channel-mean-value parts its inputs


def _is_nested(item: Any) -> bool:
    return isinstance(item, list) and bool(item) and all(isinstance(inner, list) for inner in item)
