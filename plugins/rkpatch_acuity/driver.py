"""Runs in acuitylite's own Python, and uses only its public API."""

from __future__ import annotations

import gc
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rkpatch_serving import fed_back, serve

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")  # TensorFlow reads these on import
warnings.simplefilter("ignore", DeprecationWarning)

from acuitylib.interface.exporter import OvxlibExporter  # noqa: E402
from acuitylib.interface.importer import OnnxLoader  # noqa: E402
from acuitylib.interface.inference import Inference  # noqa: E402
from acuitylib.interface.quantization import Quantization  # noqa: E402

Task = dict[str, Any]


def announce(phase: str) -> None:
    print(f"\nrkpatch: {phase}")


def load(task: Task) -> Any:
    announce("loading")
    columns = {"inputs": "name", "input_size_list": "shape", "input_dtype_list": "type"}
    return OnnxLoader(task["model"]).load(
        outputs=task["outputs"], **{key: [feed[field] for feed in task["inputs"]] for key, field in columns.items()}
    )


def read(task: Task, files: list[str]) -> dict[str, np.ndarray]:
    sample = {}
    for feed, path in zip(task["inputs"], files):
        array = np.load(path)
        if feed["std"] is not None:
            array = (array - np.array(feed["mean"], np.float32)) / np.array(feed["std"], np.float32)
        sample[feed["name"]] = array.astype(feed["dtype"])
    return sample


def run(net: Any, task: Task, trials: list[dict[str, Any]]) -> None:
    session = Inference(net)
    session.build_session()
    outputs = None
    for number, trial in enumerate(trials, 1):
        announce(f"running {number}/{len(trials)}")
        sample = read(task, trial["inputs"])
        inputs = fed_back(list(sample.values()), outputs, task["feedback"])
        outputs = session.run_session(dict(zip(sample, inputs)))[1]
        np.savez(trial["result"], *outputs)


def quantize(net: Any, task: Task) -> None:
    def samples() -> Iterator[dict[str, np.ndarray]]:
        for number, files in enumerate(task["calibration"], 1):
            announce(f"calibrating {number}/{len(task['calibration'])}")
            yield read(task, files)

    # Left to itself, it stops after the first sample.
    quantization = Quantization(net)
    quantization.quantize(input_generator_func=samples, iterations=len(task["calibration"]), **task["quantize"])
    layers = {name.rpartition("_")[0]: name for name in net.get_layers()}  # each is named after its result
    for edit in task["scale_edits"]:
        if all(name in layers for name in (*edit["tensors"], *edit["weighted"])):  # else the toolkit has merged some
            edit_scales(quantization, layers, edit)


def edit_scales(quantization: Any, layers: dict[str, str], edit: dict[str, Any]) -> None:
    def parameters(tensor: str, port: str) -> dict[str, Any]:
        try:
            found: dict[str, Any] = quantization.get_quant_params(f"{layers[tensor]}:{port}") or {}
        except Exception:  # it is not quantized
            return {}
        return found if "zero_point" in found or "fl" in found else {}

    if not all(parameters(name, "out0") for name in edit["tensors"]):
        return
    old = [parameters(name, "out0") for name in edit["sources"]]
    if "fl" not in old[0]:
        first = 0 if old[0]["qtype"] == "u8" else -128
        ends = np.array([(np.array([first, first + 255]) - each["zero_point"]) * each["scale"] for each in old])
        low, high = np.array([ends.min(), ends.max()]) * edit["shares"]
        scale = float(high - low) / 255
        new = {"scale": scale, "zp": first - round(low / scale)}
    elif len(old) > 1:  # fixed point is not clipped
        new = {"fl": min(each["fl"] for each in old)}
    else:
        return
    for name in edit["tensors"]:
        quantization.set_quant_params(f"{layers[name]}:out0", new)
    for name in edit["weighted"]:  # the scale of a bias is the product of the other two
        if (weights := parameters(name, "weight")) and parameters(name, "bias"):
            bias = (
                {"fl": new["fl"] + weights["fl"]}
                if "fl" in new
                else {"scale": new["scale"] * weights["scale"], "zp": 0}
            )
            quantization.set_quant_params(f"{layers[name]}:bias", bias)


def run_in_fork(work: Callable[[], None]) -> None:
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    if status := child.exitcode:
        if status < 0:
            os.kill(os.getpid(), -status)
        sys.exit(status)


def convert(task: Task) -> None:
    if task["quantize"]:
        # A network that has been run cannot always be quantized, and TensorFlow never gives its memory back.
        run_in_fork(lambda: run(load(task), task, task["float_trials"]))
        net = load(task)
        quantize(net, task)
        net.dump_quantize("model.quantize")
        run(net, task, task["trials"])
    else:
        run(net := load(task), task, task["float_trials"])
    gc.collect()
    announce("compiling")
    chip = Path("chip.txt").absolute()
    chip.write_text(task["chip"])  # the exporter reads its target from what it calls a licence
    packing = {"pack_nbg_only": True, "licence": str(chip)} if task["packs"] else {}
    OvxlibExporter(net).export(str(Path("nbg", "model").absolute()), **packing)


if __name__ == "__main__":
    announce("started")
    serve(convert)
