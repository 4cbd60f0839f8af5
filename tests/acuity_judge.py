"""Runs in acuitylite's Python: MODEL.onnx ... Each is run on MODEL.npz, and quantized on batches of 100."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from acuitylib.interface.importer import OnnxLoader
from acuitylib.interface.inference import Inference
from acuitylib.interface.quantization import Quantization


def judge(path):
    feeds, outputs = dict(np.load(path.with_suffix(".npz"))), [value.name for value in onnx.load(path).graph.output]

    def load():
        return OnnxLoader(str(path)).load(list(feeds), [list(x.shape) for x in feeds.values()], outputs=outputs)

    def batches():
        yield {name: np.concatenate([x] * 100) for name, x in feeds.items()}

    session = Inference(load())
    session.build_session()
    np.savez(path.with_suffix(".out.npz"), *session.run_session(feeds)[1])
    Quantization(load()).quantize(input_generator_func=batches, iterations=1)


for path in map(Path, sys.argv[1:]):
    try:
        judge(path)
        error = None
    except Exception as failure:
        error = repr(failure)
    path.with_suffix(".json").write_text(json.dumps(error))
