"""The options of one run."""

# ruff: noqa: RUF009 (each call makes a field)

from __future__ import annotations

import copy
import dataclasses
import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rkpatch.errors import UsageError
from rkpatch.extras import extra_attribute
from rkpatch.options import parsing
from rkpatch.options.flag import Flag

PathLike = str | os.PathLike[str]  # a path
PerChannel = float | Sequence[float] | Mapping[str, Sequence[float]] | None  # for every picture input, or by name

MODEL, SAMPLES, RULES = "The model", "Samples", "Rules"


def _flag(metavar: str, help: str, type: Any = str, **more: Any) -> Any:
    return dataclasses.field(metadata={"metavar": metavar, "help": help, "type": type, **more})


def _names(metavar: str, help: str, panel: str = RULES) -> Any:
    return _flag(metavar, help, list[str], panel=panel, default=(), parse=parsing.names)


def _by_input(metavar: str, help: str, parse: Any) -> Any:
    return _flag(metavar, help, list[str], panel=MODEL, default={}, parse=parse)


@dataclasses.dataclass(frozen=True, init=False)
class Options:
    """The command line's flags, and the keywords of the Python functions. A plugin's flag is an attribute too.

    In `input_shape` and `input_value`, the name "" stands for the only input.
    """

    target: str = _flag("CHIP", "A chip, `onnx`, or a profile. See `rkpatch targets`.", short="-t")
    toolkit_version: str | None = _flag("V", "Default: the installed release, else the newest.")
    precision: str | None = _flag("P", "fp16, int8, ...")
    input_shape: Mapping[str, Sequence[int]] = _by_input("NAME:1,3,48,320", "Pin an input's shape.", parsing.shapes)
    input_value: Mapping[str, Any] = _by_input("NAME:V", "Freeze an input: numbers or a .npy.", parsing.values)
    outputs: Sequence[str] = _names("A,B", "Cut the graph at these tensors.", MODEL)
    opset: int | None = _flag("N", "Default: its own, or the target's highest.", int, panel=MODEL)
    dataset: PathLike | None = _flag("PATH", "A folder, or a list of samples.", Path, panel=SAMPLES)
    mean: PerChannel = _flag(
        "R,G,B", "Subtracted from pixels of 0 to 255.", list[str], panel=SAMPLES, parse=parsing.mean
    )
    std: PerChannel = _flag("R,G,B", "Pixels are then divided by it.", list[str], panel=SAMPLES, parse=parsing.std)
    channel_order: str = _flag("rgb|bgr", "What the model takes.", panel=SAMPLES, default="rgb", choices=("rgb", "bgr"))
    resize: str = _flag(
        "stretch|letterbox",
        "How a picture is fitted.",
        panel=SAMPLES,
        default="stretch",
        choices=("stretch", "letterbox"),
    )
    plugin: Sequence[PathLike] = _flag("FILE", "A .py plugin, or ONNX functions.", list[Path], panel=RULES, default=())
    only: Sequence[str] = _names("NAME", "Use only this rule or plugin.")
    skip: Sequence[str] = _names("NAME", "Leave out this rule, pass or plugin.")
    force: Sequence[str] = _names("RULE", "Apply it wherever it matches.")
    allow_inexact: Sequence[str] = _names("RULE", "Accept its error.")
    extra: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # the values of the plugins' flags

    def __init__(self, *, target: str, extra: Mapping[str, Any] | None = None, **keywords: Any) -> None:
        keywords["target"] = target
        for flag in CORE_FLAGS:
            object.__setattr__(self, flag.name, flag.checked(keywords.pop(flag.name, copy.copy(flag.default))))
        object.__setattr__(self, "extra", {**(extra or {}), **keywords})
        if not isinstance(self.input_shape, Mapping):
            raise UsageError('input_shape names its inputs, as in {"x": [1, 3, 8, 8]}; the name "" is the only one.')
        for name, shape in self.input_shape.items():
            if not all(isinstance(size, numbers.Integral) and size > 0 for size in shape):
                raise UsageError(f"The shape of {name or 'the input'} must be whole sizes of 1 or more, not {shape}.")

    def __getattr__(self, name: str) -> Any:
        return extra_attribute(self, name)

    def replace(self, **changes: Any) -> Options:
        """A copy with some values changed, which may be those of plugins' flags."""
        return dataclasses.replace(self, **changes)

    @property
    def files(self) -> list[Path]:
        """Those that the options name, which no output may replace."""
        named = (self.dataset, self.target, *self.plugin, *self.input_value.values())
        return [Path(item) for item in named if isinstance(item, (str, os.PathLike))]


_DECLARED = [field for field in dataclasses.fields(Options) if field.metadata]
CORE_FLAGS = [Flag(field.name, **field.metadata) for field in _DECLARED]  # one for each field of Options
