"""What the user asks for. The fields are the command line's flags, and the keywords of the Python functions."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rkpatch.errors import UsageError, suggest

PathLike = str | os.PathLike[str]
PerChannel = float | Sequence[float] | Mapping[str, Sequence[float]] | None  # for every picture input, or by name

CHOICES = {"channel_order": ("rgb", "bgr"), "resize": ("stretch", "letterbox")}


@dataclass(frozen=True, kw_only=True)
class Options:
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
    channel_order: str = "rgb"
    resize: str = "stretch"
    precision: str | None = None
    plugin: Sequence[PathLike] = ()
    only: Sequence[str] = ()
    skip: Sequence[str] = ()
    force: Sequence[str] = ()
    allow_inexact: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("outputs", "plugin", "only", "skip", "force", "allow_inexact"):
            if isinstance(value := getattr(self, name), (str, os.PathLike)):
                object.__setattr__(self, name, [value])
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise UsageError(f"--{name.replace('_', '-')} cannot be {value}{suggest(value, choices)}.")
