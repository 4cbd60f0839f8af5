import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model
from rkpatch_shapes import io_types
from support import ops_of, session

WRAPS = "({kind}[1,16] x) => (uint8[1,16] y) {{ t = Add(x, k) y = Cast<to=2>(t) }}"


@pytest.mark.parametrize(("kind", "dtype"), [("int64", np.int64), ("float", np.float32)])
def test_a_byte_still_wraps_around(kind, dtype):
    model = make_model(WRAPS.format(kind=kind), k=dtype(200))
    x = np.linspace(-700, 700, 16).astype(dtype)[None]
    (y,) = session(rkpatch.apply(model, target="rk3588").to_onnx()).run(None, {"x": x})
    np.testing.assert_array_equal(y, (x + 200).astype(np.int64) % 256)


@pytest.mark.parametrize("text", [
    "(float[1,16] x) => (uint8[1,16] y) { c = Clip(x, low, high) y = Cast<to=2>(c) }",
    "(uint8[1,16] x) => (uint8[1,16] y) { f = Cast<to=1>(x) c = Sub(high, f) y = Cast<to=2>(c) }",
])  # fmt: skip
def test_a_byte_that_cannot_wrap_costs_nothing(text):
    assert len(ops_of(rkpatch.apply(make_model(text, low=0.0, high=255.0), target="rk3588").to_onnx())) == 2


def test_new_types_are_verified_against_the_file(monkeypatch):
    monkeypatch.setattr(io_types, "_may_wrap", lambda _: False)
    with pytest.raises(rkpatch.Unfit) as failure:
        rkpatch.apply(make_model(WRAPS.format(kind="int64"), k=200), target="rk3588")
    assert any("the output y has other values" in obstacle.why for obstacle in failure.value.report.obstacles)


def test_an_optional_input_is_verified_against_the_file(monkeypatch):
    text = "(optional(float[4]) x) => (float[4] y) { t = OptionalGetElement(x) y = Relu(t) }"
    assert rkpatch.apply(make_model(text), target="rk3588").ok
    monkeypatch.setattr(io_types, "without_container", lambda op, node: [op.Neg(node.inputs[0])])
    with pytest.raises(rkpatch.Unfit):
        rkpatch.apply(make_model(text), target="rk3588")


def test_a_plugin_may_change_the_model_after_its_types(plugin):
    source = """
        @rkpatch.graph_pass(rkpatch.Stage.INTERFACE)
        def other_function(job):
            job.graph.nodes[-1].op = "Sigmoid"

        @rkpatch.hookimpl(trylast=True)
        def rkpatch_passes():
            return [other_function]
    """
    model = make_model("(uint8[1,16] x) => (float[1,16] y) { f = Cast<to=1>(x) y = Tanh(f) }")
    assert ops_of(rkpatch.apply(model, target="rk3588", plugin=plugin(source)).to_onnx())[-1] == "Sigmoid"


def test_a_float64_input_whose_last_digits_matter_is_refused(tmp_path):
    model = make_model(
        "(double[1,8] x) => (double[1,8] y) { k = Constant<value=double{48.8566}>() y = Sub(x, k) }",
    )
    np.save(tmp_path / "place.npy", 48.8566 + np.linspace(0, 1e-5, 8)[None])
    with pytest.raises(rkpatch.Unfit) as failure:
        rkpatch.apply(model, target="rk3588", dataset=tmp_path / "place.npy")
    assert any("other values on a sample" in obstacle.why for obstacle in failure.value.report.obstacles)
