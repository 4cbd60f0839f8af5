"""The hooks: what a plugin can add, and the moments at which it can take part in a run."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node, Value
from rkpatch.job.commands import Command
from rkpatch.job.job import Companion, Job
from rkpatch.job.passes import Pass
from rkpatch.job.report import Report, Section
from rkpatch.options.flag import Flag
from rkpatch.options.options import Options
from rkpatch.plugin.plugin import hookspec
from rkpatch.rewrite.records import Rewrite
from rkpatch.rewrite.rules import Rule
from rkpatch.target.findings import Check, Timer
from rkpatch.target.target import Target
from rkpatch.verify.model import Samples


@hookspec
def rkpatch_rules() -> Iterable[Rule]:
    """Rules, in the order in which to try them."""


@hookspec
def rkpatch_passes() -> Iterable[Pass]:
    """Passes over the whole graph."""


@hookspec
def rkpatch_flags() -> Iterable[Flag]:
    """Flags for `check`, `apply`, `build` and other commands on a model. Each works in recipes and from Python too."""


@hookspec
def rkpatch_sections(report: Report) -> Iterable[Section]:
    """Further facts for the terminal, the page and the JSON."""


@hookspec
def rkpatch_targets() -> Iterable[Target | Path]:
    """Targets, one for each chip and release of its toolkit. A profile's path may extend a bundled target."""


@hookspec
def rkpatch_checks(target: Target) -> Iterable[Check]:
    """Checks for what this target's tables cannot say: each is given a node, and yields findings."""


@hookspec(firstresult=True)
def rkpatch_timer(target: Target, precision: str) -> Timer | None:
    """A function that estimates a node's milliseconds on this target. Without one, no rule `for_speed` is tried."""


@hookspec
def rkpatch_backends() -> Iterable[Any]:
    """Vendors' compilers, each a `rkpatch_build.Backend`."""


@hookspec
def rkpatch_diagnoses() -> Iterable[Any]:
    """Known errors in vendors' logs, each a `rkpatch_build.Diagnosis`."""


@hookspec
def rkpatch_commands() -> Iterable[Command]:
    """Further commands."""


@hookspec(firstresult=True)
def rkpatch_read_profile(path: Path, find: Callable[[str], Target]) -> Target | None:
    """The target that a file describes. `find` gives another target by its name."""


@hookspec
def rkpatch_addhooks() -> Iterable[object]:
    """Classes or modules with further hooks, under `@rkpatch.hookspec`. Call one as `job.plugins.hook.NAME(...)`."""


@hookspec
def rkpatch_configure(options: Options, files: Sequence[Path]) -> Mapping[str, Any] | None:
    """Before the work: raise `UsageError`, or return options to change. The run reads or writes `files`.

    It is called again where one command uses another.
    """


@hookspec(firstresult=True)
def rkpatch_prepare(graph: Graph, options: Options, prepare: Callable[[Graph, Options], Job]) -> Job | None:
    """Choose what is fitted to the target, such as a part of the model. The default is `prepare(graph, options)`."""


@hookspec(firstresult=True)
def rkpatch_dataset(inputs: Sequence[Value], options: Options, progress: Callable[[str], None]) -> Samples | None:
    """The samples for these graph inputs: a `rkpatch.Dataset`."""


@hookspec
def rkpatch_simplified(job: Job) -> None:
    """After the passes have first simplified the model, and before any rule."""


@hookspec
def rkpatch_rewritten(job: Job, rewrite: Rewrite, before: Sequence[Node], after: Sequence[Node]) -> None:
    """After each verified rewrite."""


@hookspec
def rkpatch_fitted(job: Job) -> None:
    """After the passes, the rules and the verification. The report has its verdict."""


@hookspec
def rkpatch_companions(job: Job) -> Iterable[Companion]:
    """Further files to write beside the output."""


@hookspec
def rkpatch_finish(report: Report, options: Options) -> None:
    """At the end of a command, whether or not the model fits."""
