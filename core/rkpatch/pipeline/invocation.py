"""The start and the end of a command on a model, from the command line or from Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from rkpatch.job.report import Report, Section, Unfit
from rkpatch.options.options import Options
from rkpatch.pipeline.registry import Registry

R = TypeVar("R", bound=Report)

_is_running = ContextVar("is_running", default=False)


def run_command(name: str, options: Options, files: Iterable[Path], work: Callable[[Options], R]) -> R:
    """Call `work` with one registry and with the plugins' flags, between `rkpatch_configure` and `rkpatch_finish`.

    `files` are those that it reads or writes. If one command uses another, only the outer one's report is finished.
    """
    registry, is_inner = Registry.current(options.plugin), _is_running.get()
    options = registry.complete(options, None if is_inner else name)
    token = _is_running.set(True)
    try:
        with registry.in_use():
            for changes in registry.hook.rkpatch_configure(options=options, files=[*files, *options.files]):
                options = options.replace(**changes)
            if is_inner:
                return work(options)
            try:
                report = work(options)
            except Unfit as failure:
                _finish(failure.report, options, registry)
                raise
            _finish(report, options, registry)
            return report
    finally:
        _is_running.reset(token)


def _finish(report: Report, options: Options, registry: Registry) -> None:
    report.added_sections += [section for _, section in registry.gather("rkpatch_sections", Section, report=report)]
    registry.hook.rkpatch_finish(report=report, options=options)
    report.warnings += [problem for problem in registry.problems if problem not in report.warnings]
