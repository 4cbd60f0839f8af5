"""What a plugin can register."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from rkpatch.job.commands import Command
    from rkpatch.job.job import Pass
    from rkpatch.rewrite.rules import Rule
    from rkpatch.target.findings import Check
    from rkpatch.target.profiles import Target

hookspec = pluggy.HookspecMarker("rkpatch")
hookimpl = pluggy.HookimplMarker("rkpatch")  # marks a plugin's hook


@hookspec
def rkpatch_rules() -> Iterable[Rule]:
    """Rules, in the order in which to try them."""
    return ()


@hookspec
def rkpatch_passes() -> Iterable[Pass]:
    """Passes over the whole graph."""
    return ()


@hookspec
def rkpatch_targets() -> Iterable[Target | Path]:
    """Targets, one for each chip and release of its toolkit. A profile's path may extend a bundled target."""
    return ()


@hookspec
def rkpatch_checks(target: Target) -> Iterable[Check]:
    """Checks for what this target's tables cannot say: each is given a node, and yields findings."""
    return ()


@hookspec
def rkpatch_backends() -> Iterable[Any]:
    """Vendors' compilers, each a `rkpatch_build.Backend`."""
    return ()


@hookspec
def rkpatch_diagnoses() -> Iterable[Any]:
    """Known errors in vendors' logs, each a `rkpatch_build.Diagnosis`."""
    return ()


@hookspec
def rkpatch_commands() -> Iterable[Command]:
    """Further commands."""
    return ()
