"""Load a build's source folder with its scales, and run it on the host. This runs in acuitylite's own Python."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from rkpatch_serving import answer

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")  # TensorFlow reads these on import

from acuitylib.interface.importer import OnnxLoader
from acuitylib.interface.inference import Inference

TYPES = {"float32": "float", "bool": "bool8"}


class Simulator:
    def __init__(self, manifest: dict[str, Any]) -> None:
        source = Path(manifest["source"])
        graph = onnx.load(source / "plain.onnx", load_external_data=False).graph
        self.dtypes = {value.name: facts["onnx_dtype"] for value, facts in zip(graph.input, manifest["inputs"])}
        net = OnnxLoader(str(source / "plain.onnx")).load(
            inputs=list(self.dtypes),
            input_size_list=[facts["onnx_shape"] for facts in manifest["inputs"]],
            input_dtype_list=[TYPES.get(dtype, dtype) for dtype in self.dtypes.values()],
            outputs=[value.name for value in graph.output],
        )
        if (scales := source / "model.quantize").exists():
            net.load_quantize(str(scales))
        self.session = Inference(net)
        self.session.build_session()

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        sample = {name: array.astype(dtype) for (name, dtype), array in zip(self.dtypes.items(), inputs)}
        return list(self.session.run_session(sample)[1])


if __name__ == "__main__":
    answer(Simulator)
