"""Print a report for a person. Long lists are grouped and cut short; `--json` has them in full."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from rkpatch import Obstacle, Report, Rewrite
from rkpatch.terminal import grouped, say, section, some

MOST_ITEMS = 20  # in one section
MOST_CHARACTERS = 600  # in one line
STYLES = {"blocker": "red", "cpu": "yellow", "bloat": "yellow"}


def show(report: Report) -> None:
    """The details come first and the verdict last, where it is easiest to find."""
    _section("Inputs and outputs", _describe_interface(report.interface))
    if report.command == "check":
        _show_obstacles("Problems that `rkpatch apply` fixes", [item for item in report.obstacles if item.mended_by])
    else:
        _show_changes(report)
    _show_obstacles("Problems that remain", [item for item in report.obstacles if not item.mended_by])
    dropped = grouped(report.dropped, lambda item: item.name)
    faults = (f"{group[0].name} at {some([item.node for item in group])}: {group[0].why}" for group in dropped)
    _section("Faulty rules and passes, which were dropped", faults, "yellow")
    _section("Rules that never fired", (f"{name}: {why}" for name, why in report.unused_rules.items()), "yellow")
    _section("Warnings", report.warnings, "yellow")
    if report.verification.detail and (report.command != "check" or report.verification.status == "failed"):
        _section("Verification", _describe_verification(report))
    for title, lines in report.sections():
        section(title, lines)
    verdict = report.verdict
    if report.output:
        verdict += f" Wrote {report.output}" if report.ok else f" Wrote {report.output} anyway, because of --partial."
    say(verdict, "bold green" if report.ok else "bold red")
    if report.companions:
        say(f"{'Also wrote' if report.output else 'Wrote'} {', '.join(report.companions)}")
    if report.next_step:
        say(_short(report.next_step))


def _show_changes(report: Report) -> None:
    lines = []
    if report.opset_before != report.opset_after:
        lines.append(f"opset {report.opset_before} -> {report.opset_after}")
    lines += [*_first(report.notes), *_describe_rewrites(report.rewrites)]
    if report.nodes_before != report.nodes_after:
        lines.append(f"{report.nodes_before} nodes -> {report.nodes_after}")
    section("Changes", map(_short, lines))


def _show_obstacles(title: str, obstacles: Sequence[Obstacle]) -> None:
    if obstacles:
        say(title, "bold")
    groups = grouped(obstacles, lambda item: (item.why, item.advice, *item.mended_by))
    groups.sort(key=lambda group: not group[0].blocks)
    for group in groups[:MOST_ITEMS]:
        first = group[0]
        say(_short(f"  {first.severity}: {first.why}"), STYLES[first.severity])
        lines = [f"at {some([item.node for item in group])}"]
        if first.mended_by:
            lines.append(f"fixed by {', '.join(first.mended_by)}")
        if first.blocks:
            lines += [f"tried {rule}: {why}" for rule, why in first.tried.items()]
        for line in filter(None, [*lines, first.advice]):
            say(_short(f"    {line}"))
    for line in _rest(groups):
        say(f"  {line}")


def _describe_interface(lines: Sequence[str]) -> Iterator[str]:
    """Many inputs or outputs that change in the same way share a line."""
    matches = {line: re.fullmatch(r"(input|output) (\S+?)(:? .*)", line) for line in lines}
    for group in grouped(lines, lambda line: match.group(1, 3) if (match := matches[line]) else line):
        alike = [match for line in group if (match := matches[line])]
        if len(alike) > 3:
            side, _, change = alike[0].groups()
            yield f"each of the {side}s {some([match[2] for match in alike])}{change}"
        else:
            yield from group


def _describe_rewrites(rewrites: Sequence[Rewrite]) -> Iterator[str]:
    groups = grouped(rewrites, lambda item: (item.why, bool(item.unverified), *item.rules))
    groups.sort(key=lambda group: not (group[0].unverified or group[0].inexact))  # these must not be cut off
    for group in groups[:MOST_ITEMS]:
        first, error = group[0], max(item.error or 0 for item in group)
        outcome = f"UNVERIFIED: {first.unverified}" if first.unverified else f"error {error:.1g}"
        if first.inexact:
            outcome += f", INEXACT by {', '.join(first.inexact)}"
        yield f"{len(group)} x {first.op}: {', '.join(first.rules)} ({outcome})"
        yield f"  because {first.why}"
    yield from _rest(groups)


def _describe_verification(report: Report) -> Iterator[str]:
    """Outputs with the same error share a line, and the largest error is first."""
    verification = report.verification
    yield f"{verification.status}: {verification.detail}"
    errors = [(output.error, output.name) for output in verification.outputs if output.error is not None]
    for group in grouped(sorted(errors, key=lambda item: -item[0]), lambda item: f"{item[0]:.1g}"):
        names = some([name for _, name in group])
        yield f"{names} changed by at most {group[0][0]:.1g} of the channel's largest value"


def _section(title: str, lines: Iterable[str], style: str = "") -> None:
    section(title, map(_short, _first(list(lines))), style)


def _first(lines: Sequence[str]) -> list[str]:
    return [*lines[:MOST_ITEMS], *_rest(lines)]


def _rest(items: Sequence[object]) -> list[str]:
    return [f"and {len(items) - MOST_ITEMS} more; --json lists them all"] if len(items) > MOST_ITEMS else []


def _short(line: str) -> str:
    """Flags at the end of a line are there to be copied, so their values are shown in full or not at all."""
    if len(line) <= MOST_CHARACTERS:
        return line
    flags = re.search(r"( --[\w-]+) \S.*", line)
    kept = min(flags.end(1), MOST_CHARACTERS) if flags else MOST_CHARACTERS
    return f"{line[:kept]} ... (too long to show here; --json prints all of it)"
