"""A vendor's simulator in a child process that stays, so that a model is compiled once and run often."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rkpatch import Registry, UsageError
from rkpatch_build.backend.interface import find_backend
from rkpatch_build.logs.log_parser import clean_log, last_error
from rkpatch_build.toolchain.environments import choose_toolchain
from rkpatch_build.toolchain.process import driver_command

SECONDS = 3600  # for one call; the first includes the compilation


class Simulator:
    """Runs the source folder of a build. Its arrays are those that a board's Python program passes and receives."""

    def __init__(self, source: Path, manifest: Mapping[str, Any], registry: Registry) -> None:
        self.backend = find_backend(manifest["toolchain"], registry)
        if (script := self.backend.simulator) is None:
            raise UsageError(f"{self.backend.package} has no simulator here. Run the result of `rkpatch apply`.")
        self._python, self._script = choose_toolchain(self.backend, manifest["toolkit_version"]).python, script
        self._source, self._request = source, {**manifest, "source": source.absolute()}
        self._child: _Child | None = None

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.call("run", inputs)

    def call(self, method: str, inputs: Sequence[np.ndarray], *arguments: object) -> list[np.ndarray]:
        """Call a method of the backend's simulator."""
        child = self._child = self._child or _Child(self._python, self._script, self._request)
        try:
            np.savez(child.folder / "in.npz", *inputs)
            if not child.ask(json.dumps([method, arguments], default=str)):
                why = last_error(clean_log(child.log.read_bytes()))
                raise UsageError(f"The simulator stopped on {self._source}: {why} Check the inputs, or build again.")
            with np.load(child.folder / "out.npz") as outputs:
                return list(outputs.values())
        except BaseException:  # a late reply must not answer the next call
            self.close()
            raise

    def close(self) -> None:
        """End the process. The next call starts another."""
        if self._child:
            self._child.end()
        self._child = None


class _Child:
    """It ends when its input does, so it cannot outlive rkpatch."""

    def __init__(self, python: Path, script: Path, request: Mapping[str, Any]) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="rkpatch-"))
        self.log, (self._replies, reply) = self.folder / "log", os.pipe()
        with self.log.open("ab") as sink:
            self._process = subprocess.Popen(
                driver_command(python, script, {**request, "reply": reply}, self.folder),
                bufsize=0,
                cwd=self.folder,
                env=os.environ | {"TMPDIR": str(self.folder)},
                stdin=subprocess.PIPE,
                stdout=sink,
                stderr=sink,
                pass_fds=[reply],
                start_new_session=True,
            )
        os.close(reply)
        self.end = weakref.finalize(self, _end, self._process, self._replies, self.folder)

    def ask(self, line: str) -> bool:
        """Whether it has done what the line says."""
        assert self._process.stdin
        try:
            self._process.stdin.write(f"{line}\n".encode())
        except BrokenPipeError:
            return False
        if is_done := bool(select.select([self._replies], [], [], SECONDS)[0] and os.read(self._replies, 1)):
            os.truncate(self.log, 0)  # every run prints bars of progress
        return is_done


def _end(process: subprocess.Popen[bytes], replies: int, folder: Path) -> None:
    with process, contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # a toolkit may have started helpers
    os.close(replies)
    shutil.rmtree(folder, ignore_errors=True)
