"""Compile models with Rockchip's toolkit, in its own Python, with none of rkpatch's code.

    python rknn_judge.py CHIP MODEL.onnx ...

Beside each model lies MODEL.npz, with its inputs in order. This writes MODEL.log, MODEL.seconds and, if all goes well,
MODEL.rknn and the simulator's outputs in MODEL.out.npz. For the RV1106, or with JUDGE_INT8=1, it calibrates on those
inputs and does not simulate.
"""

import ctypes
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import numpy as np
from rknn.api import RKNN


def compile_and_simulate(chip, model):
    rknn = RKNN(verbose=True)
    rknn.config(target_platform=chip)
    inputs, dataset = list(np.load(model.with_suffix(".npz")).values()), None
    if chip == "rv1106" or os.environ.get("JUDGE_INT8"):  # that chip has no float16
        files = [f"{model.stem}.{index}.npy" for index in range(len(inputs))]
        for name, array in zip(files, inputs):
            np.save(name, array)
        (dataset := model.with_suffix(".txt")).write_text(" ".join(files))
    if rknn.load_onnx(str(model)) or rknn.build(bool(dataset), dataset and str(dataset)):
        return
    if rknn.export_rknn(f"{model.stem}.rknn") or dataset:
        return
    rknn.init_runtime()
    np.savez(model.with_suffix(".out.npz"), *rknn.inference(inputs, data_format=["nchw"] * len(inputs)))


for path in map(Path, sys.argv[2:]):
    started = time.perf_counter()
    if os.fork() == 0:  # the compiler may abort
        os.chdir(path.parent)
        signal.alarm(int(os.environ.get("JUDGE_SECONDS", 200)))  # or hang
        log = os.open(path.with_suffix(".log"), os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        try:
            compile_and_simulate(sys.argv[1], path)
        except Exception:
            traceback.print_exc()
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os._exit(0)
    os.wait()
    path.with_suffix(".seconds").write_text(f"{time.perf_counter() - started:.1f}")
