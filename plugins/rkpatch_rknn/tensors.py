"""Each input and output as a program on the board passes or receives it, by Rockchip's manuals."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rkpatch import RESHAPES, Value
from rkpatch_build import TO_CHANNELS_LAST, Task
from rkpatch_data import Feed
from rkpatch_rknn import config, states, zero_copy
from rkpatch_rknn.log_parser import Stored

Facts = dict[str, Any]
KEEP_SCALE = RESHAPES | {"Identity", "Transpose"}
UNKNOWN = Stored("float32", None)


def describe(task: Task, stored: Mapping[str, Stored]) -> dict[str, Facts]:
    found = {value.name: _output(task, value, stored.get(value.name, UNKNOWN)) for value in task.graph.outputs}
    for feeds in zip(*(variant.feeds for variant in task.variants)):
        found[feeds[0].name] = _input(task, feeds, stored.get(feeds[0].name, UNKNOWN))
    calibration = json.loads(path.read_text()) if (path := task.folder / "ranges.json").exists() else None
    for value in (*task.graph.inputs, *task.graph.outputs):
        if (dtype := found[value.name]["npu_dtype"]) in ("int8", "int16") and value.dtype.kind == "f":
            found[value.name] |= _calibrated_scale(calibration, value.name, dtype) if calibration else _own_scale(value)
    return found


def _input(task: Task, feeds: Sequence[Feed], stored: Stored) -> Facts:
    """The runtime takes a 4-D input with its second axis last. Most chips convert floats on the CPU."""
    feed, is_map = feeds[0], len(feeds[0].shape) == 4
    is_converted = feed.dtype.kind == "f" and not zero_copy.is_needed(task)
    shapes = [_batched(task, _channels_last(each.shape) if is_map else each.shape) for each in feeds]
    facts: Facts = {
        "layout": "NHWC" if is_map else "as in ONNX",
        "dtype": "uint8" if feed.takes_bytes else "float32" if is_converted else stored.dtype,
        "npu_dtype": stored.dtype,
        "shape": shapes[0],
    }
    if len(shapes) > 1:
        return facts | {"shapes": shapes}
    if is_map:
        is_aligned = feed.shape[1] in (1, 3, 4)
        step = max(task.target.settings.get("row_alignment", 16) // np.dtype(stored.dtype).itemsize, 1)
        facts["w_stride"] = math.ceil(feed.shape[3] / step) * step if is_aligned else feed.shape[3]
    return facts


def _output(task: Task, value: Value, stored: Stored) -> Facts:
    facts: Facts = {"layout": "NCHW" if value.rank == 4 else "as in ONNX", "dtype": stored.dtype}
    facts["npu_dtype"] = stored.dtype
    if not value.is_static:
        return facts
    facts["shape"] = shape = _batched(task, value.shape)
    if zero_copy.is_needed(task):
        facts |= {"layout": "NHWC", "shape": _channels_last(shape)}
    if value.name in states.transposed(task):
        return facts | {"layout": "NHWC", "transposed": True}
    if (group := stored.channel_group) and value.rank == 4:
        facts["nc1hwc2_shape"] = [shape[0], math.ceil(shape[1] / group), *shape[2:], group]
    return facts


def _channels_last(shape: Sequence[int]) -> list[int]:
    return [shape[axis] for axis in TO_CHANNELS_LAST]


def _batched(task: Task, shape: Sequence[int]) -> list[int]:
    return [size * config.batch_size(task) for size in shape[:1]] + list(shape[1:])


def _calibrated_scale(calibration: Facts, name: str, dtype: str) -> Facts:
    """Calibration's own, unless the tensor was clipped or widened since."""
    entry = calibration["ranges"][calibration["stored_as"].get(name, name)]
    if entry["dtype"] == dtype and entry["scale"]:
        return {"scale": entry["scale"][0], "zero_point": entry["zero_point"][0]}
    low, high, limits = min(*entry["min"], 0), max(*entry["max"], 0), np.iinfo(dtype)
    scale = (high - low) / (limits.max - limits.min) or 1.0
    return {"scale": scale, "zero_point": limits.min - round(low / scale)}


def _own_scale(value: Value) -> Facts:
    """That of the model's nearest QuantizeLinear or DequantizeLinear. The NPU's integers are signed."""
    is_output = value.producer is not None
    node = value.producer if is_output else next(iter(value.readers), None)
    while node and node.op in KEEP_SCALE:
        node = node.inputs[0].producer if is_output else next(iter(node.output.readers), None)
    if node is None or node.op not in ("QuantizeLinear", "DequantizeLinear") or node.inputs[1].size > 1:
        return {}
    zero = node.inputs[2].values if len(node.reads) > 2 else np.uint8(0)
    return {"scale": node.inputs[1].values.item(), "zero_point": zero.item() - 128 * (zero.dtype == np.uint8)}
