"""Turn a compiler's exit status and log into the problems of a build."""

from __future__ import annotations

import itertools
import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from rkpatch_build.backend.interface import Problem, Task
from rkpatch_build.logs.diagnoses import OUT_OF_MEMORY, REDUCE, Diagnosis, Log
from rkpatch_build.logs.log_parser import last_error, without_particulars

MOST_KINDS, MOST_SHOWN = 200, 10  # of error lines


@dataclass(frozen=True)
class Exit:
    """How a driver's process ended."""

    status: int  # a signal's number, negated, if one ended it
    log: str  # of this run alone
    peak_bytes: int = 0
    timed_out_after: float = 0

    @property
    def problem(self) -> Problem | None:
        """The problem, if the process timed out, ran out of memory or crashed."""
        if self.timed_out_after:
            advice = "if the model is large or the calibration slow, increase --timeout; otherwise the compiler hangs"
            return Problem(f"the compiler did not finish within {self.timed_out_after:g} s", advice, status="crash")
        if self.status == -signal.SIGKILL or (self.status and Log(self.log).diagnose([OUT_OF_MEMORY])):
            return Problem(
                f"{OUT_OF_MEMORY.cause}, at {self.peak_bytes / 1e9:.1f} GB", OUT_OF_MEMORY.advice, status="crash"
            )
        if self.status < 0:
            what = "".join(f": {text}" for text in re.findall(r"what\(\):\s+(.*)", self.log)[-1:])
            advice = f"this is a fault in the compiler; {REDUCE}"
            return Problem(
                f"the compiler crashed with {signal.Signals(-self.status).name}{what}",
                advice,
                status="crash",
                is_local=True,
            )
        return None


def problems_in(ended: Exit, task: Task, has_failed: bool) -> list[Problem]:
    """Why a driver wrote no file, or why the log makes its file useless."""
    known = [item for item in task.diagnoses if item.spoils or (has_failed and not item.is_warning)]
    matches = [match for match in Log(ended.log).diagnose(known) if match.diagnosis is not OUT_OF_MEMORY]
    matches = [match for match in matches if not (match.diagnosis.is_vague and ended.problem)]
    problems = [
        Problem(
            match.cause,
            match.diagnosis.advice,
            " or ".join(match.nodes(task.graph, task.target)[:3]),
            match.diagnosis.status,
            is_local=match.diagnosis.is_local,
        )
        for match in matches
    ]
    if has_failed and all(match.diagnosis.spoils for match in matches):
        refusal = Problem(f"the compiler refused the model: {last_error(ended.log)}", REDUCE, is_local=True)
        problems.append(ended.problem or refusal)
    return list(dict.fromkeys(problems))


def unknown_errors(log: str, error_line: str, diagnoses: Sequence[Diagnosis]) -> list[str]:
    """A warning for each kind of line that has the pattern `error_line`, and that no diagnosis knows."""
    kinds = {without_particulars(line): line for line in re.findall(error_line, log, re.MULTILINE)}
    unknown = (line for line in itertools.islice(kinds.values(), MOST_KINDS) if not Log(line).diagnose(diagnoses))
    return [
        f"The compiler logged an error that rkpatch does not know, so test the file on the board: {line.strip()[:300]}"
        for line in itertools.islice(unknown, MOST_SHOWN)
    ]
