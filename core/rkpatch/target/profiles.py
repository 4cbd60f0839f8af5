"""A target: what one chip's toolchain takes, read from a profile."""

from __future__ import annotations

import dataclasses
import functools
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from rkpatch.errors import UsageError, suggest, summarize
from rkpatch.ir import schemas
from rkpatch.ir.nodes import Node
from rkpatch.target.conditions import Condition, Scope
from rkpatch.target.dry_run import dry_run
from rkpatch.target.findings import Finding, Severity

FORMAT = 1
STATUSES: dict[str, tuple[Severity, str] | None] = {
    "npu": None,
    "cpu": (Severity.CPU, "runs on the CPU"),
    "no_kernel": (Severity.BLOCKER, "has no kernel"),
    "refused": (Severity.BLOCKER, "is refused by the compiler"),
    "crash": (Severity.BLOCKER, "crashes or hangs the compiler"),
    "wrong": (Severity.BLOCKER, "gives wrong values"),
}


@dataclass(frozen=True)
class Limit:
    """A form of some operators that has another status than those operators have in general."""

    ops: tuple[str, ...]
    when: Condition
    status: str
    form: str  # finishes "Conv ...": "with a stride above 7"
    source: str = ""
    releases: Sequence[str] = ()  # of the toolkit, if it holds only for some
    profile: str = field(default="", compare=False)  # the file that states it

    def holds(self, scope: Scope) -> bool:
        try:
            return self.when.holds(scope)
        except Exception as error:
            raise UsageError(
                f"In the target profile {self.profile}, {self.explain(error)} at the node {scope.node}. "
                "Fix the condition; see docs/targets.md."
            ) from error

    def explain(self, error: Exception) -> str:
        limit = f'the limit "{", ".join(self.ops)} {self.form}"'
        return f"{limit} has the condition `{self.when.text}`, which cannot be evaluated ({summarize(error)})"


@dataclass(frozen=True)
class Target:
    """One chip under one release of its toolkit. The fields are a profile's keys."""

    name: str
    description: str = ""
    toolchain: str = ""
    toolkit_version: str = ""
    min_opset: int = 1
    max_opset: int = schemas.NEWEST
    max_ir_version: int | None = None
    calibrates_in_batches: bool = False
    folds_constants: bool = True  # whether the toolchain itself computes what depends only on weights and shapes
    static_shapes: bool = True
    operators: Mapping[str, str] = field(default_factory=dict)  # each one's status, by `Op` or `domain::Op`
    unlisted: str = "no_kernel"  # the status of the other standard operators
    custom: str = "refused"  # and of the other custom ones
    limits: tuple[Limit, ...] = ()
    cpu_operators: tuple[str, ...] | None = None  # all that the runtime can run on the CPU, if that is not everything
    precisions: tuple[str, ...] = ("fp16", "int8")
    settings: Mapping[str, Any] = field(default_factory=dict)  # for the toolchain's backend
    installed: bool = False  # whether this release of the toolkit is on this machine

    @functools.cached_property
    def _limits_by_op(self) -> dict[str, list[Limit]]:
        by_op = defaultdict(list)
        for limit in self.limits:
            for op in limit.ops if not limit.releases or self.toolkit_version in limit.releases else ():
                by_op[op].append(limit)
        return by_op

    def typos(self) -> Iterator[str]:
        """Names that ONNX does not know, and that can therefore never match."""
        for op in dict.fromkeys([*self.operators, *(op for limit in self.limits for op in limit.ops)]):
            if not schemas.history(op) and op != "*" and "::" not in op:
                yield f"{op} is no standard operator{suggest(op, (s.name for s in onnx.defs.get_all_schemas()))}"
        for limit in self.limits:
            versions = [schema for op in limit.ops for schema in schemas.history(op)]
            for name in sorted(limit.when.arguments) if all(map(schemas.history, limit.ops)) else ():
                if not any(schemas.local_name(schema, name) for schema in versions):
                    known = [name for schema in versions for name in schemas.attributes(schema)]
                    hint = suggest(name, known) if known else ""
                    yield f"{limit.ops[0]} has no attribute or input {name}{hint}"

    def runs_on_cpu(self, op: str) -> bool:
        return self.cpu_operators is None or op in self.cpu_operators

    def findings(self, node: Node) -> Iterator[Finding]:
        """The problems that the profile states for a node."""
        limits = (*self._limits_by_op.get(node.kind, ()), *self._limits_by_op.get("*", ()))
        scope = Scope(node)
        held = [limit for limit in limits if limit.holds(scope)]
        verdicts = [(limit.status, f"{node.kind} {limit.form}") for limit in held]
        plain = self.operators.get(node.kind, self.unlisted if node.schema else self.custom)
        # A form that is measured to run replaces the operator's own status. A fact from a document only adds to it.
        if not any(limit.status in ("npu", "cpu") and not limit.source for limit in held):
            verdicts.insert(0, (plain, node.kind))
        worst = max(verdicts, key=lambda verdict: {"npu": 0, "cpu": 1}.get(verdict[0], 2))
        if (outcome := STATUSES[worst[0]]) is None:
            return
        severity, phrase = outcome
        if node.schema is None and node.kind not in self.operators:
            phrase = "is not a standard operator"
        elif severity is Severity.CPU and not self.runs_on_cpu(node.op):
            severity, phrase = Severity.BLOCKER, "falls to the CPU, where this chip's runtime has no kernel for it"
        yield Finding(severity, f"{worst[1]} {phrase}")


