"""`rkpatch build` beside the toolkit's own ways to quantize, on pictures that none of them has seen.

    python tests/benchmarks/int8/classifiers.py CHIP CALIBRATION TEST WAY,WAY,... MODEL.onnx ...

A way is rkpatch, normal, mmse, auto_hybrid, fp16 or int16. The models are from export.py; the pictures are 224x224.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[2]))
from simulating import simulate
from support import session

CONFIG = {"mmse": {"quantized_algorithm": "mmse"}, "int16": {"quantized_dtype": "w16a16i_dfp"}}
BUILD = {"fp16": {"do_quantization": False}, "auto_hybrid": {"auto_hybrid": True}}


def with_rkpatch(chip, model, card, calibration, samples, folder):
    flags = [item for key in ("mean", "std") for item in (f"--{key}", ",".join(map(str, card[key])))]
    command = ["rkpatch", "build", model, "-t", chip, "--dataset", calibration, *flags, "-o", folder / "out.rknn"]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=sys.stderr)
    seconds, simulated = time.perf_counter() - started, simulate(samples, built=folder / "out.rknn")
    simulated.seconds = seconds
    return simulated


def with_toolkit(way, chip, model, card, calibration, samples, folder):
    (folder / "list.txt").write_text("".join(f"{path.resolve()}\n" for path in sorted(Path(calibration).iterdir())))
    config = {"target_platform": chip, "mean_values": [card["mean"]], "std_values": [card["std"]]} | CONFIG.get(way, {})
    build = {"do_quantization": True, "dataset": folder / "list.txt"} | BUILD.get(way, {})
    return simulate(samples, model=model.resolve(), config=config, build=build)


def main(chip, calibration, test, ways, *models):
    pictures = [np.asarray(Image.open(path).convert("RGB")) for path in sorted(Path(test).iterdir())]
    samples = [[picture.transpose(2, 0, 1)[None]] for picture in pictures]
    for model in map(Path, models):
        card, original = json.loads(model.with_suffix(".json").read_text()), session(model)
        feeds = (
            np.float32((picture - np.array(card["mean"])) / card["std"]).transpose(2, 0, 1) for picture in pictures
        )
        wanted = [original.run(None, {"input": feed[None]})[0].argmax() for feed in feeds]
        for way in ways.split(","):
            with tempfile.TemporaryDirectory() as folder:
                task = chip, model, card, calibration, samples, Path(folder)
                found = with_rkpatch(*task) if way == "rkpatch" else with_toolkit(way, *task)
            agreement = np.mean([outputs[0].argmax() == best for outputs, best in zip(found.outputs, wanted)])
            print(f"{model.stem} {way}: {agreement:.1%}, cost {found.cost:.2f}, {found.seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
