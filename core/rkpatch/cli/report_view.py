"""Print a report for a person."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rkpatch.job.report import Obstacle, Report
from rkpatch.rewrite.records import Rewrite
from rkpatch.terminal import grouped, say, section, some

STYLES = {"blocker": "red", "cpu": "yellow", "bloat": "yellow"}


def show(report: Report) -> None:
    """The details first and the verdict last, where the eye rests."""
    mended = [obstacle for obstacle in report.obstacles if obstacle.mended_by]
    left = [obstacle for obstacle in report.obstacles if not obstacle.mended_by]
    section("Inputs and outputs", report.interface)
    if report.command == "check":
        _show_obstacles("Mended by `rkpatch apply`", mended)
    else:
        opset = [f"opset {report.opset_before} -> {report.opset_after}"] * (report.opset_before != report.opset_after)
        size = [f"{report.nodes_before} nodes -> {report.nodes_after}"] * (report.nodes_before != report.nodes_after)
        section("Changes", [*opset, *report.notes, *_describe_rewrites(report.rewrites), *size])
    _show_obstacles("Left", left)
    dropped = grouped(report.dropped, lambda item: item.name)
    section("Dropped", (f"{g[0].name} at {some([item.node for item in g])}: {g[0].why}" for g in dropped), "yellow")
    section("Rules that never fired", (f"{name}: {why}" for name, why in report.unused_rules.items()), "yellow")
    section("Warnings", report.warnings, "yellow")
    if report.verification.detail and (report.command != "check" or report.verification.status == "failed"):
        section("Verification", _describe_verification(report))
    for title, lines in report.sections():
        section(title, lines)
    written = (
        f" Wrote {report.output}{'' if report.ok else ' all the same, as --partial asks.'}" if report.output else ""
    )
    say(report.verdict + written, "bold green" if report.ok else "bold red")
    if report.companions:
        say(f"{'Also wrote' if report.output else 'Wrote'} {', '.join(report.companions)}")
    if report.next_step:
        say(report.next_step)


def _show_obstacles(title: str, obstacles: Sequence[Obstacle]) -> None:
    if obstacles:
        say(title, "bold")
    for group in grouped(obstacles, lambda item: (item.why, item.advice, *item.mended_by)):
        first = group[0]
        say(f"  {first.severity}: {first.why}", STYLES[first.severity])
        lines = [f"at {some([item.node for item in group])}"]
        lines += [f"mended by {', '.join(first.mended_by)}"] * bool(first.mended_by)
        lines += [f"tried {rule}: {why}" for rule, why in first.tried.items() if first.blocks]
        for line in filter(None, [*lines, first.advice]):
            say(f"    {line}")


def _describe_rewrites(rewrites: Sequence[Rewrite]) -> Iterator[str]:
    for group in grouped(rewrites, lambda item: (item.why, bool(item.unverified), *item.rules)):
        first, error = group[0], max(item.error or 0 for item in group)
        outcome = f"UNVERIFIED: {first.unverified}" if first.unverified else f"error {error:.1g}"
        outcome += f", INEXACT by {', '.join(first.inexact)}" * bool(first.inexact)
        yield f"{len(group)} x {first.op}: {', '.join(first.rules)} ({outcome})"
        yield f"  because {first.why}"


def _describe_verification(report: Report) -> Iterator[str]:
    verification = report.verification
    yield f"{verification.status}: {verification.detail}"
    for output in verification.outputs:
        if output.error is not None:
            yield f"{output.name} moved by at most {output.error:.1g} of its channel's largest value"
