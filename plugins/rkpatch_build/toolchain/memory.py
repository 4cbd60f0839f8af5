"""How much memory a compiler could take here."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

# For each version of cgroups: its mount, and the files with the limit, the use, and the page cache within that use.
CGROUPS = {
    "": ("", "memory.max", "memory.current", "file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
}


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
