"""Run a vendor's software in a child process that ends when rkpatch does."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rkpatch import Progress, UsageError
from rkpatch_build.backend.interface import Task
from rkpatch_build.logs.log_parser import clean_log, last_error, last_line
from rkpatch_build.toolchain.exit_status import Exit

POLL_SECONDS = 0.05
PR_SET_PDEATHSIG = 1


def run_driver(
    python: Path, script: Path, request: Any, folder: Path, log: Path, seconds: float, on_output: Progress
) -> Exit:
    """Run a backend's script in a toolchain's Python. `rkpatch_serving.serve` hands it the request."""
    return run_process(driver_command(python, script, request, folder), folder, log, seconds, on_output)


def driver_command(python: Path, script: Path, request: Any, folder: Path) -> list[str]:
    """Put a script and its request into the folder in which the command is to run."""
    shutil.copy(Path(__file__).with_name("driver_main.py"), folder / "rkpatch_serving.py")
    (folder / "request.json").write_text(json.dumps(request, default=str))
    driver = shutil.copy(script, folder / "rkpatch_driver.py")  # away from modules that could shadow the vendor's
    # Unbuffered, C's output too, or an abort would lose the last lines.
    return [str(python), "-E", "-u", "-X", "utf8", str(driver), "request.json"]


def run_task(script: Path, task: Task, request: Any, phase: Callable[[str], str], greeting: str) -> Exit:
    """Run a driver on one task. `phase` reads its current step from log lines. It prints `greeting` as it starts."""
    doing = "starting"

    def on_output(text: str) -> None:
        nonlocal doing
        doing = phase(text) or doing
        task.progress(f"Compiling for {task.target.name}: {doing}")

    on_output("")
    ended = run_driver(task.toolchain.python, script, request, task.folder, task.log, task.seconds, on_output)
    if ended.status and greeting not in ended.log and ended.problem is None:
        raise UsageError(
            f"The toolkit at {task.toolchain.python} does not start: {last_error(ended.log)}. "
            f"Repair it, or run `rkpatch toolchain install {task.toolchain.name}`."
        )
    return ended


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
    return [_read_exit(task) for task in tasks]


def _read_exit(task: Task) -> Exit:
    """How the fork for one task ended. An alarm ends it at its timeout."""
    status = int((task.folder / "status").read_text())
    timed_out_after = task.seconds if status == -signal.SIGALRM else 0
    return Exit(status, clean_log(task.log.read_bytes()), timed_out_after=timed_out_after)


def run_process(command: Sequence[str], folder: Path, log: Path, seconds: float, on_output: Progress) -> Exit:
    """Run a command in `folder`, append its output to `log`, and tell `on_output` its latest lines now and then."""
    deadline, is_late = time.monotonic() + seconds, False
    ctypes.CDLL(None).malloc_trim(0)  # free what verification used: the child may need all there is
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