def read_profile(path: Path, find: Callable[[str], Target] | None = None) -> Target:
    """Read a target from a TOML file. One that `extends` another, by name or by path, states only what differs."""
    try:
        data = _read(path)
        if included := data.pop("include", None):
            data = _include(data, _read(path.parent / included))
        base = Target(path.stem)
        if parent := data.pop("extends", None):
            base = find(parent) if find and not parent.endswith(".toml") else read_profile(path.parent / parent, find)
        if data.pop("probed", False):  # new measurements replace all old ones; facts with a source stay
            base = dataclasses.replace(base, operators={}, limits=tuple(item for item in base.limits if item.source))
        return _extend(dataclasses.replace(base, name=path.stem), data)
    except (OSError, ValueError, TypeError, SyntaxError, AttributeError, RecursionError) as error:
        raise UsageError(f"Cannot read the target profile {path}: {error}. See docs/targets.md.") from error


_parse = functools.lru_cache(64)(tomllib.loads)  # many profiles extend or include the same file


def _read(path: Path) -> dict[str, Any]:
    data = dict(_parse(path.read_text(encoding="utf-8-sig")))
    if data.pop("format", FORMAT) > FORMAT:
        raise ValueError("it is in a newer format; upgrade rkpatch")
    return data | {"limits": [_limit(item, path) for item in data.get("limits", ())]}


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
    _expect_keys([*operators.values(), *(limit.status for limit in limits), target.unlisted, target.custom], STATUSES)
    if not target.precisions or not 1 <= target.min_opset <= target.max_opset <= schemas.NEWEST:
        raise ValueError(f"it needs a precision, and min_opset and max_opset in order, from 1 to {schemas.NEWEST}")
    return dataclasses.replace(target, name=target.name.lower())


_condition = functools.cache(Condition)  # the chips of one vendor share most conditions


def _limit(data: dict[str, Any], path: Path) -> Limit:
    _expect_keys(data, ["ops", "when", "status", "form", "source", "releases"])
    ops, when = _names(data.get("ops")), data.get("when", "True")
    try:
        condition = _condition(when)
    except (SyntaxError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"the limit for {', '.join(ops)} has the invalid condition `{when}`: {error}") from error
    limit = Limit(**{"form": f"with {when}", **data, "ops": ops, "when": condition, "profile": str(path)})
    try:
        dry_run(condition, ops)
    except (TypeError, AttributeError) as error:
        raise ValueError(limit.explain(error)) from error
    return limit


def _names(ops: Any) -> tuple[str, ...]:
    if not isinstance(ops, list) or not all(isinstance(op, str) for op in ops):
        raise ValueError(f'names come as a list, such as ["Conv"], not as {ops!r}')
    return tuple(ops)


def _expect_keys(given: Any, known: Any) -> None:
    for key in given:
        if key not in known:
            raise ValueError(f"{key} is unknown{suggest(key, known)}")
