"""Session on the results of `apply`, against the original in ONNX Runtime."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from rkpatch.testing import make_model
from run_models import MIXED_TYPES, boxes_then_nms, mixed_types_feeds, original_outputs, pixels
from support import ROOT, detector

RELEASE = ROOT / "tests" / "released" / "0.2.0"


def applied(model, tmp_path, name="out.onnx", target="rk3588", **options):
    rkpatch.apply(model, tmp_path / name, target=target, **options)
    return rkpatch.Session(tmp_path / name)


def assert_same(got, wanted):
    assert list(got) == list(wanted)
    for name, array in wanted.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape)
        np.testing.assert_allclose(got[name], array, rtol=1e-4, atol=1e-4)


def test_split_outputs_are_joined_and_pixels_normalised(tmp_path):
    session, x = applied(detector(), tmp_path, precision="int8", mean=[1, 2, 3], std=60), pixels(1, 3, 32, 32)
    assert len(onnx.load(tmp_path / "out.onnx").graph.output) == 2
    normalised = ((x - np.float32([1, 2, 3]).reshape(3, 1, 1)) / 60).astype("float32")
    assert_same(session.run({"x": x}), original_outputs(detector(), {"x": normalised}))
    assert_same(session.run({"x": x[0].astype(float)}), session.run({"x": x}))


def test_types_come_back(tmp_path):
    feeds = mixed_types_feeds()
    assert_same(applied(MIXED_TYPES, tmp_path).run(feeds), original_outputs(MIXED_TYPES, feeds))


def test_unused_passed_and_frozen_inputs(tmp_path):
    model = make_model(
        "(float[1,4] x, float[1,4] idle, int64 rate) => (float[1,4] y, float[1,4] x) { r = Cast<to=1>(rate) y = Mul(x, r) }"
    )
    session, x = applied(model, tmp_path, input_value={"rate": 3}), np.float32([[1, 2, 3, 4]])
    feeds = {"x": x, "idle": x, "rate": np.array(3)}
    assert_same(session.run(feeds), original_outputs(model, feeds))
    assert_same(session.run({"x": x}), original_outputs(model, feeds))
    with pytest.raises(rkpatch.UsageError, match="'rate' was made a constant"):
        session.run(feeds | {"rate": 4})


def test_host_parts_get_normalised_pixels(tmp_path):
    model, x = boxes_then_nms(), pixels(1, 3, 16, 16)
    session = applied(model, tmp_path, split=True, std=255)
    assert_same(session.run({"x": x}), original_outputs(model, {"x": x / np.float32(255)}))
    (tmp_path / "out.after.onnx").unlink()
    with pytest.raises(rkpatch.UsageError, match=r"out.after.onnx is missing"):
        rkpatch.Session(tmp_path / "out.onnx").run({"x": x})


def test_the_files_of_an_earlier_split_are_not_used(tmp_path):
    applied(boxes_then_nms(), tmp_path, split=True)
    cut = [value.name for value in onnx.load(tmp_path / "out.onnx").graph.output]
    assert list(applied(boxes_then_nms(), tmp_path, outputs=cut).run({"x": pixels(1, 3, 16, 16)})) == cut


def test_a_model_that_is_patched_again_still_stands_for_the_original(tmp_path):
    options, x = {"precision": "int8", "std": 255}, {"x": pixels(1, 3, 32, 32)}
    first = applied(detector(), tmp_path, **options)
    assert_same(applied(tmp_path / "out.onnx", tmp_path, "again.onnx", **options).run(x), first.run(x))
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()
    assert list(applied(tmp_path / "out.onnx", tmp_path, "cut.onnx", outputs=["y_0_4"]).run(x)) == ["y_0_4"]


def test_a_model_with_nothing_to_undo_gets_no_metadata(tmp_path):
    assert list(applied(detector(), tmp_path).run({"x": pixels(1, 3, 32, 32)})) == ["y"]
    assert not onnx.load(tmp_path / "out.onnx").metadata_props


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ids": None}, "'ids' is missing"),
        ({"ids": [[1], [2, 3]]}, "is no array"),
        ({"ids": np.full((1, 6), "a")}, "takes numbers"),
        ({"other": 1}, "no input 'other'"),
        ({"ids": np.zeros((1, 7), int)}, r"takes the shape \[1, 6\], not \[1, 7\]"),
        ({"ids": np.full((1, 6), 0.5)}, "do not fit"),
        ({"image": np.full((1, 3, 8, 8), 300)}, "do not fit"),
        ({"ids": np.full((1, 6), 10**6)}, "ONNX Runtime cannot run"),
    ],
)
def test_bad_inputs_are_named(change, words, tmp_path):
    feeds = {name: array for name, array in (mixed_types_feeds() | change).items() if array is not None}
    with pytest.raises(rkpatch.UsageError, match=words):
        applied(MIXED_TYPES, tmp_path).run(feeds)


def test_normalised_pixels_are_refused(tmp_path):
    with pytest.raises(rkpatch.UsageError, match="looks normalised"):
        applied(detector(), tmp_path, std=255).run({"x": pixels(1, 3, 32, 32) / 255})


def test_a_split_of_the_last_release_runs(cli, pictures, tmp_path):
    for file in (RELEASE / "split").iterdir():
        shutil.copy(file, tmp_path)
    original = onnx.parser.parse_model((RELEASE / "inputs" / "nonzero.onnxtxt").read_text())
    feeds = {"x": np.random.default_rng(0).normal(size=(1, 3, 8, 8)).astype("float32")}
    assert_same(rkpatch.Session("part.onnx").run(feeds), original_outputs(original, feeds))
    assert "0.2.0 did not record the mean" in cli("run", "part.onnx", pictures).err


@pytest.mark.parametrize("name", ["tiny.rknn", "model.rknn.kit/model.rknn"])
def test_a_manifest_of_the_last_release_says_what_it_lacks(name, tmp_path):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_bytes(b"")
    manifest = json.loads((RELEASE / "written" / f"{file.name}.json").read_text())
    Path(f"{file}.json").write_text(
        json.dumps(manifest | {"sha256": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"})
    )
    with pytest.raises(rkpatch.UsageError, match=r"earlier rkpatch.*[Bb]uild the model again"):
        rkpatch.Session(tmp_path / name.partition("/")[0])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "Cannot read"),
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format": 2}', "newer rkpatch"),
        ('{"sha256": "0"}', "not the file"),
    ],
)
def test_a_bad_manifest_is_named(text, words, tmp_path):
    (tmp_path / "m.rknn").write_bytes(b"RKNN")
    if text:
        (tmp_path / "m.rknn.json").write_text(text)
    with pytest.raises(rkpatch.UsageError, match=words):
        rkpatch.Session(tmp_path / "m.rknn")


@given(st.sampled_from([(1, 3, 9, 8), (1, 9, 8, 3)]), st.booleans())
def test_a_kit_runs_unquantized_and_states_its_layout(tmp_path_factory, shape, has_perm):
    first = "t = Transpose<perm=[0,3,1,2]>(x)" if shape[3] == 3 else "t = Identity(x)"
    model = make_model(f"(float{list(shape)} x) => (float[1,2,9,8] y) {{ {first} y = Conv(t, w) }}", 11, w=(2, 3, 1, 1))
    out, x = tmp_path_factory.mktemp("kit") / "m.rknn", pixels(*shape)
    rkpatch.build(model, out, target="rv1126", std=64, vendor_config={"force_builtin_perm": True} if has_perm else {})
    (facts,) = json.loads(Path(f"{out}.kit/model.rknn.json").read_text())["inputs"]
    assert (facts["layout"], facts["shape"]) == (("NHWC", [1, 9, 8, 3]) if has_perm else ("NCHW", [1, 3, 9, 8]))
    assert_same(rkpatch.Session(out).run({"x": x}), original_outputs(model, {"x": x / np.float32(64)}))


def test_the_host_part_of_another_model_is_refused(tmp_path):
    applied(boxes_then_nms(), tmp_path, split=True)
    applied(boxes_then_nms(most=5), tmp_path, "out.other", split=True)
    with pytest.raises(rkpatch.UsageError, match=r"out.after.onnx is a part of another model"):
        rkpatch.Session(tmp_path / "out.onnx").run({"x": pixels(1, 3, 16, 16)})


def test_a_mean_and_std_are_not_lost_in_silence(pictures, tmp_path):
    applied(detector(), tmp_path, std=255)
    assert "takes normalised values" in rkpatch.apply(tmp_path / "out.onnx", target="rk3588").warnings[0]
    with pytest.raises(rkpatch.UsageError, match="Give --mean, --std"):
        rkpatch.apply(tmp_path / "out.onnx", target="rk3588", dataset=pictures)


def test_an_input_for_the_host_alone_leaves_the_pixels_to_the_npu(tmp_path):
    model, x = boxes_then_nms(), pixels(1, 3, 16, 16)
    model.graph.input.append(onnx.helper.make_tensor_value_info("least", onnx.TensorProto.FLOAT, [1]))
    model.graph.node[-1].input.append("least")
    rkpatch.build(model, tmp_path / "m.rknn", target="rv1126", split=True, std=255)
    assert json.loads((tmp_path / "m.rknn.kit/model.rknn.json").read_text())["inputs"][0]["std"] == [255] * 3
    feeds = {"x": x, "least": np.float32([0.1])}
    assert_same(
        rkpatch.Session(tmp_path / "m.rknn").run(feeds), original_outputs(model, feeds | {"x": x / np.float32(255)})
    )
