"""Run a vendor's software in a child process that ends when rkpatch does."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rkpatch import Progress, UsageError
from rkpatch_build.backend import Problem, Task
from rkpatch_build.diagnoses import OUT_OF_MEMORY, REDUCE, Log
from rkpatch_build.logs import clean_log, last_error, last_line

POLL_SECONDS = 0.05
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Exit:
    """How a driver's process ended."""

    status: int  # a signal's number, negated, if one ended it
    log: str  # of this run alone
    peak_bytes: int = 0
    timed_out_after: float = 0

    @property
    def problem(self) -> Problem | None:
        """The plain diagnosis of an end that was not the program's own choice."""
        if self.timed_out_after:
            advice = "if the model is large or the calibration slow, raise --timeout; otherwise the compiler hangs"
            return Problem(f"the compiler did not finish within {self.timed_out_after:g} s", advice, status="crash")
        if self.status == -signal.SIGKILL or (self.status and Log(self.log).diagnose([OUT_OF_MEMORY])):
            return Problem(
                f"{OUT_OF_MEMORY.cause}, at {self.peak_bytes / 1e9:.1f} GB", OUT_OF_MEMORY.advice, status="crash"
            )
        if self.status == -signal.SIGALRM:
            return Problem("the compiler hangs", REDUCE, status="crash")
        if self.status < 0:
            what = "".join(f": {text}" for text in re.findall(r"what\(\):\s+(.*)", self.log)[-1:])
            advice = f"this is a fault in the compiler; {REDUCE}"
            return Problem(
                f"the compiler crashed with {signal.Signals(-self.status).name}{what}", advice, status="crash"
            )
        return None


def run_driver(
    python: Path, script: Path, request: Any, folder: Path, log: Path, seconds: float, on_output: Progress
) -> Exit:
    """Run a backend's script in a toolchain's Python. `rkpatch_serving.serve` hands it the request."""
    shutil.copy(Path(__file__).with_name("serving.py"), folder / "rkpatch_serving.py")
    (folder / "request.json").write_text(json.dumps(request, default=str))
    driver = shutil.copy(script, folder / "rkpatch_driver.py")  # away from modules that could shadow the vendor's
    # Unbuffered, C's output too, or an abort would lose the last lines.
    command = [str(python), "-E", "-u", "-X", "utf8", str(driver), "request.json"]
    return run_process(command, folder, log, seconds, on_output)


def run_each(script: Path, tasks: Sequence[Task], requests: Sequence[dict[str, Any]]) -> list[Exit]:
    """Importing a toolkit takes far longer than a small build, so one process forks for each task."""
    python, folder = tasks[0].toolchain.python, tasks[0].folder.parent
    each = [{"folder": task.folder, "seconds": task.seconds, **request} for task, request in zip(tasks, requests)]
    seconds = sum(task.seconds for task in tasks) + 600
    ended = run_driver(
        python, script, each, folder, folder / "log", seconds, lambda text: tasks[0].progress(last_line(text))
    )
    if ended.status:
        raise UsageError(f"The toolkit at {python} stopped: {last_error(ended.log)}")
    return [Exit(int((task.folder / "status").read_text()), clean_log(task.log.read_bytes())) for task in tasks]


def problems_in(ended: Exit, task: Task, has_failed: bool) -> list[Problem]:
    """Why a driver wrote no file, or why the log makes its file useless."""
    known = [item for item in task.diagnoses if item.spoils or (has_failed and item.status not in ("cpu", "wrong"))]
    sightings = [seen for seen in Log(ended.log).diagnose(known) if seen.diagnosis is not OUT_OF_MEMORY]
    sightings = [seen for seen in sightings if not (seen.diagnosis.is_vague and ended.problem)]
    problems = [
        Problem(
            seen.cause,
            seen.diagnosis.advice,
            " or ".join(seen.nodes(task.graph, task.target)[:3]),
            seen.diagnosis.status,
        )
        for seen in sightings
    ]
    if has_failed and all(seen.diagnosis.spoils for seen in sightings):
        problems.append(ended.problem or Problem(f"the compiler refused the model: {last_error(ended.log)}", REDUCE))
    return list(dict.fromkeys(problems))


def run_process(command: Sequence[str], folder: Path, log: Path, seconds: float, on_output: Progress) -> Exit:
    """Run a command in `folder`, append its output to `log`, and tell `on_output` its latest lines now and then."""
    deadline, is_late = time.monotonic() + seconds, False
    ctypes.CDLL(None).malloc_trim(0)  # hand back what verification used: the child may need all there is
    with log.open("ab") as sink, log.open("rb") as tail:
        start = tail.seek(0, os.SEEK_END)
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder), "MALLOC_MMAP_THRESHOLD_": str(1 << 22)},
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            start_new_session=True,
            preexec_fn=_bind_to_parent,
        )
        try:
            # Wait without reaping, so that the group's number cannot pass to another process before the kill.
            while not os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if is_late := time.monotonic() > deadline:
                    break
                if text := clean_log(tail.read()[-(1 << 16) :]).strip():
                    on_output(text)
                time.sleep(POLL_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        tail.seek(start)
        return Exit(child.returncode, clean_log(tail.read()), usage.ru_maxrss * 1024, seconds if is_late else 0)


def _bind_to_parent() -> None:
    """Die with rkpatch even if that is killed outright, and leave no core dump."""
    import resource  # Windows has none, and runs no vendor's compiler

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
