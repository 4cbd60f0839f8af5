"""The main program of a backend's driver. It runs in a toolchain's own Python, which may be as old as 3.8.

`run_driver` copies this file beside the driver as `rkpatch_serving.py`, so it must import nothing from rkpatch.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any


def serve(convert: Callable[[dict[str, Any]], None]) -> None:
    """Convert the request that the command line names, or each of a list of them."""
    request = json.loads(Path(sys.argv[1]).read_text())
    if isinstance(request, list):
        _serve_each(convert, request)
    else:
        convert(request)


def fed_back(inputs: list[Any], outputs: list[Any] | None, feedback: list[list[int]]) -> list[Any]:
    """A trial's inputs with the states of the trial before. One whose own states are all zero starts a sequence."""
    if outputs is not None and any(inputs[x].any() for _, x in feedback):
        for y, x in feedback:
            inputs[x] = outputs[y].reshape(inputs[x].shape).astype(inputs[x].dtype)
    return inputs


def answer(start: Callable[[dict[str, Any]], Any]) -> None:
    """Serve a simulator. `start` is given the manifest, and each line of the input calls a method of its result."""
    import numpy as np

    request = json.loads(Path(sys.argv[1]).read_text())
    simulator = start(request)
    for line in sys.stdin:
        method, arguments = json.loads(line)
        with np.load("in.npz") as arrays:
            np.savez("out.npz", *getattr(simulator, method)(list(arrays.values()), *arguments))
        os.write(request["reply"], b".")
    os.killpg(0, signal.SIGKILL)  # rkpatch is gone, so this process ends its own group


def _serve_each(convert: Callable[[dict[str, Any]], None], tasks: list[dict[str, Any]]) -> None:
    """Each in a fork of its own, which leaves a log and an exit status in its folder."""
    running: dict[int, Path] = {}

    def reap() -> None:
        child, status = os.wait()
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        (running.pop(child) / "status").write_text(str(code))

    for number, task in enumerate(tasks, 1):
        print(f"Compiling {number} of {len(tasks)}")
        if len(running) >= min(len(os.sched_getaffinity(0)), 8):
            reap()
        child = os.fork()
        if child:
            running[child] = Path(task["folder"])
            continue
        try:
            os.chdir(task["folder"])
            log = os.open("log", os.O_WRONLY | os.O_CREAT)
            os.dup2(log, 1)
            os.dup2(log, 2)
            signal.alarm(int(task["seconds"]))
            convert(task)
            code = 0
        except SystemExit:
            code = 1
        except BaseException:
            traceback.print_exc()
            code = 1
        ctypes.CDLL(None).fflush(None)  # a compiler may buffer its error messages, whatever Python is told
        os._exit(code)
    while running:
        reap()
