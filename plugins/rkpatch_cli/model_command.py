"""A command on a model: its flags, and how it ends."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from rkpatch import CORE_FLAGS, Flag, Options, Registry, Report, Unfit, check_destination, run_command, terminal
from rkpatch_cli import report_view
from rkpatch_cli.recipes import use_recipe


def _annotation(flag: Flag) -> Any:
    names = filter(None, [flag.typed, flag.short])
    option = typer.Option(*names, metavar=flag.metavar, help=flag.help, rich_help_panel=flag.panel, show_default=False)
    return Annotated[flag.type | None, option]


ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]  # MODEL
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the same facts for a program.")]  # --json
PluginFlag: Any = _annotation(next(flag for flag in CORE_FLAGS if flag.name == "plugin"))  # --plugin


def model_command(function: Callable[..., Report]) -> Callable[..., None]:
    """Make a command of a function that returns a report.

    The function states its own flags, and gets the shared ones, with `progress`, in `**options`, as `apply` takes
    them. The command shows the report and sets the exit status.
    """
    return _ModelCommand(function)


class _ModelCommand:
    """Its signature is made when Typer asks for it, because only then are the plugins' flags known."""

    def __init__(self, function: Callable[..., Report]) -> None:
        functools.update_wrapper(self, function)
        self.__annotations__, self._function = {}, function
        self._own = _named_parameters(function)

    @property
    def _name(self) -> str:
        return next((item.name for _, item in Registry.current().commands if item.cli is self), self._function.__name__)

    @property
    def _flags(self) -> list[Flag]:
        name, flags = self._name, [*CORE_FLAGS, *Registry.current().flags]
        return [flag for flag in flags if flag.serves(name) and flag.name not in self._own]

    @property
    def __signature__(self) -> inspect.Signature:
        shared = {flag.name: _parameter(flag) for flag in self._flags if not flag.python_only}
        return inspect.Signature(list((shared | self._own | _named_parameters(self.__call__)).values()))

    def __call__(
        self,
        config: Annotated[
            Path | None,
            typer.Option(metavar="FILE.toml", callback=use_recipe, is_eager=True, help="A recipe of flags."),
        ] = None,
        verbose: Annotated[
            bool, typer.Option("--verbose", "-v", help="Trace why each rule fired or declined.")
        ] = False,
        as_json: JsonFlag = False,
        **given: Any,
    ) -> None:
        own = {name: given[name] for name in self._own}
        if config and own.get("output"):
            check_destination(own["output"], [config])
        if verbose:
            _trace_rules()
        shared = {flag.name: flag.read(given.get(flag.name)) for flag in self._flags}
        files = [path for path in (config, *own.values()) if isinstance(path, Path)]
        with terminal.progress() as progress, contextlib.redirect_stdout(sys.stderr):  # a plugin may print

            def work(options: Options) -> Report:
                return self._function(progress=progress, **own, **{name: getattr(options, name) for name in shared})

            try:
                report = run_command(self._name, Options(**{"target": "", **shared}), files, work)
            except Unfit as failure:
                report = failure.report
        if as_json:
            print(report.to_json())
        else:
            report_view.show(report)
        raise typer.Exit(0 if report.ok else 1)


def _named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    return {item.name: item.replace(kind=item.KEYWORD_ONLY) for item in parameters if item.kind is not item.VAR_KEYWORD}


def _parameter(flag: Flag) -> inspect.Parameter:
    default = inspect.Parameter.empty if flag.name == "target" else None
    return inspect.Parameter(flag.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=_annotation(flag))


class _TraceHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.say(self.format(record), "dim", stderr=True)


def _trace_rules() -> None:
    log = logging.getLogger("rkpatch")
    log.setLevel(logging.DEBUG)
    log.handlers = [_TraceHandler()]
