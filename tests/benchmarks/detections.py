"""How many of a YOLO detector's confident anchors survive int8.

    python tests/benchmarks/detections.py MODEL.onnx PICTURES [CHIP] [SIDE]

The model's output is [1, 4 + classes, anchors], and it takes pixels divided by 255.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import rkpatch
from rkpatch_rknn.backend import Rknn2

THRESHOLD = 0.25


def main(model, pictures, chip="rk3588", side="320"):
    import onnxruntime  # after rkpatch, which turns its telemetry off

    original, compile_, counts = onnxruntime.InferenceSession(model), Rknn2.compile, np.zeros(2, int)

    def compile_and_count(backend, task):
        compiled = compile_(backend, task)
        for (sample,), result in zip(task.variants[0].trials, compiled.results[0]):
            (wanted,) = original.run(None, {original.get_inputs()[0].name: np.load(sample) / np.float32(255)})
            got = np.concatenate(list(np.load(result).values()), axis=1)
            in_float, in_int8 = (output[0, 4:].max(0) > THRESHOLD for output in (wanted, got))
            counts[:] += in_float.sum(), (in_float & in_int8).sum()
        return compiled

    Rknn2.compile = compile_and_count
    with tempfile.TemporaryDirectory() as folder:
        shape = {"": [1, 3, int(side), int(side)]}
        rkpatch.build(model, Path(folder) / "out.rknn", target=chip, dataset=pictures, std=255, input_shape=shape)
    print(f"{chip}: {counts[1]} of {counts[0]} anchors above {THRESHOLD} stay so ({counts[1] / counts[0]:.0%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
