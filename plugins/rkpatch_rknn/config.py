"""What both of Rockchip's toolkits are told, and how their runtimes take tensors."""

from __future__ import annotations

from typing import Any

from rkpatch import UsageError
from rkpatch_build import TO_CHANNELS_LAST, Task, Variant

# Settings that rkpatch's own options decide, since verification must know them too.
OWN_SETTINGS = {
    "target_platform": "--target",
    "mean_values": "--mean",
    "std_values": "--std",
    "channel_mean_value": "--channel-mean-value",
    "quant_img_RGB2BGR": "--channel-order",
    "reorder_channel": "--channel-order",
    "quantized_dtype": "--precision",
    "dynamic_input": "--input-shape",
}


def check_settings(task: Task) -> None:
    if taken := OWN_SETTINGS.keys() & task.settings.keys():
        key = min(taken)
        raise UsageError(f"Set {key} with {OWN_SETTINGS[key]}, so that verification and the manifest know of it.")


def platform(task: Task) -> str:
    return task.target.settings.get("platform", task.target.name)


def normalization(variant: Variant) -> dict[str, list[list[float]]]:
    if not any(feed.std for feed in variant.feeds):
        return {}
    pairs = [(feed, feed.shape[1] if len(feed.shape) > 1 else 1) for feed in variant.feeds]
    return {
        "mean_values": [list(feed.mean or [0] * channels) for feed, channels in pairs],
        "std_values": [list(feed.std or [1] * channels) for feed, channels in pairs],
    }


def tensors(task: Task, types: dict[str, str]) -> dict[str, dict[str, Any]]:
    """The runtime takes a 4-D input with its second axis last, and gives outputs as ONNX has them."""
    found: dict[str, dict[str, Any]] = {}
    for value in task.graph.outputs:
        found[value.name] = {"layout": "NCHW" if value.rank == 4 else "as in ONNX", "dtype": types.get(value.name)}
    for feeds in zip(*(variant.feeds for variant in task.variants)):
        is_map = len(feeds[0].shape) == 4
        shapes = [[feed.shape[axis] for axis in TO_CHANNELS_LAST] if is_map else feed.shape for feed in feeds]
        facts = {"layout": "NHWC" if is_map else "as in ONNX", "dtype": types.get(feeds[0].name), "shape": shapes[0]}
        found[feeds[0].name] = facts | ({"shapes": shapes} if len(shapes) > 1 else {})
    return found
