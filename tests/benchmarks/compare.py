"""How many real models Rockchip's compiler takes: as they are, after onnxsim, after onnxslim, and after rkpatch.

    python tests/benchmarks/compare.py FOLDER [TOOL ...]

It fetches and exports the zoo into FOLDER, if that has no models yet, and prints a table. Results are kept in
FOLDER/results, so delete that to measure anew. Each tool is given the inputs' shapes and fixed scalars;
rkpatch also gets one sample as a dataset. It needs `rkpatch toolchain install rknn2`.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).parent.parent))

import rkpatch
from judging import Judgement, compile_all, read_judgement
from rkpatch_build import find_toolchains
from rkpatch_rknn.backend import Rknn2
from support import session

SIMPLIFY = "import sys, onnx, onnxsim; onnx.save(onnxsim.simplify(sys.argv[1], target_opset_version=int(sys.argv[3]))[0], sys.argv[2])"
SLIM = "import sys, onnxslim; onnxslim.slim(sys.argv[1], sys.argv[2])"
TOOLS = ("none", "onnxsim", "onnxslim", "rkpatch")


def feeds_of(specs, seed):
    rng = np.random.default_rng(seed)
    return {
        spec["name"]: np.array(np.broadcast_to(spec["value"], spec["shape"]) if "value" in spec else rng.uniform(*spec["range"], spec["shape"]), spec["dtype"])
        for spec in specs
    }  # fmt: skip


def pinned(original, specs, feeds):
    """The model with its shapes written in, and its fixed scalars as weights."""
    model, frozen = (
        onnx.load(original),
        {spec["name"] for spec in specs if "value" in spec and np.prod(spec["shape"]) <= 3},
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(feeds[name], name) for name in frozen)
    kept = [value for value in model.graph.input if value.name in feeds.keys() - frozen]
    inputs = [
        onnx.helper.make_tensor_value_info(v.name, v.type.tensor_type.elem_type, feeds[v.name].shape) for v in kept
    ]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    return model


def measure(original, tool, python):
    specs = json.loads(original.with_suffix(".json").read_text())["inputs"]
    feeds = feeds_of(specs, 0)
    with tempfile.TemporaryDirectory() as scratch:
        source, candidate, sample = (Path(scratch) / name for name in ("source.onnx", "model.onnx", "sample.npz"))
        model = pinned(original, specs, feeds)
        onnx.save(model, candidate if tool == "none" else source)
        np.savez(sample, **feeds_of(specs, 1))
        opset = min(19, *(item.version for item in model.opset_import if not item.domain))
        arguments = {
            "onnxsim": ["-c", SIMPLIFY, source, candidate, str(opset)],
            "onnxslim": ["-c", SLIM, source, candidate],
            "rkpatch": ["-m", "rkpatch", "apply", source, "--target", "rk3588", "--dataset", sample, "-o", candidate],
        }
        if tool != "none" and subprocess.run([sys.executable, *arguments[tool]], capture_output=True).returncode:
            return in_parts(original, feeds) if tool == "rkpatch" else Judgement("declined")
        names = [value.name for value in onnx.load(candidate).graph.input if value.name in feeds]
        np.savez(candidate.with_suffix(".npz"), *(feeds[name] for name in names))
        compile_all(python, "rk3588", [candidate])
        is_ranked = any(node.op_type == "TopK" for node in model.graph.node)
        return read_judgement(candidate, session(original).run(None, feeds), is_ranked)


def in_parts(original, feeds):
    """For a model that chooses its own length: the host's parts and the simulator together."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.rknn")
        command = [
            "-m",
            "rkpatch",
            "build",
            original,
            "--target",
            "rk3588",
            "--split",
            "--max-length",
            "256",
            "-o",
            path,
        ]
        if subprocess.run([sys.executable, *command], capture_output=True).returncode:
            return Judgement("declined")
        with rkpatch.Session(path) as runner:
            np.savez(path.with_suffix(".out.npz"), *runner.run(feeds).values())
        Path(f"{path}.log").rename(path.with_suffix(".log"))
        path.with_suffix(".seconds").write_text("0")
        return read_judgement(path, session(original).run(None, feeds))


def cell(judgement):
    if not judgement.is_ready:
        return judgement.verdict
    others = sum(count for op, count in judgement.cpu_layers.items() if op != "Reshape")
    return f"{judgement.size / 1e6:.1f} MB" + f", {others} on CPU" * bool(others)


def main(folder, *tools):
    folder, tools, python = Path(folder).absolute(), tools or TOOLS, find_toolchains(Rknn2())[0].python
    if not list(folder.glob("*.onnx")):
        for script in ("zoo.py", "zoo_torch.py"):
            subprocess.run([sys.executable, "-m", "uv", "run", Path(__file__).with_name(script), folder], check=True)
    (folder / "results").mkdir(exist_ok=True)

    def result(model, tool):
        path = folder / "results" / f"{model.stem}.{tool}.json"
        if not path.exists():
            path.write_text(json.dumps(asdict(measure(model, tool, python))))
        return Judgement(**json.loads(path.read_text()))

    models = sorted(folder.glob("*.onnx"))
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(lambda model: [result(model, tool) for tool in tools], models))
    print(f"| Model | {' | '.join(tools)} |\n{'|---' * (len(tools) + 1)}|")
    for model, row in zip(models, rows):
        print(f"| {model.stem} | {' | '.join(map(cell, row))} |")
    print(f"| **Ready** | {' | '.join(f'**{sum(item.is_ready for item in column)}**' for column in zip(*rows))} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
