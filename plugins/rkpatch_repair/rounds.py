"""The compiler in the loop: learn from each failed build, and build again with what was learnt."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import rkpatch
from rkpatch import Report, Section, Target, Unfit, terminal
from rkpatch_build import WRITE_A_RULE, Draft, Problem
from rkpatch_repair.learning import Fault, Learner, sample_for
from rkpatch_repair.lessons import Lessons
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
    draft, lessons, faults = first, Lessons(), list[Fault]()
    deadline, unsolved = time.monotonic() + options.timeout, list[Fault]()
    for _ in range(options.max_repairs if first.report.ok else 0):
        found = list(_faults(draft, deadline))
        unsolved = [fault for fault in found if not fault.lessons]
        more = sum((fault.lessons for fault in found), lessons)
        if unsolved or more == lessons:
            break
        try:
            retried = draft_for(more.taught(base))
        except Unfit:  # a rule fitted the piece, but not the same nodes among the others
            retried = None
        if retried is None or not retried.report.ok:
            unsolved = found
            break
        draft, lessons, faults = retried, more, [*faults, *found]
    _record(draft, base, lessons + Lessons(settings=draft.workarounds), faults, unsolved)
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
    repairs = [Repair(fault.problem.cause, _origins(fault), True) for fault in solved]
    if unsolved:
        fault, path = unsolved[0], Path(f"{draft.destination.path}.failing.onnx")
        rkpatch.check_model_destination(path, draft.destination.inputs)
        piece, real_weights = fault.shrinker.without_weights(fault.piece)
        rkpatch.save(piece, path)
        report.companions.append(str(path))
        repairs.append(Repair(fault.problem.cause, _origins(fault), False, str(path)))
        weights = "some of your weights" if real_weights else "random weights"
        advice = f"no rule avoids it; {path} is the least piece that fails, with {weights}; {WRITE_A_RULE}"
        _blame(draft, replace(fault.problem, node=fault.anchors[0].origin, advice=advice))
    extends = str(Path(given).absolute()) if given.lower().endswith(".toml") else given
    report.extra |= {"repairs": repairs, "learnt_profile": lessons.profile(base, extends) if lessons else ""}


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
