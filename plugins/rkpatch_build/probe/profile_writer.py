"""Compile the catalogue's graphs, and write the results as a target profile."""

from __future__ import annotations

import dataclasses
import json
import textwrap
import tomllib
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import rkpatch
from rkpatch import Options, Progress, Target, UsageError, suggest
from rkpatch_build.backend.interface import Compiled, Toolchain
from rkpatch_build.logs.diagnoses import STATUSES
from rkpatch_build.probe.catalogue import catalogue
from rkpatch_build.probe.definitions import Example, Probe
from rkpatch_build.probe.small_graph_compiler import Bench, Case
from rkpatch_data import Dataset

SECONDS = 30  # for one small graph; longer is a hang
WORST_FIRST = (*STATUSES, "npu")
# A compiler adds these at the graph inputs and outputs of any model, so they count only in their own probes.
LAYOUT_OPERATORS = {"Reshape", "Transpose", "exDataConvert", "DataConvert"}
WRITTEN_KEYS = {"format", "extends", "include", "name", "toolkit_version", "probed", "operators", "limits"}

Key = tuple[str, str | None]  # an operator, and the condition of one of its forms
Verdicts = dict[Key, tuple[str, str]]  # the status, and the form's words


def probe(bench: Bench, given_as: str, ops: Collection[str], path: Path, progress: Progress) -> Verdicts:
    """Write the profile of a chip under its toolchain. With `ops`, measure only those and keep the rest."""
    parent, probes = _parent(path, given_as, bench.target), catalogue()
    for op in set(ops) - (known := {item.op for item in probes}):
        raise UsageError(f"There is no probe for {op}{suggest(op, sorted(known))}.")
    probes = [item for item in probes if not ops or item.op in ops]

    def measure(chosen: list[Probe]) -> Verdicts:
        statuses = iter(_statuses(bench, chosen, progress))
        worst = [min([next(statuses) for _ in item.examples], key=WORST_FIRST.index) for item in chosen]
        return {(item.op, item.when): (status, item.form) for item, status in zip(chosen, worst)}

    found = measure([item for item in probes if item.when is None])
    runs = {op for (op, _), (status, _) in found.items() if status in ("npu", "cpu")}
    found |= measure([item for item in probes if item.when is not None and (item.op in runs or item.is_always_tried)])
    kept = {key: verdict for key, verdict in _measured(bench.target).items() if ops and key[0] not in ops}
    with rkpatch.atomic_write(path) as file:
        file.write(_profile(bench.target, bench.toolchain, kept | found, parent).encode())
    return found


def _statuses(bench: Bench, probes: Sequence[Probe], progress: Progress) -> list[str]:
    bare = dataclasses.replace(bench.target, cpu_operators=None)  # a profile says itself which CPU layers a board lacks
    examples = [(item, example) for item in probes for example in item.examples]
    cases = [_case(example) for _, example in examples]
    results = dataclasses.replace(bench, target=bare, is_probe=True).compile(cases, SECONDS, progress)
    return [_status(item, compiled, bench.target) for (item, _), compiled in zip(examples, results)]


def _case(example: Example) -> Case:
    graph = example.graph()
    return graph, Dataset(graph.inputs, Options(target="")).raw_noise(low=example.low)


def _status(item: Probe, compiled: Compiled, target: Target) -> str:
    if compiled.problems:
        return min((problem.status for problem in compiled.problems), key=WORST_FIRST.index)
    on_cpu = {layer.op for layer in compiled.layers if layer.device != "npu"}
    on_cpu -= LAYOUT_OPERATORS - {"Transpose" if item.counts_transposes else item.op}
    if target.runs_on_cpu(item.op) and not all(map(target.runs_on_cpu, on_cpu)):
        return "no_kernel"  # the runtime has the operator, but not what the compiler makes of it
    return "cpu" if on_cpu else "npu"


def _measured(target: Target) -> Verdicts:
    """What a profile has from probes. Facts from elsewhere have a source."""
    limits = [limit for limit in target.limits if not limit.source]
    verdicts: Verdicts = {(op, None): (status, "") for op, status in target.operators.items()}
    return verdicts | {(op, limit.when.text): (limit.status, limit.form) for limit in limits for op in limit.ops}


def _parent(path: Path, given_as: str, target: Target) -> str:
    """What the new profile extends. Raises if writing it would destroy anything but measurements."""
    given = Path(given_as).absolute() if given_as.lower().endswith(".toml") else None
    if not (path.exists() and path.stat().st_size):
        return str(given or given_as)
    old = _read(path)
    is_probed = old.get("probed") is True and "extends" in old and old.keys() <= WRITTEN_KEYS
    if not is_probed or any("source" in limit for limit in old.get("limits", ())):
        raise UsageError(f"{path} holds more than a probe writes, and that would be lost. Name a new file with -o.")
    if not given:  # a chip that is probed again keeps what it extends
        return old["extends"] if old.get("name") == target.name else given_as
    if given.samefile(path):
        return old["extends"]
    ancestor = given
    while (parent := _read(ancestor).get("extends", "")).endswith(".toml"):
        if (ancestor := ancestor.parent / parent).samefile(path):
            raise UsageError(f"{given_as} extends {path}, which cannot extend it in turn. Use --target {path}.")
    return str(given)


def _read(profile: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(profile.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return {}


def _profile(target: Target, toolchain: Toolchain, verdicts: Verdicts, parent: str) -> str:
    operators, limits = defaultdict(list), defaultdict(list)
    for (op, when), (status, words) in sorted(verdicts.items(), key=lambda item: (item[0][0], item[0][1] or "")):
        plain = verdicts.get((op, None), ("no_kernel",))[0]
        if when is None:
            operators[status].append(op)
        elif status == "cpu" or (status == "npu") != (plain == "npu") or plain == "cpu":
            limits[when, status, words].append(op)

    def names(ops: list[str]) -> str:
        wrapped = textwrap.fill(json.dumps(ops)[1:-1], 118, initial_indent="  ", subsequent_indent="  ")
        return json.dumps(ops) if len(wrapped) < 100 else f"[\n{wrapped},\n]"

    header = {"extends": parent, "name": target.name, "toolkit_version": toolchain.version, "probed": True}
    lines = ["# Written by `rkpatch toolchain probe`. Put your own changes in a profile that extends this one."]
    lines += ["format = 1", *(f"{key} = {json.dumps(value)}" for key, value in header.items()), "", "[operators]"]
    lines += [f"{status} = {names(operators[status])}" for status in reversed(WORST_FIRST) if status in operators]
    for (when, status, words), ops in limits.items():
        lines += ["", "[[limits]]", f"ops = {names(ops)}"]
        lines += [f"{key} = {json.dumps(text)}" for key, text in (("when", when), ("status", status), ("form", words))]
    return "\n".join(lines) + "\n"
