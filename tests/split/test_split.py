import json

import numpy as np
import onnx
import pytest

import rkpatch
from rkpatch.testing import make_model
from support import random_feeds, session

DETECTOR = make_model(
    """(float[1,3,8,8] x) => (int64[n,3] kept, float[1,64,4] boxes) {
        b = Conv(x, w) r = Reshape(b, four) boxes = Transpose<perm=[0,2,1]>(r)
        c = Conv(x, v) s = Sigmoid(c) scores = Reshape(s, two)
        kept = NonMaxSuppression(boxes, scores, most, overlap) }""",
    w=(4, 3, 1, 1), v=(2, 3, 1, 1), four=[1, 4, 64], two=[1, 2, 64], most=[5], overlap=[0.5],
)  # fmt: skip
# Like a speech synthesiser: the data decides how long the decoder's input is, and noise is added.
SPEAKER = make_model(
    """(float[1,4,16] x) => (float[1,1,n] y, float[1,4,n] z) {
        m = ReduceMax<keepdims=0>(x, axes) g = Greater(m, half) i = NonZero(g) f = Reshape(i, flat)
        t = Gather<axis=2>(x, f) e = RandomNormalLike<seed=3.0>(t) z = Add(t, e)
        a = Conv<pads=[1,1]>(z, w) h = Softsign(a) y = Conv(h, v) }""",
    axes=[0, 1], half=0.5, flat=[-1], w=(32, 4, 3), v=(1, 32, 1),
)  # fmt: skip


def run_steps(path, feeds):
    known = dict(feeds)
    for step in json.loads(path.with_suffix(".split.json").read_text())["steps"]:
        file = path.with_suffix(step["suffix"] or ".onnx")
        onnx.checker.check_model(file, full_check=True)
        results = session(file).run(None, {item["name"]: known[item["name"]] for item in step["inputs"]})
        known |= zip((item["name"] for item in step["outputs"]), results)
    return known


@pytest.mark.parametrize(("model", "files"), [(DETECTOR, ["after"]), (SPEAKER, ["before"])], ids=["after", "before"])
def test_the_parts_in_a_row_are_the_model(model, files, tmp_path):
    feeds, out = random_feeds(model), tmp_path / "out.onnx"
    np.save(tmp_path / "sample.npy", feeds["x"])
    with pytest.raises(rkpatch.Unfit) as failure:
        rkpatch.apply(model, out, target="rk3588")
    assert "--outputs" in failure.value.report.next_step

    report = rkpatch.apply(model, out, target="rk3588", split=True, dataset=tmp_path / "sample.npy")
    assert any("end to end" in note for note in report.notes)
    assert [path.name.split(".")[1] for path in tmp_path.glob("out.*.onnx")] == files
    assert rkpatch.check(out, target="rk3588").ok
    known = run_steps(out, feeds)
    for output, wanted in zip(model.graph.output, session(model).run(None, feeds)):
        np.testing.assert_allclose(known[output.name], wanted, atol=1e-5)


def test_the_npus_part_can_take_another_length(tmp_path):
    report = rkpatch.apply(
        SPEAKER, tmp_path / "out.onnx", target="rk3588", split=True, input_shape={"t": [1, 4, 40], "e": [1, 4, 40]}
    )
    assert report.graph.inputs[0].shape == (1, 4, 40)
    assert any("not verified together" in warning for warning in report.warnings)


def test_only_keeps_the_hosts_parts_and_check_does_not_pass(tmp_path):
    assert rkpatch.apply(DETECTOR, tmp_path / "out.onnx", target="rk3588", split=True, only="ops").companions
    assert not rkpatch.check(DETECTOR, target="rk3588", split=True).ok


def test_a_model_that_fits_stays_whole(tmp_path):
    rkpatch.apply(
        make_model("(float[4] x) => (float[4] y) { y = Relu(x) }"), tmp_path / "out.onnx", target="rk3588", split=True
    )
    assert [path.name for path in tmp_path.iterdir()] == ["out.onnx"]


def test_noise_is_not_passed_off_as_a_dataset(tmp_path):
    report = rkpatch.apply(SPEAKER, tmp_path / "out.onnx", target="rk3588", split=True)
    assert report.verification.detail == "on noise"


def test_the_host_normalises_once_and_a_forced_rule_is_excused(tmp_path, pictures, plugin):
    text = """(float[1,3,8,8] x) => (float[1,4,8,8] y) {
        r = RandomUniformLike<high=0.01>(x) a = Add(x, r) c = Conv(a, w) s = Sigmoid(c) m = Mul(c, s) y = Conv(m, v) }"""
    model = make_model(text, w=(4, 3, 1, 1), v=(4, 4, 1, 1))
    options = {"dataset": pictures, "channel_mean_value": "128 128 128 128", "force": "silu_as_relu"}
    source = '@rkpatch.rule("Mul(x, Sigmoid(x))", tolerance=1)\ndef silu_as_relu(op, node, x):\n    return op.Relu(x)'
    report = rkpatch.apply(model, tmp_path / "out.onnx", target="rk3588", split=True, plugin=plugin(source), **options)
    assert report.verification.status == "inexact"
