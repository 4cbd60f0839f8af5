"""Tell which inputs are pictures, and give each its mean and std."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from rkpatch import ELEMENTWISE, Options, UsageError, Value, suggest
from rkpatch_data.channel_mean_value import CHANNEL_MEAN_VALUE, mean_and_std
from rkpatch_data.feeds import Feed, channel_axis_of
from rkpatch_data.pictures import MODES

TAKE_NCHW = {"AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "InstanceNormalization", "MaxPool"}
KEEP_LAYOUT = ELEMENTWISE | {"DequantizeLinear", "Pad", "QuantizeLinear", "Resize"}
SMALLEST_SIDE = 8


def feeds_of(
    inputs: Sequence[Value], options: Options, given_pictures: Collection[str], given_bytes: Collection[str]
) -> list[Feed]:
    """`given_pictures` names the inputs for which the dataset has picture files, and `given_bytes` arrays of uint8."""
    axes = {value: axis for value in inputs if (axis := _channel_axis(value)) is not None}
    channels = {value.name: value.shape[axis] for value, axis in axes.items() if value.dtype.kind == "f"}
    shown = {*given_pictures, *(v.name for v in axes if v.name in given_bytes and _looks_like_a_picture(v, axes[v]))}
    receivers = _receivers({v: axis for v, axis in axes.items() if v.name in channels}, options, shown)
    mean, std = mean_and_std(options, {name: channels[name] for name in receivers})
    means, stds = _by_input(mean, channels, receivers, "--mean"), _by_input(std, channels, receivers, "--std")
    if any(value <= 0 for values in stds.values() for value in values):
        raise UsageError("--std must be above 0. For pictures scaled to between 0 and 1, it is 255.")

    def feed_of(value: Value) -> Feed:
        name, numbers = value.name, means.get(value.name) or stds.get(value.name)
        is_picture = value in axes and (numbers or name in given_pictures or _is_plainly_a_picture(value, axes[value]))
        feed = Feed(name, value.shape, value.dtype, None, None, options.channel_order, options.resize, None)
        if numbers:
            feed = replace(feed, mean=means.get(name, (0.0,) * len(numbers)), std=stds.get(name, (1.0,) * len(numbers)))
        is_uint8 = value.info is not None and value.info.type.tensor_type.elem_type == onnx.TensorProto.UINT8
        takes_bytes = feed.normalizes_bytes or is_uint8
        return replace(feed, channel_axis=axes[value], takes_bytes=takes_bytes) if is_picture else feed

    return list(map(feed_of, inputs))


def _channel_axis(value: Value) -> int | None:
    """Where the input has a picture's channels, if it can hold one."""
    if (axis := _axis_read_as_channels(value)) is None:
        return channel_axis_of(value.shape)
    return axis if value.shape[axis] in MODES else None


def _axis_read_as_channels(value: Value) -> int | None:
    same_layout = [value] if value.rank == 4 else []
    for tensor in same_layout:
        for reader in tensor.readers:
            if reader.op in TAKE_NCHW and reader.inputs[0] is tensor:
                return 1
            if reader.op == "Transpose" and reader.arg("perm") == [0, 3, 1, 2]:
                return 3
            if reader.op == "Reshape" and reader.output.known_shape == tuple(value.shape[a] for a in (0, 3, 1, 2)):
                return 3
            if reader.op in KEEP_LAYOUT and reader.output not in same_layout:
                same_layout.append(reader.output)
    return None


def _looks_like_a_picture(value: Value, axis: int) -> bool:
    if value.rank != 4:
        return False
    is_large = min(size for index, size in enumerate(value.shape) if index not in (0, axis)) >= SMALLEST_SIDE
    return value.shape[axis] == 3 or (is_large and (axis == 1 or _axis_read_as_channels(value) == axis))


def _is_plainly_a_picture(value: Value, axis: int) -> bool:
    """By the model alone, so that no flag changes a picture's layout. Four heads of a cache are no RGBA."""
    return _looks_like_a_picture(value, axis) and (value.shape[axis] == 3 or _axis_read_as_channels(value) == axis)


def _receivers(axes: Mapping[Value, int], options: Options, given_pictures: Collection[str]) -> list[str]:
    """The inputs that get a mean or a std with no name. Raises if such numbers are given, and that is not clear."""
    rows = (options.extra.get(CHANNEL_MEAN_VALUE.name) or "").count("#") + 1
    if rows == len(axes) > 1:
        return [value.name for value in axes]
    given = {"--mean": options.mean, "--std": options.std}
    named = {name for numbers in given.values() if isinstance(numbers, Mapping) for name in numbers}
    likely = [v for v, axis in axes.items() if v.name in {*given_pictures, *named} or _looks_like_a_picture(v, axis)]
    likely = likely or list(axes)
    in_colour = [] if given_pictures else [value for value in likely if value.shape[axes[value]] == 3]
    sure = [value for value in likely if value.name in {*given_pictures, *named} or value in in_colour]
    is_alike = len({value.shape for value in likely}) == 1 and not sure  # such as a stereo pair in grey
    unclear = [] if is_alike else [value for value in likely if value not in sure]
    flags = [flag for flag, x in given.items() if x is not None and ("" in x if isinstance(x, Mapping) else True)]
    if options.extra.get(CHANNEL_MEAN_VALUE.name) and rows == 1:
        flags.append("--std")
    if flags and unclear:
        example = shlex.quote(f"{(sure or unclear)[0].name}:NUMBERS")
        raise UsageError(
            f"It is not clear whether the input {unclear[0]!r} is a picture, and so gets the mean and the std. "
            f"Put NAME: in front of the numbers for each picture, as in {flags[-1]} {example}"
        )
    return [value.name for value in likely]


def _by_input(
    given: Any, channels: Mapping[str, int], receivers: Sequence[str], flag: str
) -> dict[str, tuple[float, ...]]:
    if given is None:
        return {}
    if not channels:
        raise UsageError(f"{flag} is for pictures, and no input of this model is a picture of floats. Leave it out.")
    named = dict(given) if isinstance(given, Mapping) else {"": given}
    if "" in named:
        named = dict.fromkeys(receivers, named.pop("")) | named
    result = {}
    for name, values in named.items():
        if name not in channels:
            raise UsageError(f"{flag} names {name}, which is not an input for pictures{suggest(name, channels)}.")
        numbers = np.ravel(values).astype(float)
        if len(numbers) not in (1, channels[name]) or not np.isfinite(numbers).all():
            raise UsageError(f"{flag} needs one number, or one for each of the {channels[name]} channels of {name}.")
        result[name] = tuple(np.broadcast_to(numbers, channels[name]).tolist())
    return result
