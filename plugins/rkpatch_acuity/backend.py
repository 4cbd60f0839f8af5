"""The backend for VeriSilicon's acuitylite."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import rkpatch
from rkpatch import Graph, UsageError, is_quantized
from rkpatch_acuity.safe_names import with_plain_names
from rkpatch_acuity.scale_edits import scale_edits
from rkpatch_build import (
    Backend,
    Compiled,
    Exit,
    Layer,
    Problem,
    Release,
    Task,
    move_zero_points,
    names_of,
    node_behind,
    problems_in,
    run_each,
    run_task,
)
from rkpatch_data import Feed

DRIVER = Path(__file__).with_name("driver.py")
QUANTIZERS = {
    "uint8": {"quantizer": "asymmetric_affine", "qtype": "uint8"},
    "int8": {"quantizer": "asymmetric_affine", "qtype": "int8"},
    "dfp8": {"quantizer": "dynamic_fixed_point", "qtype": "int8"},
    "dfp16": {"quantizer": "dynamic_fixed_point", "qtype": "int16"},
}
SETTINGS = ("minimize_layer_error", "divergence_nbins", "divergence_first_quantize_bits")
TYPES = {"float32": "float", "bool": "bool8"}  # the others have NumPy's names
PHASE = re.compile(r"^rkpatch: (.*)", re.MULTILINE)
LAYER = re.compile(r"Process (\S+) \.\.\.\n.* Acuity output shape\((\w+)\).*\n.* type: (\w+(?:\(fake)?)")


class Acuity(Backend):
    name, suffix, package = "acuity", ".nb", "acuitylite"
    licence = "https://github.com/VeriSilicon/acuitylite/blob/main/LICENSE"
    algorithms = ("normal", "kl_divergence")
    # It imports torch and onnxruntime without asking for them.
    releases = (Release("6.57.1", "3.10", ("acuitylite==6.57.1", "torch==2.3.0", "onnxruntime==1.23.2")),)
    normalizes = joins_shapes = False
    simulator = Path(__file__).with_name("simulator.py")
    rehearses, clips, float_error = True, True, 5e-3

    def memory_needed(self, weight_bytes: int, largest_tensor_bytes: int, samples: int) -> int:
        # The peak is in packing the file, and samples come one at a time.
        return int(1.5e9 + 13 * weight_bytes + 20 * largest_tensor_bytes)

    def compile(self, task: Task) -> Compiled:
        if missing := [tool for tool in ("gcc", "make") if not shutil.which(tool)]:
            raise UsageError(f"acuitylite needs {' and '.join(missing)} to write a .nb file. Install build-essential.")
        self.refuse_other_settings(task, SETTINGS)
        plain = _with_plain_names(task)
        request = _request(plain)
        ended = run_task(DRIVER, plain, request, _phase, greeting="rkpatch: started")
        compiled = _read(ended, plain)
        if not compiled.problems:
            _collect(compiled, ended, task, plain.graph)
        compiled.settings = request["quantize"] or {}
        compiled.source = [*task.folder.glob(f"{plain.model.name}*"), *task.folder.glob("model.quantize")]
        return compiled

    def compile_each(self, tasks: Sequence[Task]) -> list[Compiled]:
        """Packing a .nb takes ten times as long as all else, so these are only exported. A probe is quantized too."""
        plain = [_with_plain_names(task) for task in tasks]
        export_only: dict[str, Any] = {"packs": False}
        if tasks[0].is_probe:
            export_only["quantize"] = QUANTIZERS.get(tasks[0].precision, QUANTIZERS["uint8"])
        exits = run_each(DRIVER, plain, [_request(task) | export_only for task in plain])
        return [_read(ended, task) for ended, task in zip(exits, plain)]


def _quantizes(task: Task) -> bool:
    return is_quantized(task.precision) and not task.is_prequantized


def _phase(text: str) -> str:
    return "".join(PHASE.findall(text)[-1:])


def _with_plain_names(task: Task) -> Task:
    """The toolkit writes a model's names into C, which it compiles and runs."""
    named = move_zero_points(task.graph, _unsigned) if task.is_prequantized else task.graph
    graph = with_plain_names(named)
    pairs = zip(named.values(), graph.values())
    clipping = {plain.name: task.clipping[value.name] for value, plain in pairs if value.name in task.clipping}
    rkpatch.save(graph, task.folder / "plain.onnx")
    names = {value.name: plain.name for value, plain in zip(named.values(), graph.values())}
    states = {names[y]: names[x] for y, x in task.states.items()}
    return replace(task, graph=graph, model=task.folder / "plain.onnx", clipping=clipping, states=states)


