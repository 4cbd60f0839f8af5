"""The flags that every command on a model shares, and how such a command ends."""

from __future__ import annotations

import functools
import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from rkpatch import terminal
from rkpatch.cli import report_view
from rkpatch.cli.recipes import use_recipe
from rkpatch.errors import UsageError
from rkpatch.io.writer import check_destination
from rkpatch.job.report import Report, Unfit
from rkpatch.options.parsing import PARSERS
from rkpatch.pipeline.registry import Registry


def _flag(name: str, metavar: str | None, panel: str, text: str) -> Any:
    return typer.Option(*name.split(), metavar=metavar, rich_help_panel=panel or None, help=text, show_default=False)


MODEL, DATA, RULES = "The model", "Samples", "Rules"
Texts = list[str] | None
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]  # MODEL
JsonFlag = Annotated[bool, _flag("--json", None, "", "Print the same facts for a program.")]  # --json
PluginFlag = Annotated[
    list[Path] | None, _flag("--plugin", "FILE", RULES, "A .py plugin, or ONNX functions.")
]  # --plugin


def shared_flags(
    target: Annotated[str, _flag("--target -t", "CHIP", "", "A chip, `onnx`, or a profile. See `rkpatch targets`.")],
    toolkit_version: Annotated[
        str | None, _flag("--toolkit-version", "V", "", "Default: the installed release, else the newest.")
    ] = None,
    precision: Annotated[str | None, _flag("--precision", "P", "", "fp16, int8, ...")] = None,
    input_shape: Annotated[Texts, _flag("--input-shape", "NAME:1,3,48,320", MODEL, "Pin an input's shape.")] = None,
    input_value: Annotated[
        Texts, _flag("--input-value", "NAME:V", MODEL, "Freeze an input: numbers or a .npy.")
    ] = None,
    outputs: Annotated[Texts, _flag("--outputs", "A,B", MODEL, "Cut the graph at these tensors.")] = None,
    opset: Annotated[int | None, _flag("--opset", "N", MODEL, "Default: its own, or the target's highest.")] = None,
    batch_agnostic: Annotated[bool, _flag("--batch-agnostic", None, MODEL, "Make it hold for any batch.")] = False,
    split: Annotated[bool, _flag("--split", None, MODEL, "Give the host what the NPU cannot run.")] = False,
    dataset: Annotated[Path | None, _flag("--dataset", "PATH", DATA, "A folder, or a list of samples.")] = None,
    mean: Annotated[Texts, _flag("--mean", "R,G,B", DATA, "Subtracted from pixels of 0 to 255.")] = None,
    std: Annotated[Texts, _flag("--std", "R,G,B", DATA, "Pixels are then divided by it.")] = None,
    channel_mean_value: Annotated[
        str | None, _flag("--channel-mean-value", "'R G B STD'", DATA, "Both, as the older toolkits spell them.")
    ] = None,
    channel_order: Annotated[str, _flag("--channel-order", "rgb|bgr", DATA, "What the model takes.")] = "rgb",
    resize: Annotated[str, _flag("--resize", "stretch|letterbox", DATA, "How a picture is fitted.")] = "stretch",
    plugin: PluginFlag = None,
    only: Annotated[Texts, _flag("--only", "NAME", RULES, "Use only this rule or plugin.")] = None,
    skip: Annotated[Texts, _flag("--skip", "NAME", RULES, "Leave out this rule, pass or plugin.")] = None,
    force: Annotated[Texts, _flag("--force", "RULE", RULES, "Apply it wherever it matches.")] = None,
    allow_inexact: Annotated[Texts, _flag("--allow-inexact", "RULE", RULES, "Accept its error.")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", callback=use_recipe, is_eager=True, help="A recipe of flags.")
    ] = None,
    verbose: Annotated[bool, _flag("--verbose -v", None, "", "Trace why each rule fired or declined.")] = False,
    report: Annotated[Path | None, _flag("--report", "FILE.html", "", "Also write the facts as a page.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Only its signature is used."""


def model_command(function: Callable[..., Report]) -> Callable[..., None]:
    """Make a command of a function that returns a report.

    The function states its own flags, and gets the shared ones, with `progress`, in `**options`, as `apply` takes
    them. The command shows the report and sets the exit status.
    """
    shared = inspect.signature(shared_flags, eval_str=True).parameters
    own = inspect.signature(function, eval_str=True).parameters
    parameters = [item for item in (shared | own).values() if item.kind is not item.VAR_KEYWORD]

    @functools.wraps(function)
    def command(*, as_json: bool, verbose: bool, config: Path | None, report: Path | None, **given: Any) -> None:
        if config and given.get("output"):
            check_destination(given["output"], [config])
        if page := report:
            if page.suffix.lower() not in (".html", ".htm"):  # so that it can never be one of the run's other files
                raise UsageError(f"--report writes a page, so name an .html file, not {page}. For JSON, pass --json.")
            if given.get("output") and page.resolve() == given["output"].resolve():
                raise UsageError(f"--report and --output both name {page}. Give each its own file.")
            check_destination(page, [path for path in given.values() if isinstance(path, Path)])
        if verbose:
            _trace_rules()
        given |= {name: parse(given[name] or []) for name, parse in PARSERS.items() if name not in own}
        with terminal.progress() as progress:
            try:
                result = function(progress=progress, measure_layers=bool(page), **given)
            except Unfit as failure:
                result = failure.report
        if page:
            Registry().function("write_page")(result, page)
            result.companions.append(str(page))
        if as_json:
            print(result.to_json())
        else:
            report_view.show(result)
        raise typer.Exit(0 if result.ok else 1)

    command.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    command.__annotations__ = {item.name: item.annotation for item in parameters}
    return command


class _TraceHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.say(self.format(record), "dim", stderr=True)


def _trace_rules() -> None:
    log = logging.getLogger("rkpatch")
    log.setLevel(logging.DEBUG)
    log.handlers = [_TraceHandler()]
