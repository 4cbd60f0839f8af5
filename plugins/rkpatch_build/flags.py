"""The flags that `build` adds."""

from __future__ import annotations

import ast
from typing import Any

from rkpatch import Flag, UsageError


def _flag(name: str, help: str, type: Any, metavar: str | None, **more: Any) -> Flag:
    return Flag(name, help, type, metavar=metavar, commands=["build"], panel="The compiler", **more)


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"Cannot read --vendor-config {text}. Write KEY=VALUE, as in optimization_level=2.")
    try:
        return key, ast.literal_eval(value.capitalize() if value in ("true", "false") else value)
    except (ValueError, SyntaxError):
        return key, value


def _settings(texts: list[str]) -> dict[str, Any]:
    return dict(map(_setting, texts))


def _settings_as_typed(table: Any) -> Any:
    return [f"{key}={value!r}" for key, value in table.items()] if isinstance(table, dict) else table


FLAGS = [
    _flag("algorithm", "Calibration algorithm: normal, mmse, ...", str, "NAME"),
    _flag(
        "vendor_config", "Passed to `config`.", list[str], "KEY=VALUE", parse=_settings, from_recipe=_settings_as_typed
    ),
    _flag("timeout", "For each run of the compiler. Default: 1800.", float, "SECONDS", default=1800),
    _flag("ignore_memory", "Start even if memory looks short.", bool, None),
    Flag("measure_layers", "Find each layer's quantization error, for a page.", python_only=True),
]