def _unsigned(zero: np.ndarray) -> np.ndarray:
    """This NPU has zero points only in uint8. Weights with a scale for each channel stay symmetric."""
    return (zero.astype(np.int16) + 128).astype(np.uint8) if zero.dtype == np.int8 and zero.size == 1 else zero


def _request(task: Task) -> dict[str, Any]:
    (variant,) = task.variants
    quantizes = _quantizes(task)
    trials = [{"inputs": sample, "result": path} for sample, path in zip(variant.trials, task.results[0])]
    return {
        "model": task.model.name,
        "chip": task.target.settings["chip"],
        "inputs": [_describe(feed, value.name) for feed, value in zip(variant.feeds, task.graph.inputs)],
        "outputs": [value.name for value in task.graph.outputs],
        "float_trials": [trials[0] | {"result": task.folder / "float.npz"}] if quantizes else trials,
        "trials": trials if quantizes else [trials[0] | {"result": task.folder / "quantized.npz"}],
        "calibration": variant.calibration,
        "quantize": quantizes
        and {**QUANTIZERS[task.precision], "algorithm": task.algorithm or "normal", **task.settings},
        "scale_edits": scale_edits(task.graph, task.clipping, task.states) if quantizes else [],
        "feedback": task.feedback,
        "packs": True,
    }


def _describe(feed: Feed, name: str) -> dict[str, Any]:
    along = [-1 if axis == feed.channel_axis else 1 for axis in range(len(feed.shape))]
    mean, std = (values and np.reshape(values, along).tolist() for values in (feed.mean, feed.std))
    dtype = feed.dtype.name
    return {
        "name": name,
        "shape": feed.shape,
        "dtype": dtype,
        "type": TYPES.get(dtype, dtype),
        "mean": mean,
        "std": std,
    }


def _read(ended: Exit, task: Task) -> Compiled:
    compiled = Compiled(peak_bytes=ended.peak_bytes)
    if ended.status:
        compiled.problems = problems_in(ended, task, has_failed=True)
    else:
        compiled.results = task.results
        first = task.folder / "float.npz" if _quantizes(task) else task.results[0][0]
        compiled.unquantized = None if task.is_prequantized else first
        with np.load(first) as results:
            for value, array in zip(task.graph.outputs, results.values()):
                if value.is_static and value.rank and array.shape != value.shape:
                    cause = f"the toolkit gives the shape {list(array.shape)} for {list(value.shape)}"
                    compiled.problems.append(
                        Problem(cause, node=node_behind(value.name, names_of(task.graph)), status="wrong")
                    )
    return compiled


def _collect(compiled: Compiled, ended: Exit, task: Task, plain: Graph) -> None:
    """The file, its layers, and the scales of its inputs and outputs."""
    file = task.folder / "nbg" / "network_binary.nb"
    if not (file.exists() and file.stat().st_size):
        compiled.problems = problems_in(ended, replace(task, graph=plain), has_failed=True)
        return
    compiled.file = file
    names = names_of(plain)
    found = {name: (op, dtype) for name, op, dtype in LAYER.findall(ended.log.rpartition("rkpatch: compiling")[2])}
    # The log has the types of the host's simulation.
    stored = {"float32(fake": QUANTIZERS.get(task.precision, {}).get("qtype", "uint8"), "float32": "float16"}
    compiled.layers = [
        Layer(node_behind(name, names), op, "npu", stored.get(dtype, dtype))
        for name, (op, dtype) in found.items()
        if op not in ("input", "output", "variable")
    ]
    meta = json.loads(file.with_name("nbg_meta.json").read_text())
    for side, ours, renamed in (
        ("Inputs", task.graph.inputs, plain.inputs),
        ("Outputs", task.graph.outputs, plain.outputs),
    ):
        for index, entry in enumerate(meta[side].values()):
            number = re.findall(r"n\d+_", entry["name"])[0]
            name = next(value.name for value, plain_value in zip(ours, renamed) if plain_value.name.startswith(number))
            compiled.tensors[name] = {"index": index, "layout": "as in ONNX", "shape": entry["shape"], **_scale(entry)}


def _scale(entry: dict[str, Any]) -> dict[str, Any]:
    """A value is `(stored - zero_point) * scale`, in fixed point too."""
    if not (found := entry.get("quantize")):
        return {"dtype": entry["dtype"]}
    dtype = {"u": "uint", "i": "int"}[found["qtype"][0]] + found["qtype"][1:]
    if "fl" in found:
        return {"dtype": dtype, "scale": 2.0 ** -found["fl"], "zero_point": 0, "fraction_bits": found["fl"]}
    return {"dtype": dtype, "scale": found["scale"], "zero_point": found["zero_point"]}
