"""Check that there is enough free memory for a compiler."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from rkpatch import Graph, Report, Unfit
from rkpatch_build.backend.interface import Backend

# For each version of cgroups: its mount, and the files with the limit, the use, and the page cache within that use.
CGROUPS = {
    "": ("", "memory.max", "memory.current", "file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
}


def require_enough(backend: Backend, graph: Graph, samples: int, report: Report) -> None:
    """Raise `Unfit` with this report if the compiler would run out of memory."""
    values = [value for value in graph.values() if value.is_static and value.known_dtype is not None]
    weights = sum(value.nbytes for value in values if value.is_constant)
    largest = max((value.nbytes for value in values if not value.is_constant), default=0)
    needed, free = backend.memory_needed(weights, largest, samples), free_bytes()
    if needed > free:
        report.ok = False
        report.verdict = f"The compiler needs about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free."
        fewer = "use fewer samples, " if backend.memory_needed(weights, largest, 1) <= free else ""
        report.next_step = f"To go on, {fewer}free some memory or raise the limit; --ignore-memory tries anyway."
        raise Unfit(report)


def free_bytes() -> int:
    """The least of what the machine, the container and the process's own limits leave."""
    limits = (psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA))
    machine = psutil.virtual_memory().available + psutil.swap_memory().free
    return min([machine, *cgroup_headroom(), *(limit for limit in limits if limit > 0)])


def cgroup_headroom(own: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> Iterator[int]:
    """What is left under the limit of this process's group, and of each group above it."""
    for line in own.read_text().splitlines() if own.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller in CGROUPS:
            mount, limit, usage, cache = CGROUPS[controller]
            for group in (Path(path), *Path(path).parents):
                folder = root / mount / group.relative_to("/")
                with contextlib.suppress(OSError, ValueError):  # not visible from here, or "max"
                    cached = re.findall(rf"^{cache} (\d+)", (folder / "memory.stat").read_text(), re.MULTILINE)
                    yield int((folder / limit).read_text()) - int((folder / usage).read_text()) + sum(map(int, cached))
