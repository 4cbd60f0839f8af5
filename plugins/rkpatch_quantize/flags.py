"""The flags that accuracy control adds to `build`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rkpatch import Flag, UsageError, is_quantized
from rkpatch_build import Configuration, mixes


def _flag(name: str, help: str, type: Any, metavar: str, **more: Any) -> Flag:
    return Flag(name, help, type, metavar=metavar, commands=["build"], panel="Accuracy", **more)


FLAGS = [
    _flag("eval_dataset", "Samples to judge by. Default: a part of --dataset.", Path, "PATH"),
    _flag(
        "keep_float",
        "Keep these layers in 16 bits: a name or an operator, with * and ?.",
        list[str],
        "PATTERN",
        default=(),
    ),
    _flag("min_cosine", "The target, in place of the default one. 0 asks for plain int8.", float, "X"),
]


def check_options(config: Configuration) -> None:
    options, min_cosine = config.options, config.options.min_cosine
    if min_cosine is not None and not 0 <= min_cosine <= 1:
        raise UsageError(f"--min-cosine must be at least 0 and at most 1, such as 0.99, not {min_cosine}.")
    if config.backend.writes_kit and (min_cosine or options.eval_dataset):
        flag = "--min-cosine" if min_cosine else "--eval-dataset"
        raise UsageError(f"{flag} needs a simulator, and rkpatch cannot run {config.backend.package}. Leave it out.")
    if options.eval_dataset is not None and not Path(options.eval_dataset).exists():
        raise UsageError(f"Cannot find --eval-dataset {options.eval_dataset}. Check the path.")
    if options.keep_float and config.is_prequantized:
        raise UsageError("The model comes quantized, so its precisions are fixed. Leave out --keep-float.")
    if options.keep_float and is_quantized(config.precision) and not mixes(config.target, config.precision):
        raise UsageError(
            f"{config.target.name} cannot keep single layers out of {config.precision}. "
            "Leave out --keep-float, or choose a wider --precision."
        )
