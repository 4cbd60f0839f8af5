"""The compiler in the loop: learn from each failed build, and build again with what was learnt."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import rkpatch
from rkpatch import Report, Section, Target, Unfit, UsageError, terminal
from rkpatch_build import WRITE_A_RULE, Draft, Problem
from rkpatch_repair.learning import Fault, Learner, sample_for
from rkpatch_repair.lessons import Lessons
from rkpatch_repair.pieces import tables_of
from rkpatch_repair.shrinking import kind_of

MOST_KINDS = 4  # of problems that one round looks into
PIECE_SECONDS = 120  # for one run of the compiler on a small piece; a larger one gets its share of --timeout


@dataclass
class Repair:
    """One failure that a build has looked into."""

    cause: str
    nodes: list[str]  # of the least piece that fails, by their names in the user's model
    is_repaired: bool
    piece: str | None = None  # the file of that piece, if nothing avoids the failure


def repair(first: Draft, draft_for: Callable[[Target], Draft]) -> Draft:
    options, base = first.config.options, first.config.target
    draft, lessons, solved, unsolved = first, Lessons(), list[Fault](), list[Fault]()
    deadline = time.monotonic() + options.timeout
    try:
        for _ in range(options.max_repairs if first.report.ok else 0):
            unsolved = sorted(_faults(draft, deadline), key=lambda fault: bool(fault.lessons))
            more = sum((fault.lessons for fault in unsolved), lessons)
            if more == lessons or not all(fault.lessons for fault in unsolved):
                break
            # A rule may fit the piece, and not the same nodes among the others.
            if not (retried := draft_for(more.taught(base))).report.ok:
                break
            draft, lessons, solved, unsolved = retried, more, [*solved, *unsolved], []
    except Unfit:
        pass
    except UsageError as error:  # the build's own failure matters more
        draft.report.warnings.append(f"The search for the nodes at fault stopped: {error}")
    _record(draft, base, lessons + Lessons(settings=draft.workarounds), solved, unsolved)
    return draft


def _faults(draft: Draft, deadline: float) -> Iterator[Fault]:
    """One for each kind of problem in the first file that failed."""
    for planned, built in zip(draft.plan, draft.report.builds):
        if problems := {(kind_of(each), each.node): each for each in built.problems if each.is_local}:
            job, kinds = planned.jobs[0], set[str]()
            known = next(job.dataset.samples(1), None)
            sample = sample_for(job.graph, known or job.dataset.normalize(job.noise))
            learner = Learner(
                draft.config, max(PIECE_SECONDS, draft.config.options.timeout / 4), deadline, job.progress
            )
            for (kind, _), problem in problems.items():
                if kind not in kinds and len(kinds) < MOST_KINDS and time.monotonic() < deadline:
                    kinds.add(kind)
                    yield from filter(None, [learner.learn(job.graph, sample, problem)])
            return


def _record(draft: Draft, base: Target, lessons: Lessons, solved: list[Fault], unsolved: list[Fault]) -> None:
    report, given = draft.report, str(draft.config.options.target)
    left = {kind_of(problem) for problem in report.problems}
    repairs = [Repair(each.problem.cause, _origins(each), kind_of(each.problem) not in left) for each in solved]
    if unsolved:
        fault, path = unsolved[0], Path(f"{draft.destination.path}.failing.onnx")
        saved = _save_piece(fault, path, draft)
        repairs.append(Repair(fault.problem.cause, _origins(fault), False, str(path) if saved else None))
        advice = "; ".join(filter(None, ["no rule avoids it", saved, WRITE_A_RULE]))
        _blame(draft, replace(fault.problem, node=fault.anchors[0].origin, advice=advice))
    extends = str(Path(given).absolute()) if given.lower().endswith(".toml") else given
    report.extra |= {"repairs": repairs, "learnt_profile": lessons.profile(base, extends) if lessons else ""}


def _save_piece(fault: Fault, path: Path, draft: Draft) -> str:
    """Returns what to tell the user, or nothing if the file cannot be written, as when it is the model itself."""
    try:
        rkpatch.check_model_destination(path, draft.destination.inputs)
        piece, real_weights = fault.shrinker.without_weights(fault.piece)
        rkpatch.save(piece, path)
    except UsageError:
        return ""
    draft.report.companions.append(str(path))
    is_private = real_weights or tables_of(piece) or any(node.bodies or node.function for node in piece.nodes)
    return f"{path} is the least piece that fails, with {'some of your data' if is_private else 'random weights'}"


def _blame(draft: Draft, problem: Problem) -> None:
    """Put the problem that now has a node first, in the place of those that it explains."""
    built = next(built for built in draft.report.builds if any(each.is_local for each in built.problems))
    built.problems = [problem, *(each for each in built.problems if kind_of(each) != kind_of(problem))]


def _origins(fault: Fault) -> list[str]:
    return list(dict.fromkeys(node.origin for node in fault.piece.nodes))


def sections(report: Report) -> Iterator[Section]:
    if repairs := [each for each in report.extra.get("repairs", ()) if each.is_repaired]:
        lines = [f"at {terminal.some(each.nodes)}: {each.cause}" for each in repairs]
        yield Section("The compiler failed on these, so they were written in another way", lines)
    if profile := report.extra.get("learnt_profile"):
        yield Section("What was learnt. Save it as FILE.toml for --target, and please send it in", profile)
