"""rknn-toolkit 1.x cannot be installed, so its script is read, and held against the parameters in the manual."""

import ast
import json

import numpy as np
import onnx
import pytest
from PIL import Image

import rkpatch
from rkpatch.testing import make_model
from rkpatch_rknn.kit import calibration_batch
from support import EXAMPLES, assert_same_values

TINY = EXAMPLES / "tiny.onnxtxt"
# Chapter 7 of Rockchip's user guide for RKNN-Toolkit 1.7.5.
MANUAL = {
    "config": {"batch_size", "mean_values", "std_values", "quantized_dtype", "quantized_algorithm", "target_platform"},
    "load_onnx": {"model"},
    "build": {"do_quantization", "dataset"},
    "export_rknn": {"export_path"},
    "release": set(),
}


def calls_in(script):
    tree = ast.parse(script.read_text(), feature_version=(3, 6))
    config = next(ast.literal_eval(node.value) for node in tree.body if isinstance(node, ast.Assign))
    calls = [
        node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("rknn.")
    ]
    return {call.func.attr: {k.arg: ast.literal_eval(k.value) for k in call.keywords if k.arg} for call in calls} | {
        "config": config
    }


@pytest.mark.parametrize("chip", ["rk3399pro", "rk1808", "rv1109", "rv1126"])
def test_the_kit_has_the_model_the_samples_and_a_script(chip, cli, pictures, tmp_path):
    outcome = cli("build", TINY, "-t", chip, "--dataset", pictures, "--channel-mean-value", "1 2 3 128", "-o", "m.rknn")
    assert (outcome.status, "not compiled" in outcome.out, (tmp_path / "m.rknn").exists()) == (0, True, False)
    kit = tmp_path / "m.rknn.kit"
    calls = calls_in(kit / "convert.py")
    assert {name: set(keywords) for name, keywords in calls.items()} == MANUAL
    wanted = {"target_platform": [chip], "mean_values": [[1, 2, 3]], "std_values": [[128] * 3], "batch_size": 8}
    assert wanted.items() <= calls["config"].items()
    lines = (kit / calls["build"]["dataset"]).read_text().splitlines()
    picture = Image.open(pictures / "0.png").resize((32, 32), Image.Resampling.BILINEAR)
    assert len(lines) == 8
    np.testing.assert_array_equal(np.load(kit / lines[0]), np.asarray(picture)[None])
    model = onnx.load(kit / calls["load_onnx"]["model"])
    assert (model.opset_import[0].version, model.ir_version) == (11, 6)
    assert_same_values(onnx.parser.parse_model(TINY.read_text()), model)
    assert json.loads((tmp_path / "m.rknn.json").read_text())["inputs"][0]["layout"] == "NHWC"


def test_without_samples_the_script_does_not_quantize(tmp_path):
    rkpatch.build(TINY, tmp_path / "m.rknn", target="rv1126")
    assert calls_in(tmp_path / "m.rknn.kit/convert.py")["build"] == {"do_quantization": False}


def test_a_model_that_holds_for_one_sample_is_fed_one(pictures, tmp_path):
    rkpatch.build(TINY, tmp_path / "m.rknn", target="rv1126", dataset=pictures, skip="batch")
    assert calls_in(tmp_path / "m.rknn.kit/convert.py")["config"]["batch_size"] == 1


@pytest.mark.parametrize(
    ("side", "samples", "batch"), [(8, 300, 100), (8, 101, 1), (8, 150, 75), (4096, 100, 5), (40000, 100, 1)]
)
def test_the_batch_fits_in_memory_and_leaves_no_sample_over(side, samples, batch):
    graph = rkpatch.load(make_model(f"(float[1,{side},{side}] x) => (float[1,{side},{side}] y) {{ y = Relu(x) }}"))
    assert calibration_batch(graph, samples) == batch


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["toolchain", "install", "rknn1"], "No registry has"),
        (["build", TINY, "-t", "rk1808", "-o", "m.rknn", "--vendor-config", "epoch=2"], "did you mean epochs"),
        (["build", TINY, "-t", "rk1808", "-o", "m.rknn", "--min-cosine", "0.9"], "needs a simulator"),
    ],
)
def test_what_cannot_be_done_is_refused(arguments, words, cli):
    outcome = cli(*arguments)
    assert (outcome.status, words in outcome.err) == (2, True)
