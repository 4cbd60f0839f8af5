"""All that can be said of one rule, read from its source."""

from __future__ import annotations

import ast
import contextlib
import inspect
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from rkpatch import Registry, Rule, terminal


def portrait(rule: Rule, registry: Registry) -> dict[str, Any]:
    plugin = next(plugin for plugin in registry.plugins if plugin.name == rule.plugin)
    is_python = rule.function.__module__ != "rkpatch_functions"
    code = rule.function.__code__
    return {
        "name": rule.name,
        "formula": rule.formula,
        "details": rule.doc.partition("\n\n")[2],
        "matches": rule.matches,
        "tolerance": rule.tolerance,
        "use": _use(rule),
        "declines": list(dict.fromkeys(_reasons(rule.function, set()))) if is_python else [],
        "plugin": plugin.name,
        "origin": f"{plugin.origin} {plugin.version}".strip(),
        "place": f"{code.co_filename}:{code.co_firstlineno}" if is_python else "",
        "source": _source(rule.function) if is_python else "",
    }


def show(facts: dict[str, Any]) -> None:
    terminal.section(facts["name"], [facts["formula"], *facts["details"].splitlines()])
    terminal.section("Matches", facts["matches"])
    terminal.section("Conditions", [facts["use"], *(f"It declines if {reason}." for reason in facts["declines"])])
    terminal.section("Origin", filter(None, [f"the plugin {facts['plugin']} ({facts['origin']})", facts["place"]]))
    terminal.section("Source", facts["source"].splitlines(), "dim")


def _use(rule: Rule) -> str:
    if not rule.is_harmless:
        return f"It may be off by {rule.tolerance:.2g}, so it needs --allow-inexact {rule.name}."
    if rule.tolerance:
        error = "removes quantization" if rule.dequantizes else f"may be off by {rule.tolerance:.2g}"
        return f"It {error}, so it is tried only where a node could not run otherwise."
    caution = "; in a quantized model, only where a node could not run otherwise" * rule.needs_float
    return f"It is exact, and is tried where the target has a finding{caution}."


def _source(function: Callable[..., Any]) -> str:
    with contextlib.suppress(OSError):
        return textwrap.dedent(inspect.getsource(function))
    return ""


def _reasons(function: Callable[..., Any], seen: set[object]) -> Iterator[str]:
    """The reasons in its `require`s and `Decline`s, and in those of the plugin's functions that it calls."""
    seen.add(function)
    package = function.__module__.partition(".")[0]
    for call in ast.walk(ast.parse(_source(function))):
        if not isinstance(call, ast.Call):
            continue
        name = ast.unparse(call.func).rpartition(".")[2]
        if name in ("require", "Decline") and call.args:
            parts = call.args[-1].values if isinstance(call.args[-1], ast.JoinedStr) else [call.args[-1]]
            yield "".join(str(part.value) if isinstance(part, ast.Constant) else ast.unparse(part) for part in parts)
        elif isinstance(call.func, ast.Name):
            helper = function.__globals__.get(name)
            helper = helper.function if isinstance(helper, Rule) else helper
            if inspect.isfunction(helper) and helper not in seen and helper.__module__.partition(".")[0] == package:
                yield from _reasons(helper, seen)
