import numpy as np
import onnx
import pytest

import rkpatch
from rkpatch.testing import make_model
from support import assert_same_values, random_feeds, session


def patch(body, tmp_path, **options):
    weights = {
        "k": 2000.0,
        "one": 1.0,
        "tiny": 1e-5,
        "two": 2.0,
        "last": [-1],
        "w": (16, 16),
        "lowest": float(np.finfo("float32").min),
        "gain": 20.0,
    }
    model = make_model(f"(float[1,4,16] x) => (float[1,4,16] y) {{ a = Mul(x, k) {body} }}", **weights)
    np.save(tmp_path / "x.npy", random_feeds(model)["x"])
    return model, rkpatch.apply(model, target="rk3588", dataset=tmp_path / "x.npy", **options)


def largest_value(model):
    model = onnx.shape_inference.infer_shapes(model)
    model.graph.output.extend(model.graph.value_info)
    weights = [onnx.numpy_helper.to_array(weight) for weight in model.graph.initializer]
    return max(
        np.abs(array).max()
        for array in (*session(model).run(None, random_feeds(model)), *weights)
        if array.dtype.kind == "f"
    )


@pytest.mark.parametrize(
    "body",
    [
        "p = Mul(a, a) e = Add(p, one) y = Log(e)",
        "p = Pow(a, two) m = ReduceMean(p, last) e = Add(m, one) s = Sqrt(e) y = Div(a, s)",
        "u = ReduceMean(a, last) d = Sub(a, u) p = Pow(d, two) m = ReduceMean(p, last) e = Add(m, one) s = Sqrt(e) y = Div(d, s)",
        "p = Mul(a, a) m = MatMul(p, w) r = Abs(m) y = Sqrt(r)",
        "p = Mul(a, a) s = ReduceSum(p, last) y = Div(p, s)",
        "g = Mul(x, gain) e = Exp(g) s = Add(e, one) y = Div(e, s)",
        "r = Relu(x) s = Sign(r) m = Mul(s, lowest) j = Add(x, m) y = Softmax(j)",
    ],
)
def test_nothing_overflows_once_rescaled(body, tmp_path):
    model, report = patch(body, tmp_path)
    assert not report.dropped
    assert largest_value(model) > 65504 > largest_value(report.to_onnx())
    assert_same_values(model, report.to_onnx())


def test_an_epsilon_survives_in_float16(tmp_path):
    _, report = patch("p = Mul(a, a) m = ReduceMean(p, last) e = Add(m, tiny) s = Sqrt(e) y = Div(a, s)", tmp_path)
    assert all(np.float16(v.values).all() for v in report.graph.values() if v.is_constant)


def test_an_overflow_that_does_no_harm_is_left(tmp_path):
    _, report = patch("p = Mul(a, a) y = Sigmoid(p)", tmp_path)
    assert not report.obstacles


def test_one_that_cannot_be_fixed_is_reported(tmp_path):
    with pytest.raises(rkpatch.Unfit) as failure:
        patch("[square] y = Mul(a, a)", tmp_path)
    assert [(item.node, "float16" in item.why) for item in failure.value.report.obstacles] == [("square", True)]
    assert patch("y = Mul(a, a)", tmp_path, precision="int8")[1].ok


def test_no_range_is_taken_from_noise():
    model = make_model("(float[4] x) => (float[4] y) { a = Mul(x, k) p = Mul(a, a) y = Sqrt(p) }", k=2000.0)
    assert not rkpatch.apply(model, target="rk3588").notes
