"""What the user asks for."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rkpatch.errors import UsageError, suggest

PathLike = str | os.PathLike[str]  # a path
PerChannel = float | Sequence[float] | Mapping[str, Sequence[float]] | None  # for every picture input, or by name

CHOICES = {"channel_order": ("rgb", "bgr"), "resize": ("stretch", "letterbox")}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The command line's flags, and the keywords of the Python functions."""

    target: str
    input_shape: Mapping[str, Sequence[int]] = field(default_factory=dict)  # the name "" stands for the only input
    input_value: Mapping[str, Any] = field(default_factory=dict)  # a number, an array, or the path of a .npy file
    outputs: Sequence[str] = ()
    opset: int | None = None
    batch_agnostic: bool = False
    split: bool = False
    toolkit_version: str | None = None
    dataset: PathLike | None = None
    dataset_has_other_shapes: bool = False  # pass over arrays of another shape, as a build for several must
    mean: PerChannel = None
    std: PerChannel = None
    channel_mean_value: str | None = None  # both at once, as the older toolkits spell them: "128 128 128 128"
    channel_order: str = "rgb"
    resize: str = "stretch"
    precision: str | None = None
    measure_layers: bool = False  # find each layer's quantization error, for a page
    plugin: Sequence[PathLike] = ()
    only: Sequence[str] = ()
    skip: Sequence[str] = ()
    force: Sequence[str] = ()
    allow_inexact: Sequence[str] = ()

    @property
    def files(self) -> list[Path]:
        """Those that the options name, which no output may replace."""
        named = (self.dataset, self.target, *self.plugin, *self.input_value.values())
        return [Path(item) for item in named if isinstance(item, (str, os.PathLike))]

    def __post_init__(self) -> None:
        if not isinstance(self.input_shape, Mapping):
            raise UsageError('input_shape names its inputs, as in {"x": [1, 3, 8, 8]}; the name "" is the only one.')
        for name, shape in self.input_shape.items():
            if not all(isinstance(size, numbers.Integral) and size > 0 for size in shape):
                raise UsageError(f"The shape of {name or 'the input'} must be whole sizes of 1 or more, not {shape}.")
        for name in ("outputs", "plugin", "only", "skip", "force", "allow_inexact"):
            if isinstance(value := getattr(self, name), (str, os.PathLike)):
                object.__setattr__(self, name, [value])
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise UsageError(f"--{name.replace('_', '-')} cannot be {value}{suggest(value, choices)}.")
