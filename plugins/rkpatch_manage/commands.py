"""`rkpatch rules`, `targets` and `plugins`."""

from __future__ import annotations

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Protocol, runtime_checkable

import typer

from rkpatch import Registry, UsageError, suggest, terminal
from rkpatch_cli.model_command import JsonFlag, PluginFlag
from rkpatch_manage import packages, rule_details, scaffold


@runtime_checkable
class Named(Protocol):
    """A backend or a diagnosis, whose classes are another plugin's."""

    name: str


def rules(
    name: Annotated[str | None, typer.Argument(help="A rule, or an operator.", show_default=False)] = None,
    plugin: PluginFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List the rules in the order in which they are tried, or show one rule's formula, conditions and origin."""
    registry = Registry.current(plugin or ())
    if rule := next((rule for rule in registry.rules if rule.name == name), None):
        portrait = rule_details.portrait(rule, registry)
        return print(json.dumps(portrait, indent=2)) if as_json else rule_details.show(portrait)
    chosen = [
        rule for rule in registry.rules if name is None or any(name.rpartition("::")[2] in p.ops for p in rule.patterns)
    ]
    if name is not None and not chosen:
        known = [word for rule in registry.rules for word in (rule.name, *(op for p in rule.patterns for op in p.ops))]
        raise UsageError(f"No rule has the name {name} or replaces it{suggest(name, known)}. See `rkpatch rules`.")
    rows = [
        {"name": r.name, "matches": r.matches, "formula": r.formula, "tolerance": r.tolerance, "plugin": r.plugin}
        for r in chosen
    ]
    return _list(rows, registry, as_json)


def targets(plugin: PluginFlag = None, as_json: JsonFlag = False) -> None:
    """List the targets."""
    registry = Registry.current(plugin or ())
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


plugin_commands = typer.Typer()


@plugin_commands.callback(invoke_without_command=True)
def plugins(context: typer.Context, plugin: PluginFlag = None, as_json: JsonFlag = False) -> None:
    """List the plugins and what each one adds; make, install or remove one."""
    if context.invoked_subcommand:
        return
    registry = Registry.current(plugin or ())
    _ = (
        registry.rules,
        registry.passes,
        registry.targets,
        registry.commands,
        registry.flags,
    )  # so that their problems are known
    for hook in ("rkpatch_backends", "rkpatch_diagnoses"):
        registry.gather_named(hook, Named)
    rows: list[dict[str, Any]] = [
        {
            "name": item.name,
            "version": item.version,
            "origin": item.origin,
            "rules": [rule.name for rule in registry.rules if rule.plugin == item.name],
            "passes": [found.name for found in registry.passes if found.plugin == item.name],
            "targets": sorted({target.name for owner, target in registry.targets_by_plugin if owner is item}),
            "problem": "; ".join(item.problems),
        }
        for item in registry.plugins
    ]
    for row in [] if as_json else rows:
        if len(row["rules"]) > 12:
            row["rules"] = [f"{len(row['rules'])} rules; see `rkpatch rules`"]
        row["problem"] = row["problem"] and "see below"
    _list(rows, registry, as_json)


@plugin_commands.command()
def new(name: Annotated[Path, typer.Argument(help="The folder to make.", show_default=False)]) -> None:
    """Write a working plugin: one rule, its test, its entry point and a README."""
    folder = shlex.quote(str(name))
    module = scaffold.write_package(name)
    terminal.say(f"Wrote {name}. Put your rule in {module}, then:", "green")
    python = shlex.quote(sys.executable)
    terminal.say(f"  rkpatch plugins install --editable {folder}")
    terminal.say(f"  {python} -m uv pip install --python {python} pytest")
    terminal.say(f"  {python} -m pytest {folder}")


@plugin_commands.command()
def install(
    spec: Annotated[str, typer.Argument(help="A package's name, a path or a git URL.", show_default=False)],
    editable: Annotated[bool, typer.Option("--editable", "-e", help="Let later edits to a folder count.")] = False,
) -> None:
    """Install a plugin beside rkpatch. Needs no pip."""
    with terminal.progress() as progress:
        progress(f"Installing {spec}")
        installed = packages.install(spec, editable)
    for row in installed:
        listed = "".join(f"; {key}: {', '.join(row[key])}" for key in ("rules", "passes", "targets") if row[key])
        terminal.say(f"Installed the plugin {row['name']} ({row['origin']} {row['version']}){listed}.", "green")
    if advice := packages.lasting_form():
        terminal.section("An upgrade of rkpatch may remove it. To keep it, run:", [advice])
    if broken := [row for row in installed if row["problem"]]:
        raise UsageError(f"The plugin {broken[0]['name']} {broken[0]['problem']}. Fix it, or uninstall it.")


@plugin_commands.command()
def uninstall(
    spec: Annotated[str, typer.Argument(help="A plugin's or package's name, or its path or URL.", show_default=False)],
) -> None:
    """Remove a plugin."""
    terminal.say(f"Removed {packages.uninstall(spec)}.", "green")
    if advice := packages.lasting_form():
        terminal.section("So that an upgrade of rkpatch does not bring it back, run:", [advice])


def _list(rows: list[dict[str, Any]], registry: Registry, as_json: bool) -> None:
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        keys = [key for key in rows[0] if any(row[key] for row in rows)]
        cells = ([", ".join(row[k]) if isinstance(row[k], list) else row[k] or "" for k in keys] for row in rows)
        terminal.table([key.replace("_", " ") for key in keys], cells)
    for problem in registry.problems:
        terminal.say(problem, "yellow", stderr=True)
