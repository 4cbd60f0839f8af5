"""The flags that every command on a model shares, and how such a command ends."""

from __future__ import annotations

import functools
import inspect
import logging
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from rkpatch import terminal
from rkpatch.errors import Unfit, UsageError
from rkpatch.recipes import use_recipe
from rkpatch.registry import Registry
from rkpatch.report import Report
from rkpatch.writing import check_destination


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
            terminal.show(result)
        raise typer.Exit(0 if result.ok else 1)

    command.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    command.__annotations__ = {item.name: item.annotation for item in parameters}
    return command


def parse_shape(text: str) -> tuple[str, list[int]]:
    """The name and the sizes in `NAME:1,3,48,320`."""
    name, _, sizes = text.rpartition(":")
    if not re.fullmatch(r"([1-9]\d*([,x][1-9]\d*)*)?", sizes := re.sub(r"[\s\[\]()]", "", sizes)):
        raise UsageError(f"Cannot read --input-shape {text}. Write sizes of 1 or more, as in NAME:1,3,224,224.")
    return name, [int(size) for size in re.findall(r"\d+", sizes)]


def _parse_value(text: str) -> tuple[str, Any]:
    found = re.fullmatch(r"(.+?):((?:[A-Za-z]:[\\/])?[^:]+)", text)  # a name may hold colons, and a path a drive
    if not found:
        raise UsageError(f"Cannot read --input-value {text}. Write NAME:16000 or NAME:file.npy.")
    name, value = found.groups()
    if value.lower().endswith(".npy"):
        return name, Path(value)
    numbers = _numbers(value.lower().replace("true", "1").replace("false", "0"), "--input-value")
    return name, numbers[0] if len(numbers) == 1 else numbers


def _per_channel(flag: str) -> Callable[[list[str]], Any]:
    def parse(text: str) -> tuple[str, list[float]]:
        name, _, numbers = text.rpartition(":")
        return name, _numbers(numbers, flag)

    return lambda texts: _once_each(map(parse, texts), flag) or None


def _numbers(text: str, flag: str) -> list[Any]:
    words = re.split(r"[,\s]+", text.strip("[]() "))
    try:
        return [int(word) if word.lstrip("-").isdigit() else float(word) for word in words]
    except ValueError:
        raise UsageError(f"Cannot read {text} in {flag}. Write numbers with commas between them.") from None


def _once_each(pairs: Iterable[tuple[str, Any]], flag: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in pairs:
        if named.setdefault(name, value) != value:
            raise UsageError(f"{flag} is given twice for {name or 'the same input'}. Keep one.")
    return named


def _words(texts: list[str]) -> list[str]:
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]


PARSERS: dict[str, Callable[[list[Any]], Any]] = {
    "input_shape": lambda texts: _once_each(map(parse_shape, texts), "--input-shape"),
    "input_value": lambda texts: _once_each(map(_parse_value, texts), "--input-value"),
    "mean": _per_channel("--mean"),
    "std": _per_channel("--std"),
    "plugin": list,
    **dict.fromkeys(("outputs", "only", "skip", "force", "allow_inexact"), _words),
}


class _TraceHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.say(self.format(record), "dim", stderr=True)


def _trace_rules() -> None:
    log = logging.getLogger("rkpatch")
    log.setLevel(logging.DEBUG)
    log.handlers = [_TraceHandler()]
