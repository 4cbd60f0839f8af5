"""Which rules and passes the options ask for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from rkpatch.errors import UsageError, suggest
from rkpatch.job.passes import Pass, Stage
from rkpatch.options.options import Options
from rkpatch.pipeline.registry import Registry
from rkpatch.rewrite.rules import Rule

Named = TypeVar("Named", Rule, Pass)


def selected(items: Sequence[Named], options: Options) -> list[Named]:
    """What `--only` and `--skip` leave. `--only` keeps the passes that rules, or the target, cannot do without."""

    def is_in(item: Named, names: Sequence[str]) -> bool:
        return item.name in names or item.plugin in names

    def is_wanted(item: Named) -> bool:
        is_needed = isinstance(item, Pass) and (item.stage is Stage.SIMPLIFY or item.is_needed)
        return not options.only or is_needed or is_in(item, [*options.only, *options.force])

    return [item for item in items if is_wanted(item) and not is_in(item, options.skip)]


def check_names(options: Options, registry: Registry) -> None:
    rules = [rule.name for rule in registry.rules]
    anything = [*rules, *(item.name for item in registry.passes), *(item.name for item in registry.plugins)]
    for option, known in (("only", anything), ("skip", anything), ("force", rules), ("allow_inexact", rules)):
        for name in getattr(options, option):
            if name not in known:
                flag = f"--{option.replace('_', '-')}"
                raise UsageError(f"{flag} names {name}, which is unknown{suggest(name, known)}. See `rkpatch rules`.")
    if skipped := set(options.force) - {rule.name for rule in selected(registry.rules, options)}:
        raise UsageError(f"--force names {min(skipped)}, which --skip leaves out. Keep one of the two.")
