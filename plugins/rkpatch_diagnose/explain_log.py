"""`explain`: the cause of a vendor's error, and the command that fixes it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

import rkpatch
from rkpatch import Graph, PathLike, Registry, Target, UsageError, terminal
from rkpatch_build import (
    NORMALIZED,
    Backend,
    Diagnosis,
    Log,
    Sighting,
    all_backends,
    all_diagnoses,
    last_error,
    last_exception,
    without_particulars,
)
from rkpatch_cli.model_command import JsonFlag, PluginFlag

MAX_BYTES = 50_000_000
STYLES = {"error": "bold red", "warning": "bold yellow", "harmless": "bold"}
MAX_COMPLAINTS = 50  # different lines that look like errors, from the end of a log
# A line that is marked as an error, or that speaks of one and is not marked as anything milder.
COMPLAINT = re.compile(r"E[ /]|(?![DIW](?:[ /]|$)).*\b(?:error|fail(?:ed|ure|s)?|fatal|cannot)\b", re.IGNORECASE)


@dataclass
class Explanation:
    name: str
    cause: str
    command: str  # empty if no command of rkpatch fixes it
    advice: str
    line: int
    text: str
    names: list[str]  # of layers, as the log has them
    nodes: list[str]  # in the user's model
    severity: str = "error"  # or "warning", or "harmless"
    source: str = ""


def explain(
    log: str, *, model: PathLike | None = None, target: str | None = None, plugin: Sequence[PathLike] = ()
) -> list[Explanation]:
    """The known errors in the text of a log, in its order. With the model, each names its nodes."""
    return _read_out(Log(log), Registry.current(plugin), model, target).errors


@dataclass
class Reading:
    errors: list[Explanation]  # warnings too
    unknown: str  # the log's last error, if no diagnosis covers it
    is_known: bool  # whether the errors say why the run failed, or it did not fail


def _read_out(log: Log, registry: Registry, model: PathLike | None, target: str | None) -> Reading:
    graph, given = _shaped(rkpatch.load(model)) if model else None, registry.target(target) if target else None
    diagnoses, backends = all_diagnoses(registry), all_backends(registry)
    matches = log.diagnose_pasted(diagnoses)
    unknown = _unknown_error(log, matches, diagnoses)
    by_cause: dict[str, Explanation] = {}
    for seen in matches:
        if unknown and seen.diagnosis.is_warning and (seen.diagnosis.is_vague or seen.diagnosis.is_harmless):
            continue
        chip = given or _likeliest_chip(seen, log, registry)
        suffix = backends.get(chip.toolchain, Backend).suffix.lstrip(".")
        words = {"model": str(model or "model.onnx"), "target": target or chip.name, "suffix": suffix}
        words |= {} if "input" in seen.facts else {"input": "INPUT"}
        command = shlex.join(seen.fill(word, **words) for word in seen.diagnosis.command.split())
        first = Explanation(
            seen.diagnosis.name, seen.cause, command, seen.diagnosis.advice, seen.line, seen.facts["line"], [], []
        )
        first.severity, first.source = _severity(seen.diagnosis), seen.diagnosis.source
        item = by_cause.setdefault(seen.cause, first)
        item.names += filter(None, [seen.facts.get("name")])
        item.nodes += [node for node in seen.nodes(graph, chip) if node not in item.nodes] if graph else []
    is_known = any(not (unknown and seen.diagnosis.is_warning) for seen in matches)
    return Reading(list(by_cause.values()), unknown, is_known)


def _severity(diagnosis: Diagnosis) -> str:
    return "harmless" if diagnosis.is_harmless else "warning" if diagnosis.is_warning else "error"


def _unknown_error(log: Log, matches: Sequence[Sighting], diagnoses: Sequence[Diagnosis]) -> str:
    """The last exception, unless a known error is in it or after it. With no match, any last line will do."""
    if matches:
        index = last_exception(log.lines)
        errors = [item for item in diagnoses if not item.is_warning]
        found = [seen.line for seen in matches if not seen.diagnosis.is_warning]
        if index is None:
            return "" if found else _unknown_complaint(log, matches, diagnoses)
        if any(line > index for line in found):
            return ""
        if Log("\n".join(log.lines[index:])).diagnose(errors):  # a repeat, which has no match of its own
            return ""
    return last_error("\n".join(log.lines))


def _unknown_complaint(log: Log, matches: Sequence[Sighting], diagnoses: Sequence[Diagnosis]) -> str:
    """The last line that looks like an error and is not known. A runtime fails with such a line, and no exception."""
    known = {seen.line for seen in matches}
    lines = (line.strip() for number, line in enumerate(log.lines, 1) if number not in known)
    complaints = {without_particulars(line): line for line in lines if COMPLAINT.match(line[:400])}
    latest = list(complaints.values())[::-1][:MAX_COMPLAINTS]
    return next((line[:400] for line in latest if not Log(line).diagnose_pasted(diagnoses)), "")


def _shaped(graph: Graph) -> Graph:
    for value in graph.inputs:  # an open batch is 1, as everywhere
        if value.known_shape and not isinstance(value.known_shape[0], int):
            value.known_shape = (1, *value.known_shape[1:])
    for node in graph.nodes:
        with contextlib.suppress(rkpatch.InvalidNode):
            rkpatch.infer(node)
    return graph


def _likeliest_chip(seen: Sighting, log: Log, registry: Registry) -> Target:
    """One that the log names, if it is of the toolkit that prints such errors."""
    hints = seen.diagnosis.targets
    usual = registry.target(next(chip for sign, chip in hints.items() if not sign or any(log.search(sign))))
    names = {target.name for target in registry.targets if target.toolchain == usual.toolchain}
    named = (
        word for line in log.lines for word in re.findall(r"(?<![a-z])[a-z]+\d+[a-z]*", line.lower()) if word in names
    )
    return registry.target(next(named, usual.name))


def explain_command(
    log: Annotated[Path, typer.Argument(metavar="[LOG]", help="A file. Default: standard input.")] = Path("-"),
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="The ONNX model, to name the node.")] = None,
    target: Annotated[str | None, typer.Option("--target", "-t", metavar="CHIP", help="Default: a guess.")] = None,
    plugin: PluginFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the real error in a vendor's log, and the command that fixes it."""
    registry = Registry.current(plugin or ())
    reading = _read_out(Log(_read(log)), registry, model, target)
    for problem in registry.problems:
        terminal.say(problem, "yellow", stderr=True)
    if as_json:
        worst = min(reading.errors, key=lambda item: item.severity != "error", default=None)
        verdict = worst.cause if worst and reading.is_known else "unknown"
        facts = {"format": 1, "ok": reading.is_known, "verdict": verdict, "last_error": reading.unknown}
        print(json.dumps(facts | {"errors": list(map(dataclasses.asdict, reading.errors))}, indent=2))
    else:
        for index, item in enumerate(reading.errors):
            if index:
                print()
            terminal.say(sentence(item.cause), STYLES[item.severity])
            _show(item, has_model=bool(model), has_target=bool(target))
        _show_unknown(reading)
    raise typer.Exit(0 if reading.is_known else 1)


