"""Find and install the Python environments of vendors' compilers."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import uv

from rkpatch import Progress, Target, UsageError, suggest
from rkpatch_build.backend.interface import Backend, Release, Toolchain
from rkpatch_build.logs.log_parser import last_line
from rkpatch_build.toolchain.process import run_process

INSTALL_SECONDS = 4 * 3600
DRAFT = ".draft-"


def home() -> Path:
    return Path(os.environ.get("RKPATCH_HOME") or platformdirs.user_data_dir("rkpatch")).absolute() / "toolchains"


def variable(backend: Backend) -> str:
    return f"RKPATCH_{backend.name.upper()}_PYTHON"


def find_toolchains(backend: Backend) -> list[Toolchain]:
    """The user's own environment if they name one, and then the installed ones, newest first."""
    found = []
    if named := os.environ.get(variable(backend)):
        python = Path(shutil.which(named) or named).absolute()  # not resolved: a venv's Python is a link
        python = python / "bin" / "python" if python.is_dir() else python
        if (version := _version_in(python, backend.package)) is None:
            raise UsageError(
                f"{variable(backend)} is {named}, which is not a Python that has {backend.package}. "
                f"Correct it, or unset it and run `rkpatch toolchain install {backend.name}`."
            )
        found.append(Toolchain(backend.name, version, python, variable(backend)))
    for release in backend.releases:
        if (python := home() / f"{backend.name}-{release.version}" / "bin" / "python").exists():
            found.append(Toolchain(backend.name, release.version, python, "installed"))
    return found


def choose_toolchain(backend: Backend, version: str | None) -> Toolchain:
    if backend.writes_kit:
        raise _not_installable(backend)
    for toolchain in find_toolchains(backend):
        if version in (None, toolchain.version):
            return toolchain
    if not backend.releases:
        raise _not_installable(backend)
    command = f"rkpatch toolchain install {backend.name}" + (f" --version {version}" if version else "")
    raise UsageError(
        f"{' '.join(filter(None, [backend.package, version]))} is not installed. Run `{command}`, "
        f"or set {variable(backend)} to the Python of an environment that has it."
    )


def external_toolchain(target: Target) -> Toolchain:
    """A toolchain that only the user can run."""
    return Toolchain(target.toolchain, target.toolkit_version, Path("python"), "elsewhere")


def _not_installable(backend: Backend) -> UsageError:
    if backend.writes_kit:
        return UsageError(
            f"No registry has {backend.package}, so rkpatch cannot install or run it. "
            "`rkpatch build` writes a folder with a script to run where you have it."
        )
    return UsageError(f"rkpatch cannot install {backend.package}. Set {variable(backend)} to a Python that has it.")


@functools.cache
def _version_in(python: Path, package: str) -> str | None:
    ask = "import importlib.metadata, sys; print(importlib.metadata.version(sys.argv[1]))"
    try:
        answer = subprocess.run(
            [python, "-E", "-c", ask, package],
            capture_output=True,
            text=True,
            check=True,
            timeout=60,
            cwd=python.parent,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.strip().partition("+")[0] or None


def install(backend: Backend, version: str | None, progress: Progress) -> Toolchain:
    """Make the environment beside its place, and move it there only when it is complete."""
    if not backend.releases:
        raise _not_installable(backend)
    releases = {release.version: release for release in backend.releases}
    if (release := releases.get(version or backend.releases[0].version)) is None:
        raise UsageError(f"{backend.name} has no known release {version}{suggest(str(version), releases)}.")
    if sys.platform != "linux":
        raise UsageError(f"{backend.package} runs only on Linux. Use WSL or a container; `rkpatch apply` works here.")
    place = home() / f"{backend.name}-{release.version}"
    toolchain = Toolchain(backend.name, release.version, place / "bin" / "python", "installed")
    if toolchain.python.exists() and not any(home().glob(f"{DRAFT}*")):
        return toolchain
    try:
        with _install_lock(progress):
            for stale in home().glob(f"{DRAFT}*"):
                shutil.rmtree(stale, ignore_errors=True)
            if not toolchain.python.exists():  # the run that this one waited for may have made it
                with tempfile.TemporaryDirectory(prefix=DRAFT, dir=home()) as scratch:
                    draft = _make_environment(backend, release, Path(scratch), progress)
                    shutil.rmtree(place, ignore_errors=True)  # one whose base Python is gone
                    draft.rename(place)
    except OSError as error:
        raise UsageError(f"Cannot write {place}: {error.strerror}. Make room, or set RKPATCH_HOME.") from error
    return toolchain


@contextlib.contextmanager
def _install_lock(progress: Progress) -> Iterator[None]:
    """Wait for any other install. The lock ends with its process, so any draft found under it is from a killed run."""
    import fcntl  # Windows has none

    home().mkdir(parents=True, exist_ok=True)
    with (home() / ".lock").open("a") as lock:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            progress("Waiting for another install")
            time.sleep(0.2)
        yield


def _make_environment(backend: Backend, release: Release, scratch: Path, progress: Progress) -> Path:
    draft, overrides = scratch / "environment", scratch / "overrides.txt"
    overrides.write_text("".join(f"{name}; sys_platform == 'never'\n" for name in release.left_out))
    options = ["--compile-bytecode", "--overrides", overrides.name, "--python", str(draft)]
    for arguments in (
        ["venv", "--relocatable", "--no-project", "--python", release.python, str(draft)],
        ["pip", "install", *options, *release.requirements],
    ):
        ended = run_process(
            [uv.find_uv_bin(), *arguments],
            scratch,
            scratch / "log",
            INSTALL_SECONDS,
            lambda text: progress(f"Installing {backend.package}: {last_line(text)}"),
        )
        if ended.status:
            raise UsageError(
                f"Could not install {backend.package} {release.version}. It needs up to 8 GB of disk and "
                f"Python {release.python}; UV_DEFAULT_INDEX names a mirror. uv says:\n{ended.log[-1500:]}"
            )
    return draft
