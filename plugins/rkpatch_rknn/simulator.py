"""Compile a build's source folder again, and run it. This runs in the toolkit's own Python."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from rknn.api import RKNN
from rkpatch_serving import answer

CALIBRATED = ("model.model", "model.data", "model.quantization.cfg")


def must(status: int, step: str) -> None:
    if status:
        raise RuntimeError(f"{step} failed")


def as_nchw(inputs: list[np.ndarray]) -> list[np.ndarray]:
    return [np.ascontiguousarray(x.transpose(0, 3, 1, 2)) if x.ndim == 4 else x for x in inputs]


def save_each(inputs: list[np.ndarray]) -> list[str]:
    for number, array in enumerate(inputs):
        np.save(f"input{number}.npy", array)
    return [f"input{number}.npy" for number in range(len(inputs))]


class Simulator:
    def __init__(self, manifest: dict[str, Any]) -> None:
        self.manifest, self.source = manifest, Path(manifest["source"])
        self.compiled: dict[Any, Any] = {}

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        outputs: list[np.ndarray] = self.compiled_for(inputs).inference(inputs, data_format=["nhwc"] * len(inputs))
        return outputs

    def write_demo(self, inputs: list[np.ndarray], folder: str, model: str) -> list[np.ndarray]:
        """The demo reads float32 arrays in ONNX's layout, and names the file that was last exported."""
        rknn = self.compiled_for(inputs)
        must(rknn.export_rknn(model), "export_rknn")
        files = save_each([x.astype(np.float32) if x.dtype == np.uint8 else x for x in as_nchw(inputs)])
        must(rknn.codegen(folder, inputs=files, overwrite=True), "codegen")
        return []

    def compiled_for(self, inputs: list[np.ndarray]) -> Any:
        is_by_shape = (self.source / "ranges.json").exists()
        key = is_by_shape and tuple(x.shape for x in inputs)
        if key not in self.compiled:
            rknn = self.with_stored_ranges(inputs) if is_by_shape else self.compile(inputs)
            must(rknn.init_runtime(), "init_runtime")
            self.compiled[key] = rknn
        return self.compiled[key]

    def compile(self, inputs: list[np.ndarray]) -> Any:
        if (self.source / CALIBRATED[0]).exists():
            return from_calibration(self.source)
        settings, batch_size = self.manifest["compiler_settings"], self.manifest["batch_size"]
        dataset = None
        if self.manifest["calibrated"]:  # only the weights are quantized, and the toolkit still asks for a sample
            if settings["quantized_algorithm"] != "normal":
                sys.exit("ValueError: its weights were fitted to a dataset, which the folder does not hold.")
            dataset = as_dataset([x[: len(x) // batch_size] if batch_size > 1 else x for x in inputs])
        rknn = self.load(settings)
        must(rknn.build(bool(dataset), dataset, batch_size if batch_size > 1 else None), "build")
        return rknn

    def with_stored_ranges(self, inputs: list[np.ndarray]) -> Any:
        """One shape of a quantized dynamic model. All its shapes share the ranges that were found for the largest."""
        from ruamel.yaml import YAML

        rknn = self.load({**self.manifest["compiler_settings"], "dynamic_input": [[x.shape for x in as_nchw(inputs)]]})
        must(rknn.hybrid_quantization_step1(as_dataset(inputs)), "hybrid_quantization_step1")
        yaml, stored = YAML(typ="safe"), json.loads((self.source / "ranges.json").read_text())["ranges"]
        settings = yaml.load(Path(CALIBRATED[2]))
        for name, entry in settings["quantize_parameters"].items():
            if name not in stored:
                sys.exit("ValueError: this shape has layers of its own; to simulate it, build it alone.")
            entry.update(min=stored[name]["min"], max=stored[name]["max"])
        yaml.dump(settings, Path(CALIBRATED[2]))
        return from_calibration(Path())

    def load(self, settings: dict[str, Any]) -> Any:
        rknn = RKNN()
        if "dynamic_input" in settings:
            settings["dynamic_input"] = [list(map(list, shapes)) for shapes in settings["dynamic_input"]]
        must(rknn.config(**settings), "config")
        must(rknn.load_onnx(str(self.source / "model.onnx")), "load_onnx")
        return rknn


def from_calibration(folder: Path) -> Any:
    rknn = RKNN()
    must(rknn.hybrid_quantization_step2(*(str(folder / name) for name in CALIBRATED)), "hybrid_quantization_step2")
    return rknn


def as_dataset(inputs: list[np.ndarray]) -> str:
    Path("dataset.txt").write_text(" ".join(save_each(as_nchw(inputs))))
    return "dataset.txt"


if __name__ == "__main__":
    answer(Simulator)