def _show_unknown(reading: Reading) -> None:
    if reading.is_known:
        terminal.section("The last error is unknown, and may follow from that", filter(None, [reading.unknown]))
        return
    terminal.say("This log is unknown: it has no error that rkpatch knows.", "bold yellow")
    terminal.section("Its last error, or its last line", [reading.unknown])
    terminal.section(
        "What to try",
        ["rkpatch check model.onnx --target CHIP", "rkpatch reduce model.onnx --target CHIP -o least.onnx"],
    )


def sentence(text: str) -> str:
    return f"{text[0] if text.startswith(('rkpatch', 'pip ', 'load_')) else text[0].upper()}{text[1:].rstrip('.!')}."


def _show(item: Explanation, has_model: bool, has_target: bool) -> None:
    terminal.say(f"  line {item.line}: {item.text}", "dim")
    if item.nodes:
        terminal.say(f"  at the node {terminal.some(item.nodes)}")
    elif item.names:
        hint = "" if has_model else "; --model names its node"
        terminal.say(f"  at the layer {terminal.some(item.names)}{hint}")
    if item.command:
        is_guess = not has_target and "--target" in item.command and "CHIP" not in item.command
        terminal.say("To fix it, with your own chip as --target:" if is_guess else "To fix it:", "bold")
        terminal.say(f"  {item.command}", "green")
    if NORMALIZED in item.command:
        terminal.say("MEAN and STD are those of your own script. Leave both out if it has none.")
    terminal.say(sentence(item.advice))
    if item.source:
        terminal.say(f"Source: {item.source}.", "dim")


def _read(path: Path) -> str:
    if path == Path("-") and sys.stdin.isatty():
        terminal.say("Paste the log, then press Ctrl-D.", stderr=True)
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == Path("-") else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the log {path}: {error.strerror}. Check the path.") from error
    if len(content) > MAX_BYTES:
        raise UsageError(f"The log is over {MAX_BYTES // 10**6} MB. Give its end: tail -c 10M LOG | rkpatch explain")
    if not content.strip():
        raise UsageError("The log is empty. The vendors print errors to standard error too: add 2>&1 to the command.")
    # Vendors' errors are ASCII, which is the same in every console's encoding once UTF-16's zeros are gone.
    return content.replace(b"\0", b"").decode(errors="replace")
