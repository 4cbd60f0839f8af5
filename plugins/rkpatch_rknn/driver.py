"""Runs in the toolkit's own Python, which may be as old as 3.8, and uses only its public API."""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from rknn.api import RKNN
from rkpatch_serving import serve

LAYOUT_OPERATORS = {"Concat", "Reshape", "Transpose", "Split", "Slice", "exDataConvert"}


def must(status: int, step: str) -> None:
    if status:
        raise RuntimeError(f"{step} failed")


def load(task: dict[str, Any]) -> Any:
    rknn = RKNN(verbose=True)
    known = inspect.signature(rknn.config).parameters
    for key in task["config"]:  # `config` takes any keyword, so a misspelt one would do nothing
        if key not in known and key != "disable_rules":
            sys.exit(f"rkpatch: unknown setting {key}; known: {' '.join(name for name in known if name != 'kwargs')}")
    must(rknn.config(**task["config"]), "config")
    must(rknn.load_onnx(task["model"]), "load_onnx")
    return rknn


def build(task: dict[str, Any]) -> Any:
    if not task["float16"]:
        rknn = load(task)
        must(rknn.build(do_quantization=bool(task["dataset"]), dataset=task["dataset"]), "build")
        return rknn
    stem = Path(task["model"]).stem
    calibrated, edited = Path(f"{stem}.quantization.cfg"), Path("mixed_precision.cfg")
    if not calibrated.exists():  # an earlier attempt's calibration is reused
        first = load(task)
        must(first.hybrid_quantization_step1(dataset=task["dataset"]), "hybrid_quantization_step1")
        first.release()
        del first
    from ruamel.yaml import YAML

    yaml = YAML(typ="safe")  # the round-trip kind rounds the scales, which the toolkit refuses
    settings = yaml.load(calibrated)
    tensors = float16_tensors(onnx.load(f"{stem}.model", load_external_data=False).graph, set(task["float16"]))
    chosen = {name: "float16" for name in tensors if name in settings["quantize_parameters"]}
    settings["custom_quantize_layers"] = {**(settings["custom_quantize_layers"] or {}), **chosen}
    yaml.dump(settings, edited)
    rknn = RKNN(verbose=True)
    must(rknn.hybrid_quantization_step2(f"{stem}.model", f"{stem}.data", str(edited)), "hybrid_quantization_step2")
    return rknn


def float16_tensors(graph: Any, wanted: set[str]) -> list[str]:
    """The toolkit's own tensors for the wanted names. It adds suffixes to names, and inserts layout operators."""

    def is_ours(name: str) -> bool:
        return name in wanted or any(name[: cut.start()] in wanted for cut in re.finditer(r"[-_#]2?[a-z]", name))

    outputs = {value.name for value in graph.output}
    chosen: dict[str, None] = {}
    for node in graph.node:
        follows = node.op_type in LAYOUT_OPERATORS and any(name in chosen for name in node.input)
        if follows or any(map(is_ours, [node.name, *node.output])):
            chosen.update(dict.fromkeys(node.output))
    conversions = [node for node in graph.node if node.op_type == "exDataConvert"]
    # The toolkit places the conversions at graph inputs and outputs itself, and knows each by its outer name.
    inner = {name for node in conversions for name in (node.input if node.output[0] in outputs else node.output)}
    return [name for name in chosen if name not in inner]


def convert(task: dict[str, Any]) -> None:
    rknn = build(task)
    must(rknn.export_rknn(task["output"]), "export_rknn")
    must(rknn.init_runtime(), "init_runtime")
    for number, trial in enumerate(task["trials"], 1):
        print(f"I Simulating : {number}/{len(task['trials'])}")
        inputs = [np.load(path) for path in trial["inputs"]]
        np.savez(trial["result"], *rknn.inference(inputs, data_format=["nchw"] * len(inputs)))
    if task["analysis"]:
        with contextlib.suppress(Exception):  # the page then has an estimate
            rknn.accuracy_analysis(task["trials"][0]["inputs"], output_dir=task["analysis"])


if __name__ == "__main__":
    serve(convert)
