"""Put the plugins' commands together, and run the one that is asked for."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from rkpatch import Command, Registry, UsageError, describe, terminal
from rkpatch_cli import recipes


def _root(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Make an ONNX model fit a Rockchip or VeriSilicon NPU, and check that it still computes the same values."""


def make_app(registry: Registry) -> typer.Typer:
    app = typer.Typer(callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    for plugin, command in registry.commands:
        if plugin.is_loose:
            continue
        try:
            if not plugin.is_bundled:  # Typer would fail on it at every command
                typer.main.get_command(_with(command, typer.Typer()))
            _with(command, app)
        except Exception as error:
            why = f"The plugin {plugin.name} ({plugin.origin}) cannot add {command.name}: {describe(error)}"
            terminal.say(why, "yellow", stderr=True)
    return app


def _with(command: Command, app: typer.Typer) -> typer.Typer:
    if isinstance(command.cli, typer.Typer):
        app.add_typer(command.cli, name=command.name)
    elif command.cli:
        app.command(command.name)(command.cli)
    return app


def _plugin_files(arguments: list[str]) -> list[Path]:
    """Those that the command line or its recipe names. They are loaded first, because they may add flags."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--plugin", type=Path, action="append", nargs="?")
    parser.add_argument("--config", type=Path, nargs="?")
    known, _ = parser.parse_known_args(arguments)
    if known.config and not known.plugin:
        return recipes.plugin_files(known.config, arguments[0])
    return [path for path in known.plugin or () if path]


def run(arguments: list[str]) -> None:
    try:
        registry = Registry(_plugin_files(arguments))
        with registry.in_use():
            make_app(registry)(arguments, prog_name="rkpatch")
    except (UsageError, OSError, MemoryError) as error:
        if isinstance(error, MemoryError):
            error = UsageError("rkpatch ran out of memory. Free some, or give the model a smaller --input-shape.")
        first, *more = str(error).split("\n")
        for line in (f"error: {first}", *(f"  {line}" for line in more)):
            terminal.say(line, "red", stderr=True)
        if "--json" in arguments:
            print(json.dumps({"ok": False, "error": str(error)}))
        sys.exit(2)
