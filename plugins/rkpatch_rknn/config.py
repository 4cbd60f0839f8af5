"""What both of Rockchip's toolkits are told."""

from __future__ import annotations

from rkpatch import UsageError
from rkpatch_build import Task, Variant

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
BATCH_SIZE, LARGEST_BATCH = "rknn_batch_size", 64


def check_settings(task: Task) -> None:
    if taken := OWN_SETTINGS.keys() & task.settings.keys():
        key = min(taken)
        raise UsageError(f"Set {key} with {OWN_SETTINGS[key]}, so that verification and the manifest know of it.")
    if task.settings.get("inputs_yuv_fmt"):
        raise UsageError("inputs_yuv_fmt changes the inputs in a way that rkpatch cannot verify. Leave it out.")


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


def batch_size(task: Task) -> int:
    """The toolkit's `rknn_batch_size`: that many copies of the model, which the NPU's cores share."""
    size = task.settings.get(BATCH_SIZE, 1)
    if type(size) is not int or not 1 <= size <= LARGEST_BATCH:
        raise UsageError(f"--rknn-batch-size is a number of samples from 1 to {LARGEST_BATCH}, not {size!r}.")
    if size > 1 and task.target.settings.get("cores", 1) == 1:
        raise UsageError(f"{task.target.name} has one core, so a batch gains nothing. Leave out --rknn-batch-size.")
    if size > 1 and (len(task.variants) > 1 or not all(v.rank for v in (*task.graph.inputs, *task.graph.outputs))):
        raise UsageError("--rknn-batch-size needs one set of shapes, and no scalar input or output. Leave it out.")
    return size
