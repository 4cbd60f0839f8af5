"""Run samples in Rockchip's simulator, in the toolkit's own Python, with none of rkpatch's code.

    python rknn_source_judge.py REQUEST.json

The request has `samples`, a list of .npz files with the inputs in order, and either `built`, a result of
`rkpatch build` to compile again from its source folder, or `model`, `config` and `build`, for the toolkit alone.
This writes judged.rknn, and for each sample its outputs in NUMBER.out.npz, into the working directory.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

started = time.perf_counter()
from rknn.api import RKNN  # noqa: E402

request, rknn = json.loads(Path(sys.argv[1]).read_text()), RKNN(verbose=True)
if "built" in request:
    source, manifest = Path(f"{request['built']}.source"), json.loads(Path(f"{request['built']}.json").read_text())
    request |= {"model": str(source / "model.onnx"), "config": manifest["compiler_settings"]}
if "built" in request and (source / "model.quantization.cfg").exists():
    files = (str(source / f"model.{suffix}") for suffix in ("model", "data", "quantization.cfg"))
    assert not rknn.hybrid_quantization_step2(*files)
else:
    rknn.config(**request["config"])
    assert not rknn.load_onnx(request["model"])
    assert not rknn.build(**request.get("build", {"do_quantization": False}))
assert not rknn.export_rknn("judged.rknn")
Path("seconds").write_text(str(time.perf_counter() - started))
assert not rknn.init_runtime()
for number, path in enumerate(request["samples"]):
    inputs = list(np.load(path).values())
    np.savez(f"{number}.out.npz", *rknn.inference(inputs, data_format=["nchw"] * len(inputs)))
