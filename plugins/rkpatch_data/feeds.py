"""How a picture or an array becomes one input of a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from rkpatch import Options, UsageError, Value, suggest
from rkpatch_data.channel_mean_value import mean_and_std

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
LETTERBOX_GREY = 114  # as YOLO is trained


class OtherShape(ValueError):
    pass


@dataclass(frozen=True)
class Feed:
    """One input. Raw data is what a board's program passes: in the model's layout, before `(raw - mean) / std`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: str = "rgb"
    resize: str = "stretch"

    @property
    def channel_axis(self) -> int | None:
        """Where a picture's channels go, or None if this input cannot take a picture."""
        axes = {4: (1, 3), 3: (0, 2)}.get(len(self.shape), ())
        fitting = [axis for axis in axes if self.shape[axis] in MODES]
        return max(fitting, key=lambda axis: self.shape[axis] == 3, default=None)

    def normalize(self, raw: np.ndarray) -> np.ndarray:
        if self.mean is None or self.std is None:
            return raw.astype(self.dtype, copy=False)
        along = [-1 if axis == self.channel_axis else 1 for axis in range(raw.ndim)]
        mean, std = (np.array(values, np.float32).reshape(along) for values in (self.mean, self.std))
        return ((raw - mean) / std).astype(self.dtype, copy=False)

    def from_picture(self, path: Path) -> np.ndarray:
        if (axis := self.channel_axis) is None:
            raise ValueError(f"the input {self.name} has the shape {list(self.shape)}, which is not a picture's")
        height, width = [size for index, size in enumerate(self.shape) if index != axis][-2:]
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored)
        if picture.mode.startswith("I;16"):  # Pillow would clip these at 255
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        picture = picture.convert(MODES[self.shape[axis]])
        if self.resize == "letterbox":
            grey = f"rgb({LETTERBOX_GREY},{LETTERBOX_GREY},{LETTERBOX_GREY})"
            picture = ImageOps.pad(picture, (width, height), Image.Resampling.BILINEAR, grey)
        pixels = np.array(picture.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, -1)
        if self.channel_order == "bgr":
            pixels[..., :3] = pixels[..., 2::-1].copy()
        return np.ascontiguousarray(np.broadcast_to(np.moveaxis(pixels, -1, axis - len(self.shape)), self.shape))

    def from_array(self, array: np.ndarray) -> np.ndarray:
        if array.shape != self.shape and (1, *array.shape) != self.shape and not array.size == np.prod(self.shape) == 1:
            raise OtherShape(
                f"it has the shape {list(array.shape)}, but the input {self.name} takes {list(self.shape)}; "
                "save one sample in each file, in the model's own layout"
            )
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise ValueError("it holds NaN, infinity or something else that is not a number")
        if self.dtype.kind in "biu" and not np.array_equal(array, array.astype(self.dtype)):
            raise ValueError(f"its values do not fit the input {self.name}, which is {self.dtype}")
        if self.std and min(self.std) >= 32 and array.dtype.kind == "f" and 0 < np.abs(array).max() < 8:
            raise ValueError("it looks normalised already, and --mean and --std apply to it too; save it as 0 to 255")
        return array.reshape(self.shape)


def feeds_of(inputs: Sequence[Value], options: Options) -> list[Feed]:
    feeds = [Feed(v.name, v.shape, v.dtype, None, None, options.channel_order, options.resize) for v in inputs]
    channels = {f.name: f.shape[f.channel_axis] for f in feeds if f.channel_axis is not None and f.dtype.kind == "f"}
    mean, std = mean_and_std(options, channels)
    means, stds = _by_input(mean, channels, "--mean"), _by_input(std, channels, "--std")
    if any(value <= 0 for values in stds.values() for value in values):
        raise UsageError("--std must be above 0. For pictures scaled to between 0 and 1, it is 255.")
    for index, feed in enumerate(feeds):
        if given := means.get(feed.name) or stds.get(feed.name):
            zeros, ones = (0.0,) * len(given), (1.0,) * len(given)
            feeds[index] = replace(feed, mean=means.get(feed.name, zeros), std=stds.get(feed.name, ones))
    return feeds


def _by_input(given: Any, channels: Mapping[str, int], flag: str) -> dict[str, tuple[float, ...]]:
    if given is None:
        return {}
    if not channels:
        raise UsageError(f"{flag} is for pictures, and no input of this model is a picture of floats. Leave it out.")
    named = dict(given) if isinstance(given, Mapping) else {"": given}
    if "" in named:
        named = dict.fromkeys(channels, named.pop("")) | named
    result = {}
    for name, values in named.items():
        if name not in channels:
            raise UsageError(f"{flag} names {name}, which is not an input for pictures{suggest(name, channels)}.")
        numbers = np.ravel(values).astype(float)
        if len(numbers) not in (1, channels[name]) or not np.isfinite(numbers).all():
            raise UsageError(f"{flag} needs one number, or one for each of the {channels[name]} channels of {name}.")
        result[name] = tuple(np.broadcast_to(numbers, channels[name]).tolist())
    return result
