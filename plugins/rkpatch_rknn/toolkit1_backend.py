"""The backend for rknn-toolkit 1.x. No registry has that toolkit, so it writes a folder for the user to run it on."""

from __future__ import annotations

import pprint
from pathlib import Path
from typing import Any

import numpy as np

from rkpatch import Graph, UsageError, is_quantized
from rkpatch_build import TO_CHANNELS_LAST, Backend, Compiled, Task
from rkpatch_rknn import config

DTYPES = {
    "uint8": "asymmetric_quantized-u8",
    "int8": "dynamic_fixed_point-i8",
    "dfp8": "dynamic_fixed_point-i8",
    "dfp16": "dynamic_fixed_point-i16",
}
# The other parameters of `config`, by the user guide of 1.7.5.
SETTINGS = (
    *("batch_size", "epochs", "need_horizontal_merge", "mmse_epoch", "optimization_level", "quantize_input_node"),
    *("merge_dequant_layer_and_output_node", "model_pruning", "force_builtin_perm"),
)
LARGEST_BATCH = 100  # the toolkit's default
BATCH_BYTES = 1 << 30  # for the tensors of one batch, all of which the quantizer holds at once

SCRIPT = '''"""Convert model.onnx with rknn-toolkit 1.7.5: python convert.py"""

import os
import sys

from rknn.api import RKNN

CONFIG = {config}


def must(status, step):
    if status != 0:
        sys.exit(step + " failed")


os.chdir(os.path.dirname(os.path.abspath(__file__)))
rknn = RKNN()
try:
    rknn.config(**CONFIG)
    must(rknn.load_onnx(model="model.onnx"), "load_onnx")
    must(rknn.build({build_arguments}), "build")
    must(rknn.export_rknn(export_path="model.rknn"), "export_rknn")
finally:
    rknn.release()
'''


class Rknn1(Backend):
    name, suffix, package = "rknn1", ".rknn", "rknn-toolkit"
    licence = "https://github.com/rockchip-linux/rknn-toolkit/blob/master/LICENSE"
    algorithms = ("normal", "mmse", "kl_divergence")
    releases = ()
    writes_kit, feeds_batches, joins_shapes = True, True, False

    def memory_needed(self, weight_bytes: int, largest_tensor_bytes: int, samples: int) -> int:
        return 0

    def compile(self, task: Task) -> Compiled:
        config.check_settings(task)
        self.refuse_other_settings(task, SETTINGS)
        (variant,), kit = task.variants, task.folder / "kit"
        (kit / "samples").mkdir(parents=True)
        for file in list(task.folder.glob(f"{task.model.name}*")):  # past 2 GB, its weights lie beside it
            file.rename(kit / file.name)
        settings: dict[str, Any] = {"target_platform": [config.platform(task)], **config.normalization(variant)}
        build_arguments, notes = "do_quantization=False", []
        if is_quantized(task.precision):
            lines = [" ".join(_add_sample(path, kit) for path in sample) for sample in variant.calibration]
            (kit / "dataset.txt").write_text("\n".join(lines) + "\n")
            batch = _batch_size(task, len(lines))
            settings |= {"quantized_dtype": DTYPES[task.precision], "quantized_algorithm": task.algorithm or "normal"}
            settings["batch_size"], build_arguments = batch, 'do_quantization=True, dataset="dataset.txt"'
            notes.append(f"the script calibrates on {len(lines)} samples, {batch} at a time")
        config_text = pprint.pformat(settings | dict(task.settings), sort_dicts=False).replace("\n", "\n" + " " * 9)
        (kit / "convert.py").write_text(
            SCRIPT.format(config=config_text, build_arguments=build_arguments), encoding="utf-8"
        )
        facts = {"min_runtime_version": task.toolchain.version}
        return Compiled(kit, notes=notes, tensors=_tensors(task), facts=facts)


def _tensors(task: Task) -> dict[str, dict[str, Any]]:
    """This toolkit keeps ONNX's layout, unless it is told to put a Transpose in front."""
    found: dict[str, dict[str, Any]] = {
        value.name: {"layout": "NCHW" if value.rank == 4 else "as in ONNX", "dtype": None}
        for value in task.graph.outputs
    }
    for feed in task.variants[0].feeds:
        layout = "as in ONNX" if len(feed.shape) != 4 else "NHWC" if task.settings.get("force_builtin_perm") else "NCHW"
        shape = [feed.shape[axis] for axis in TO_CHANNELS_LAST] if layout == "NHWC" else feed.shape
        found[feed.name] = {"layout": layout, "dtype": "uint8" if feed.takes_bytes else None, "shape": shape}
    return found


def _batch_size(task: Task, samples: int) -> int:
    size = task.settings.get("batch_size", calibration_batch(task.graph, samples) if task.takes_batches else 1)
    if type(size) is not int or size < 1:
        raise UsageError(f"batch_size is a number of samples, such as 8, not {size!r}. Correct --vendor-config.")
    if size > 1 and not task.takes_batches:
        raise UsageError(f"This model is correct only for one sample at a time, not for {size}. Leave batch_size out.")
    return size


def calibration_batch(graph: Graph, samples: int) -> int:
    """The largest that fits in memory, and leaves no sample over."""
    fitting = BATCH_BYTES // sum(v.nbytes for v in graph.values() if v.is_static and not v.is_constant)
    return next(size for size in range(max(1, min(fitting, LARGEST_BATCH)), 0, -1) if samples % size == 0)


def _add_sample(source: Path, kit: Path) -> str:
    """This toolkit reads a 4-D array as NHWC."""
    array, name = np.load(source), f"samples/{source.name}"
    np.save(kit / name, np.ascontiguousarray(array.transpose(TO_CHANNELS_LAST)) if array.ndim == 4 else array)
    return name
