"""Read a target profile from its TOML file."""

from __future__ import annotations

import dataclasses
import functools
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rkpatch import Target, UsageError, schemas, suggest
from rkpatch_profiles.conditions import Condition
from rkpatch_profiles.dry_run import dry_run
from rkpatch_profiles.limit import Limit

FORMAT = 1


def read_profile(path: Path, find: Callable[[str], Target] | None = None, *, check: bool = True) -> Target:
    """Read a target from a TOML file. One that `extends` another, by name or by path, states only what differs.

    Without `check`, which is quicker, its conditions are trusted: use that only for profiles that your tests check.
    """
    try:
        data = _read(path, check)
        if included := data.pop("include", None):
            data = _include(data, _read(path.parent / included, check))
        base = Target(path.stem)
        if parent := data.pop("extends", None):
            if find and not parent.endswith(".toml"):
                base = find(parent)
            else:
                base = read_profile(path.parent / parent, find, check=check)
        if data.pop("probed", False):  # new measurements replace all old ones; facts with a source stay
            base = dataclasses.replace(base, operators={}, limits=tuple(item for item in base.limits if item.source))
        return _extend(dataclasses.replace(base, name=path.stem), data)
    except (OSError, ValueError, TypeError, SyntaxError, AttributeError, RecursionError) as error:
        raise UsageError(f"Cannot read the target profile {path}: {error}. See docs/targets.md.") from error


_parse = functools.lru_cache(64)(tomllib.loads)  # many profiles extend or include the same file


def _read(path: Path, check: bool) -> dict[str, Any]:
    data = dict(_parse(path.read_text(encoding="utf-8-sig")))
    if data.pop("format", FORMAT) > FORMAT:
        raise ValueError("it is in a newer format; upgrade rkpatch")
    limits = [_limit(item, path) for item in data.get("limits", ())]
    for limit in limits if check else ():
        _check_condition(limit)
    return data | {"limits": limits}


def _include(data: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """Add the operators and limits that several chips share. The limits get the order that a probe writes."""
    _expect_keys(shared, ["operators", "limits"])
    if "operators" in data and "operators" in shared:
        raise ValueError("both it and the file that it includes have [operators]")
    limits = sorted(shared["limits"] + data["limits"], key=lambda limit: (limit.ops[:1], limit.when.text))
    return shared | data | {"limits": limits}


def _extend(base: Target, data: dict[str, Any]) -> Target:
    _expect_keys(data, [item.name for item in dataclasses.fields(Target) if item.name != "installed"])
    for key in data.keys() - {"operators", "limits", "cpu_operators", "precisions"}:
        if type(data[key]) is not (kind := int if key == "max_ir_version" else type(getattr(base, key))):
            raise ValueError(f"{key} must be of type {kind.__name__}")
    operators = {op: status for status, ops in data.get("operators", {}).items() for op in _names(ops)}
    limits = tuple(data["limits"])
    restated = {(limit.ops, limit.when.text) for limit in limits}
    inherited = tuple(limit for limit in base.limits if (limit.ops, limit.when.text) not in restated)
    data |= {key: _names(data[key]) for key in data.keys() & {"cpu_operators", "precisions"}}
    data |= {
        "operators": {**base.operators, **operators},
        "limits": inherited + limits,
        "settings": {**base.settings, **data.get("settings", {})},
    }
    target = dataclasses.replace(base, **data)
    if not target.precisions or not 1 <= target.min_opset <= target.max_opset <= schemas.NEWEST:
        raise ValueError(f"it needs a precision, and min_opset and max_opset in order, from 1 to {schemas.NEWEST}")
    return dataclasses.replace(target, name=target.name.lower())


_condition = functools.cache(Condition)  # the chips of one vendor share most conditions


def _limit(data: dict[str, Any], path: Path) -> Limit:
    _expect_keys(data, ["ops", "when", "status", "form", "source", "releases"])
    ops, when = _names(data.get("ops")), data.get("when", "True")
    return Limit(**{"form": f"with {when}", **data, "ops": ops, "when": _condition(when), "profile": str(path)})


def _check_condition(limit: Limit) -> None:
    try:
        _ = limit.when.tree
    except (SyntaxError, ValueError, TypeError, AttributeError) as error:
        ops, text = ", ".join(limit.ops), limit.when.text
        raise ValueError(f"the limit for {ops} has the invalid condition `{text}`: {error}") from error
    try:
        dry_run(limit.when, limit.ops)
    except (TypeError, AttributeError) as error:
        raise ValueError(limit.explain(error)) from error


def _names(ops: Any) -> tuple[str, ...]:
    if not isinstance(ops, list) or not all(isinstance(op, str) for op in ops):
        raise ValueError(f'names come as a list, such as ["Conv"], not as {ops!r}')
    return tuple(ops)


def _expect_keys(given: Any, known: Any) -> None:
    for key in given:
        if key not in known:
            raise ValueError(f"{key} is unknown{suggest(key, known)}")
