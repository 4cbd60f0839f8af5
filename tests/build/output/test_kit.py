"""rknn-toolkit 1.x cannot be installed, so its script is read, and compared with the parameters in the manual."""

import ast
import functools
import json

import numpy as np
import onnx
import pytest
from PIL import Image

import rkpatch
from rkpatch.testing import make_model
from rkpatch_rknn.toolkit1_backend import calibration_batch
from support import EXAMPLES, assert_same_values, session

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
    resize = make_model(
        '(float[1,48,64,3] x) => (float[1,32,32,3] y) { y = Resize<mode="linear">(x, "", "", s) }', s=[1, 32, 32, 3]
    )
    (picture,) = session(resize).run(None, {"x": np.float32(Image.open(pictures / "0.png"))[None]})
    assert len(lines) == 8
    np.testing.assert_allclose(np.load(kit / lines[0]), picture, atol=0.51)
    model = onnx.load(kit / calls["load_onnx"]["model"])
    assert (model.opset_import[0].version, model.ir_version) == (11, 6)
    assert_same_values(onnx.parser.parse_model(TINY.read_text()), model)
    assert json.loads((kit / "model.rknn.json").read_text())["inputs"][0]["layout"] == "NCHW"


def test_without_samples_the_script_does_not_quantize(tmp_path):
    rkpatch.build(TINY, tmp_path / "m.rknn", target="rv1126")
    assert calls_in(tmp_path / "m.rknn.kit/convert.py")["build"] == {"do_quantization": False}


def test_a_model_that_works_only_for_one_sample_is_fed_one(pictures, tmp_path):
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
        (["build", TINY, "-t", "rk1808", "-o", "."], "not a plain file"),
    ],
)
def test_what_cannot_be_done_is_refused(arguments, words, cli):
    outcome = cli(*arguments)
    assert (outcome.status, words in outcome.err) == (2, True)


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_a_kit_leaves_an_earlier_model_its_manifest(tmp_path):
    for name in ("m.rknn", "m.rknn.json"):
        (tmp_path / name).write_text("earlier")
    report = rkpatch.build(TINY, tmp_path / "m.rknn", target="rv1126")
    assert (tmp_path / "m.rknn.json").read_text() == "earlier"
    assert "from an earlier build" in report.warnings[-1]


def test_a_rebuilt_kit_has_nothing_stale_and_loses_nothing_of_the_users(pictures, tmp_path):
    output, kit = tmp_path / "out/m.rknn", tmp_path / "out/m.rknn.kit"
    for _ in range(2):
        assert not rkpatch.build(TINY, output, target="rv1126", dataset=pictures).warnings
    assert list(output.parent.iterdir()) == [kit]
    for name in ("notes.txt", "samples/mine.npy", "convert.py", "model.rknn"):
        (kit / name).write_text("mine")
    (warning,) = rkpatch.build(TINY, output, target="rk1808").warnings
    assert files_in(kit) == {"notes.txt", "samples/mine.npy", "convert.py", "model.onnx", "model.rknn.json"}
    old = output.with_name("m.rknn.kit.old1")
    assert (files_in(old), str(old) in warning) == ({"convert.py", "model.rknn", "model.rknn.json"}, True)
    assert [json.loads((f / "model.rknn.json").read_text())["target"] for f in (old, kit)] == ["rv1126", "rk1808"]
    with pytest.raises(rkpatch.UsageError, match="which this build replaces"):
        rkpatch.build(kit / "model.onnx", output, target="rk1808")


def test_a_kit_has_the_weights_that_do_not_fit_its_model(monkeypatch, tmp_path):
    monkeypatch.setattr(rkpatch, "save", functools.partial(rkpatch.save, limit=0))
    model = make_model("(float[1,600] x) => (float[1,600] y) { y = MatMul(x, w) }", w=(600, 600))
    rkpatch.build(model, tmp_path / "m.rknn", target="rv1126")
    assert list(tmp_path.glob("m.rknn.kit/*.data"))
    assert_same_values(model, onnx.load(tmp_path / "m.rknn.kit/model.onnx"))


def test_the_users_batch_size_is_reported_or_refused(pictures, tmp_path):
    build = functools.partial(rkpatch.build, TINY, tmp_path / "m.rknn", target="rv1126", dataset=pictures)
    assert "8 samples, 4 at a time" in build(vendor_config={"batch_size": 4}).builds[0].notes[0]
    with pytest.raises(rkpatch.UsageError, match="one sample at a time"):
        build(vendor_config={"batch_size": 4}, skip="batch")
    with pytest.raises(rkpatch.UsageError, match="a number of samples"):
        build(vendor_config={"batch_size": "many"})


def test_no_model_is_written_without_the_hosts_part(cli, save, tmp_path):
    model = save("(float[1,8] x) => (int64[2,N] y) { r = Relu(x) y = NonZero(r) }", 11)
    (tmp_path / "m.after.onnx").mkdir()
    outcome = cli("build", model, "-t", "rv1126", "--split", "-o", "m.rknn")
    assert (outcome.status, "m.after.onnx" in outcome.err, list(tmp_path.glob("m.rknn*"))) == (2, True, [])
