"""Helpers for the tests. Values are judged by ONNX Runtime directly, with none of rkpatch's code."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx

from rkpatch.testing import make_model

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "docs" / "examples"


def session(model, optimize=True):
    import onnxruntime  # after rkpatch, which turns its telemetry off

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def random_feeds(model, seed=0):
    rng = np.random.default_rng(seed)
    return {
        item.name: rng.uniform(-1, 1, [size if isinstance(size, int) else 1 for size in item.shape]).astype("float32")
        for item in session(model).get_inputs()
    }


def assert_same_values(original, patched, feeds=None):
    feeds = feeds or random_feeds(patched)
    second = session(patched)
    got = second.run(None, {item.name: feeds[item.name] for item in second.get_inputs()})
    for mine, theirs in zip(got, session(original).run(None, feeds), strict=True):
        assert mine.shape == theirs.shape
        np.testing.assert_allclose(mine, theirs, rtol=1e-3, atol=1e-5)


def ops_of(model):
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    return [node.op_type for node in model.graph.node]


def dims(shape):
    """A shape as ONNX's text format writes it."""
    return f"[{','.join(map(str, shape))}]" if len(shape) else ""


def detector(body="y = Concat<axis=1>(pf, sf)", shape="1,12,1024"):
    """Boxes in pixels and scores from 0 to 1, in one output."""
    text = f"""(float[1,3,32,32] x) => (float[{shape}] y) {{
        b = Conv(x, w) u = Sigmoid(b) p = Mul(u, k) c = Conv(x, v) s = Sigmoid(c)
        pf = Reshape(p, four) sf = Reshape(s, eight) {body} }}"""
    scale = np.repeat([640.0, 1.0], [4, 8]).reshape(12, 1, 1)
    return make_model(text, 13, w=(4, 3, 1, 1), v=(8, 3, 1, 1), k=640.0, four=[1, 4, -1], eight=[1, 8, -1], scale=scale)


def write_installed(folder, name, source, package=None):
    package = package or f"{name}_{folder.name}"
    (folder / f"{package}.py").write_text(source)
    (info := folder / f"{package}-1.2.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text(f"[rkpatch]\n{name} = {package}\n")


def guide_commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    return [shlex.split(line) for block in blocks for line in block.splitlines()]
