"""The command line."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from rkpatch import terminal
from rkpatch.cli import recipes
from rkpatch.cli.model_command import ModelArgument, model_command
from rkpatch.errors import UsageError, summarize
from rkpatch.job.commands import Command
from rkpatch.job.report import Report
from rkpatch.pipeline import api
from rkpatch.pipeline.registry import Registry
from rkpatch.plugin.plugin import Rank


def check(model: ModelArgument, **options: Any) -> Report:
    """List a model's unsupported operators and other problems, and whether `apply` fixes them. Changes nothing."""
    return api.check(model, **options)


def apply(
    model: ModelArgument,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="OUT", help="Where to save it.")] = None,
    in_place: Annotated[bool, typer.Option("--in-place", help="Save it over MODEL.")] = False,
    partial: Annotated[bool, typer.Option("--partial", help="Save it even if some nodes cannot be fixed.")] = False,
    **options: Any,
) -> Report:
    """Rewrite a model to fit a chip, verify it, and save it. Needs no vendor software."""
    if (output is None) != in_place:
        raise UsageError("Say where to save the patched model: either with -o OUT, or with --in-place.")
    return api.apply(model, output, in_place=in_place, partial=partial, **options)


def _root(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Make an ONNX model fit a Rockchip or VeriSilicon NPU, and check that it still computes the same values."""


def make_app(registry: Registry) -> typer.Typer:
    app = typer.Typer(callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    own = {"check": model_command(check), "apply": model_command(apply)}
    for name, function in own.items():
        app.command(name)(function)
    for plugin, command in registry.commands:
        if plugin.rank is Rank.LOOSE:
            continue
        try:
            if command.name in own:
                raise ValueError("rkpatch has a command of that name")
            if not plugin.is_bundled:  # Typer would fail on it at every command
                typer.main.get_command(_with(command, typer.Typer()))
            _with(command, app)
        except Exception as error:
            why = f"The plugin {plugin.name} ({plugin.origin}) cannot add {command.name}: {summarize(error)}"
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
