"""The command line."""

from __future__ import annotations

import importlib.metadata
import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from rkpatch import api, terminal
from rkpatch.commands import Command
from rkpatch.errors import UsageError
from rkpatch.flags import JsonFlag, ModelArgument, PluginFlag, model_command
from rkpatch.registry import Registry
from rkpatch.report import Report


def check(model: ModelArgument, **options: Any) -> Report:
    """Say what stands in a model's way, node by node, and whether `apply` mends it. Changes nothing."""
    return api.check(model, **options)


def apply(
    model: ModelArgument,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="OUT", help="Where to save it.")] = None,
    in_place: Annotated[bool, typer.Option("--in-place", help="Save it over MODEL.")] = False,
    partial: Annotated[bool, typer.Option("--partial", help="Save it even if some nodes cannot be mended.")] = False,
    **options: Any,
) -> Report:
    """Rewrite a model to fit a chip, verify it, and save it. Needs no vendor software."""
    if (output is None) != in_place:
        raise UsageError("Say where to save the patched model: either with -o OUT, or with --in-place.")
    return api.apply(model, output or model, in_place=in_place, partial=partial, **options)


def rules(plugin: PluginFlag = None, as_json: JsonFlag = False) -> None:
    """List the rules, in the order in which they are tried."""
    registry = Registry(plugin or ())
    rows = [
        {"name": r.name, "matches": r.matches, "formula": r.formula, "tolerance": r.tolerance, "plugin": r.plugin}
        for r in registry.rules
    ]
    _list(rows, registry, as_json)


def targets(plugin: PluginFlag = None, as_json: JsonFlag = False) -> None:
    """List the targets."""
    registry = Registry(plugin or ())
    rows = [
        {
            "name": target.name,
            "description": target.description,
            "toolkit_versions": [t.toolkit_version for t in registry.targets if t.name == name and t.toolkit_version],
            "opsets": f"{target.min_opset}-{target.max_opset}",
        }
        for name in sorted({target.name for target in registry.targets})
        for target in [registry.target(name)]
    ]
    _list(rows, registry, as_json)


def plugins(plugin: PluginFlag = None, as_json: JsonFlag = False) -> None:
    """List the plugins, and what each one adds."""
    registry = Registry(plugin or ())
    rows = [
        {
            "name": item.name,
            "version": item.version,
            "origin": item.origin,
            "rules": [rule.name for rule in registry.rules if rule.plugin == item.name],
            "passes": [found.name for found in registry.passes if found.plugin == item.name],
            "problem": item.problem,
        }
        for item in registry.plugins
    ]
    _list(rows, registry, as_json)


def _list(rows: list[dict[str, Any]], registry: Registry, as_json: bool) -> None:
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        keys = [key for key in rows[0] if any(row[key] for row in rows)]
        cells = ([", ".join(row[k]) if isinstance(row[k], list) else row[k] or "" for k in keys] for row in rows)
        terminal.table([key.replace("_", " ") for key in keys], cells)
    for problem in registry.problems:
        terminal.say(problem, "yellow", stderr=True)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rkpatch {importlib.metadata.version('rkpatch')}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Make an ONNX model fit a Rockchip or VeriSilicon NPU, and check that it still computes the same values."""


def make_app() -> typer.Typer:
    app = typer.Typer(callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    first = [Command("check", model_command(check)), Command("apply", model_command(apply))]
    last = [Command(function.__name__, function) for function in (rules, targets, plugins)]
    for command in (*first, *Registry().commands, *last):
        if isinstance(command.cli, typer.Typer):
            app.add_typer(command.cli, name=command.name)
        else:
            app.command(command.name)(command.cli)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):  # end as on Ctrl-C, so that nothing is left behind
        if signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        make_app()(arguments, prog_name="rkpatch")
    except (UsageError, OSError) as error:
        terminal.say(f"error: {error}", "red", stderr=True)
        if "--json" in arguments:
            print(json.dumps({"ok": False, "error": str(error)}))
        sys.exit(2)
