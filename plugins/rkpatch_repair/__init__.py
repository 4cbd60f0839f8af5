"""When a build fails, find the nodes at fault by compiling pieces, and build again with a limit for them."""

from collections.abc import Callable

import rkpatch
from rkpatch_build import Configuration, Draft
from rkpatch_repair import rounds
from rkpatch_repair.pieces import Cutter, tables_of
from rkpatch_repair.shrinking import Shrinker, suspects_of

__all__ = ["Cutter", "Shrinker", "suspects_of", "tables_of"]


@rkpatch.hookimpl
def rkpatch_flags() -> list[rkpatch.Flag]:
    help_ = "Builds after the first, each with what a failure has taught. Default: 4."
    return [rkpatch.Flag("max_repairs", help_, int, metavar="N", commands=["build"], panel="The compiler", default=4)]


@rkpatch.hookimpl
def rkpatch_check_build(config: Configuration) -> None:
    if config.options.max_repairs < 0:
        raise rkpatch.UsageError(f"--max-repairs must be 0 or more, not {config.options.max_repairs}.")


@rkpatch.hookimpl(trylast=True)
def rkpatch_repair(draft: Draft, draft_for: Callable[[rkpatch.Target], Draft]) -> Draft | None:
    return None if draft.config.backend.writes_kit else rounds.repair(draft, draft_for)


@rkpatch.hookimpl
def rkpatch_sections(report: rkpatch.Report) -> list[rkpatch.Section]:
    return list(rounds.sections(report))
