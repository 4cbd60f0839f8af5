"""Time and memory beside onnxsim and onnxslim, in one run: python tests/benchmarks/speed.py ZOO [NAME ...]

ZOO is the folder that compare.py fills. The other models are made here.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from peak import measure

RUNS = 3
BLOCK = ("Conv", "Relu", "Softsign", "Mul", "Add")


def chain(nodes, path):
    """Residual blocks, each with its own weights and with one node that needs a rule."""
    rng, made, weights, x = np.random.default_rng(0), [], [], "x"
    for block in range(nodes // len(BLOCK)):
        w, k = (rng.normal(size=shape).astype("float32") / 8 for shape in ((8, 8, 1, 1), (8, 1, 1)))
        weights += [onnx.numpy_helper.from_array(w, f"w{block}"), onnx.numpy_helper.from_array(k / 8, f"k{block}")]
        skip = x
        for op, more in zip(BLOCK, ([f"w{block}"], [], [], [f"k{block}"], [skip])):
            made.append(onnx.helper.make_node(op, [x, *more], [x := f"{op}{block}"]))
    save(made, weights, [1, 8, 4, 4], path)


def heavy(path):
    """Nine MatMuls of 268 MB each, with their weights in a file beside the model."""
    rng, made, weights, x = np.random.default_rng(0), [], [], "x"
    with path.with_suffix(".data").open("wb") as file:
        for layer in range(9):
            weights.append(onnx.TensorProto(name=f"w{layer}", dims=[8192, 8192], data_type=1, data_location=1))
            for key, value in (
                ("location", path.with_suffix(".data").name),
                ("offset", file.tell()),
                ("length", 4 * 8192**2),
            ):
                weights[-1].external_data.add(key=key, value=str(value))
            ((rng.random((8192, 8192), np.float32) - 0.5) / 16).tofile(file)
            made.append(onnx.helper.make_node("MatMul", [x, f"w{layer}"], [f"m{layer}"]))
            made.append(onnx.helper.make_node("Softsign", [f"m{layer}"], [x := f"s{layer}"]))
    save(made, weights, [1, 8192], path)


def save(nodes, weights, shape, path):
    ends = [[onnx.helper.make_tensor_value_info(name, 1, shape)] for name in ("x", nodes[-1].output[0])]
    graph = onnx.helper.make_graph(nodes, "made", *ends, weights)
    path.write_bytes(
        onnx.helper.make_model(
            graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]
        ).SerializeToString()
    )


def row(model, folder, peers):
    out, tools = str(folder / "out.onnx"), Path(sys.executable).parent
    commands = {
        "rkpatch": ["apply", model, "--target", "rk3588", "-o", out, "--json"],
        "onnxsim": [model, out],
        "onnxslim": [model, out],
    }
    runs = {tool: [] for tool in commands if peers or tool == "rkpatch"}
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    for _ in range(RUNS if peers else 1):  # in turns, so that all see the same machine
        for tool, results in runs.items():
            with (folder / "said").open("w+") as said:
                status, *figures = measure(
                    [tools / tool, *commands[tool]], stdout=said, stderr=subprocess.DEVNULL, env=variables
                )
                said.seek(0)
                assert status == 0, f"{tool} failed on {model}"
                assert tool != "rkpatch" or json.load(said)["verification"]["status"] == "passed"
            results.append(figures)
    medians = ([statistics.median(column) for column in zip(*results)] for results in runs.values())
    cells = [f"{seconds:.1f} s, {peak / 2**20:,.0f} MiB" for seconds, peak in medians]
    return f"| {model.stem} | {' | '.join([*cells, '', ''][:3])} |"


if __name__ == "__main__":
    made = {
        "5000_nodes": lambda path: chain(5000, path),
        "50000_nodes": lambda path: chain(50000, path),
        "2.4_GB": heavy,
    }
    print("| Model | rkpatch | onnxsim | onnxslim |\n|---|---|---|---|")
    for name in sys.argv[2:] or ["swin_tiny_ts17", "vgg16_bn_ts11", *made]:
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch if name in made else sys.argv[1], f"{name}.onnx")
            if name in made:
                made[name](model)
            print(row(model, Path(scratch), peers=name not in made), flush=True)
