"""How a picture or an array becomes one input of a model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rkpatch import UsageError, spell_shape
from rkpatch_data import pictures

BY_SHAPE = -1
LEAST_FOR_BYTES = 32  # a mean or a std from which the values are plainly not from 0 to 1
MULTIPLIER = 0.05  # below this, a std is the inverse of one


class OtherShape(ValueError):
    pass


def channel_axis_of(shape: Sequence[int | None]) -> int | None:
    axes = {4: (1, 3), 3: (0, 2)}.get(len(shape), ())
    return max((axis for axis in axes if shape[axis] in pictures.MODES), key=lambda a: shape[a] == 3, default=None)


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
    channel_axis: int | None = BY_SHAPE  # None if the input is not taken for a picture
    takes_bytes: bool = False  # whether a program passes pixels from 0 to 255

    def __post_init__(self) -> None:
        if self.channel_axis == BY_SHAPE:
            object.__setattr__(self, "channel_axis", channel_axis_of(self.shape))

    @property
    def normalizes_bytes(self) -> bool:
        """Whether the mean and the std are those for pixels from 0 to 255."""
        return LEAST_FOR_BYTES <= max((*(self.mean or ()), *(self.std or ())), default=0) <= 256

    @property
    def picture_size(self) -> tuple[int, ...]:
        """The height and the width."""
        return tuple(size for axis, size in enumerate(self.shape) if axis != self.channel_axis)[-2:]

    def describe(self) -> str:
        """What the input is taken for."""
        if (axis := self.channel_axis) is None:
            return "data, which is passed as it is"
        colours = "grey" if self.shape[axis] == 1 else self.channel_order.upper()
        layout = "last" if axis == len(self.shape) - 1 else "first"
        values = f"mean {_spell(self.mean)} and std {_spell(self.std)}" if self.mean and self.std else "no mean or std"
        return f"a picture: {colours}, channels {layout}, {values}"

    def normalize(self, raw: np.ndarray) -> np.ndarray:
        if self.mean is None or self.std is None:
            return raw.astype(self.dtype, copy=False)
        along = [-1 if axis == self.channel_axis else 1 for axis in range(raw.ndim)]
        mean, std = (np.array(values, np.float32).reshape(along) for values in (self.mean, self.std))
        return ((raw - mean) / std).astype(self.dtype, copy=False)

    def from_picture(self, path: Path) -> np.ndarray:
        if (axis := self.channel_axis) is None or not all(self.picture_size):
            raise ValueError(f"the input {self.name} has the shape {spell_shape(self.shape)}, which is not a picture's")
        pixels = pictures.read_picture(path, self.shape[axis])
        if pixels.dtype != np.uint8:
            pixels = self._from_deep(pixels)
        pixels = (pictures.letterbox if self.resize == "letterbox" else pictures.stretch)(pixels, *self.picture_size)
        if self.channel_order == "bgr":
            pixels[..., :3] = pixels[..., 2::-1].copy()
        pixels = pixels.round() if self.dtype.kind in "iu" else pixels
        shape = [size or 1 for size in self.shape]
        return self.from_array(np.broadcast_to(np.moveaxis(pixels, -1, axis - len(shape)), shape).copy())

    def _from_deep(self, pixels: np.ndarray) -> np.ndarray:
        """A picture of more than 8 bits keeps its values, unless the input wants them from 0 to 255."""
        peak = float(np.abs(pixels).max())
        if self.normalizes_bytes or self.dtype == np.uint8 or (self.std is None and pixels.dtype == np.uint16):
            if (narrow := pictures.as_bytes(pixels)) is not None:
                return narrow
            if pixels.dtype.kind == "f" and peak <= 255:
                return pixels
        else:
            return pixels
        raise ValueError(
            f"it has more than 8 bits, with values up to {peak:g}, and it is not clear which is white; "
            "give the --std that your program divides these values by, 1 for none, or save the picture with 8 bits"
        )

    def from_array(self, array: np.ndarray) -> np.ndarray:
        shape = self._fitted(array.shape)
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise ValueError("it holds NaN, infinity or something else that is not a number")
        if self.dtype.kind in "biu" and not np.array_equal(array, array.astype(self.dtype)):
            raise ValueError(f"its values do not fit the input {self.name}, which is {self.dtype}")
        if self.std and min(self.std) >= LEAST_FOR_BYTES and array.dtype.kind == "f" and _looks_normalized(array):
            raise ValueError("it looks normalised already, and --mean and --std apply to it too; save it as 0 to 255")
        if array.dtype == np.uint8:
            self.check_suits_bytes()
        return array.reshape(shape)

    def _fitted(self, given: tuple[int, ...]) -> tuple[int, ...]:
        """The array's shape, with the batch axis if that is left out. A size of None takes any."""
        for shape in (given, (1, *given), (1,) * len(self.shape) if math.prod(given) == 1 else given):
            if len(shape) == len(self.shape) and all(own in (None, size) for own, size in zip(self.shape, shape)):
                return shape
        raise OtherShape(
            f"it has the shape {list(given)}, but the input {self.name} takes {spell_shape(self.shape)}; "
            "save one sample in each file, in the model's own layout"
        )

    def check_suits_bytes(self) -> None:
        """Refuse a mean or a std that is meant for pixels from 0 to 1, or as a factor."""
        if self.mean is None or self.std is None:
            return
        mean, std = np.array(self.mean), np.array(self.std)
        is_unit_mean = 0 < mean.max() < 1
        if std.max() >= 1 and not is_unit_mean:
            return
        if std.max() < MULTIPLIER:
            std = np.round(1 / std, 1)
        elif std.max() <= 1:
            std = 255 * std
        raise UsageError(
            f"--mean and --std apply to pixels from 0 to 255, and --std divides. For the input {self.name}, "
            f"write --mean {_spell(255 * mean if is_unit_mean else mean)} --std {_spell(std)}"
        )


def _looks_normalized(array: np.ndarray) -> bool:
    return bool(0 < np.abs(array).max(initial=0) < 8)


def _spell(numbers: Sequence[float] | np.ndarray) -> str:
    return ",".join(f"{number:.6g}" for number in (numbers if len(set(numbers)) > 1 else numbers[:1]))
