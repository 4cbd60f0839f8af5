import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import rkpatch
from rkpatch.testing import make_model
from support import assert_same_values, ops_of

LINEAR = "(float[1,256] x) => (float[1,256] y) { m = MatMul(x, w) y = Softsign(m) }"


def annotated():
    model = make_model(LINEAR, 22, w=(256, 256))
    model.doc_string, model.graph.doc_string, model.producer_name, model.model_version = "a", "b", "c", 4
    helper.set_model_props(model, {"names": "{0: '人'}"})
    for item in (model.graph, model.graph.node[0], model.graph.input[0], model.graph.output[0]):
        item.doc_string = "notes"
        item.metadata_props.add(key="k", value="v")
    model.graph.initializer[0].doc_string = "weights"
    model.graph.node[0].name, model.graph.node[1].name = "first", "second"
    return model


def test_loading_and_saving_loses_nothing(save, tmp_path):
    model = annotated()
    rkpatch.save(rkpatch.load(save(model)), tmp_path / "copy.onnx")
    copy = onnx.load(tmp_path / "copy.onnx")
    for node in model.graph.node:
        node.ClearField("domain")
    assert copy == model


def test_notes_survive_patching():
    before = annotated()
    after = rkpatch.apply(before, target="rk3588").to_onnx()
    assert (after.metadata_props, after.doc_string, after.model_version) == (before.metadata_props, "a", 4)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert after.graph.metadata_props == after.graph.node[0].metadata_props == before.graph.metadata_props


@pytest.mark.parametrize("kind", ["INT4", "STRING", "FLOAT8E4M3FNUZ", "BFLOAT16", "FLOAT16", "BOOL"])
def test_unusual_weights_keep_their_bytes(kind, save, tmp_path):
    values = [b"a", b"b", b"\xff"] if kind == "STRING" else [1, 0, 1]
    weight = helper.make_tensor("w", getattr(TensorProto, kind), [3], values)
    output = helper.make_tensor_value_info("y", weight.data_type, [3])
    model = helper.make_model(
        helper.make_graph([helper.make_node("Identity", ["w"], ["y"])], "g", [], [output], [weight])
    )
    rkpatch.save(rkpatch.load(save(model)), tmp_path / "copy.onnx")
    assert onnx.load(tmp_path / "copy.onnx").graph.initializer[0] == weight


def test_sparse_weights_keep_their_values():
    model = make_model("(float[2,2] x) => (float[2,2] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([[1, 0]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    assert rkpatch.load(model).nodes[0].inputs[1].values.tolist() == [[0, 0], [5, 0]]


def test_large_weights_stay_on_disk(save):
    weight = rkpatch.load(save(LINEAR, w=(256, 256))).nodes[0].inputs[1]
    assert weight.data.tensor.ByteSize() < 100
    np.testing.assert_array_equal(
        weight.values, numpy_helper.to_array(make_model(LINEAR, w=(256, 256)).graph.initializer[0])
    )


def test_external_data_is_read_and_written(tmp_path):
    source, out = tmp_path / "model.onnx", tmp_path / "elsewhere" / "out.onnx"
    onnx.save(make_model(LINEAR, w=(256, 256)), source, save_as_external_data=True, location="w.bin", size_threshold=0)
    rkpatch.apply(source, out, target="rk3588")
    assert [path.name for path in out.parent.iterdir()] == ["out.onnx"]
    assert_same_values(source, out)
    rkpatch.save(rkpatch.load(source), out, limit=1000)
    assert out.stat().st_size < 1000
    assert_same_values(source, out)
    with pytest.raises(rkpatch.UsageError, match="also an input"):
        rkpatch.apply(source, tmp_path / "w.bin", target="rk3588")


def test_ir_3_with_weights_as_inputs_becomes_valid():
    model = make_model("(float[1,4] x, float[4] w) => (float[1,4] y) { y = Add(x, w) }", 8, w=(4,))
    model.ir_version = 3
    patched = rkpatch.apply(model, target="rk3588").to_onnx()
    onnx.checker.check_model(patched, full_check=True)
    assert [value.name for value in patched.graph.input] == ["x"]
    assert_same_values(model, patched)


def test_unsorted_nodes_and_stale_shapes_are_harmless():
    model = make_model("(float[1,4] x) => (float[1,4] y, float[1,4] y) <float[9] r> { y = Softsign(r) r = Relu(x) }")
    patched = rkpatch.apply(model, target="rk3588").to_onnx()
    onnx.checker.check_model(patched, full_check=True)
    assert ops_of(patched)[0] == "Relu"
    assert [value.name for value in patched.graph.output] == ["y", "y"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04data", "PyTorch"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"RKNN\0\0", "already compiled"),
        (make_model(LINEAR, w=(256, 256)).SerializeToString()[:-999], "cut short"),
        (b"\xff" * 50, "not a valid ONNX model"),
        (make_model("(float[1] x) => (float[1] y) { y = Add(x, z) z = Relu(y) }").SerializeToString(), "cycle"),
        (make_model("(float[1] x) => (float[1] y) { y = Add(x, z) }").SerializeToString(), "nothing computes"),
        (make_model("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=(3,)).SerializeToString(), "not valid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_models_get_a_cause(content, cause, cli, tmp_path):
    (tmp_path / "bad.onnx").write_bytes(content)
    outcome = cli("apply", "bad.onnx", "--target", "rk3588", "-o", "out.onnx")
    assert (outcome.status, cause in outcome.err) == (2, True)
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(("location", "cause"), [("gone.bin", "missing"), ("../w.bin", "outside its folder")])
def test_external_data_must_lie_beside_the_model(location, cause, tmp_path):
    model = make_model(LINEAR, w=(256, 256))
    (tmp_path / "w.bin").write_bytes(model.graph.initializer[0].raw_data)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(rkpatch.UsageError, match=cause):
        rkpatch.load(tmp_path / "sub" / "model.onnx")
