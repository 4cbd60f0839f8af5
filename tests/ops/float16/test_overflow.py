import numpy as np
import onnx
import pytest

import rkpatch
from float16_rounding import error_in_float16, save_samples
from rkpatch.testing import make_model
from rkpatch_ops.float16 import survey
from support import assert_same_values, ops_of, random_feeds, session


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


def test_an_overflow_that_does_no_harm_is_left(tmp_path):
    _, report = patch("p = Mul(a, a) y = Sigmoid(p)", tmp_path)
    assert not report.obstacles


def test_one_that_cannot_be_fixed_is_reported(tmp_path):
    with pytest.raises(rkpatch.Unfit) as failure:
        patch("[square] y = Mul(a, a)", tmp_path)
    assert [(item.node, "float16" in item.why) for item in failure.value.report.obstacles] == [("square", True)]
    assert patch("y = Mul(a, a)", tmp_path, precision="int8")[1].ok


ROWS = "(float[1,8,64] x) => (float[1,8,64] y)"
MEAN_SQUARE = "p = Mul(x, x) m = ReduceMean(p, last)"
WIDE_RANGE = {
    "log of a sum": "p = Mul(x, x) a = Add(p, eps) y = Log(a)",
    "log of a clip": "p = Pow(x, two) a = Clip(p, floor) y = Log(a)",
    "log of a maximum": "p = Pow(x, two) a = Max(p, floor) y = Log(a)",
    "rms norm": f"{MEAN_SQUARE} a = Add(m, eps) r = Sqrt(a) y = Div(x, r)",
    "rms norm by a power": f"{MEAN_SQUARE} a = Add(m, eps) r = Pow(a, minus_half) y = Mul(x, r)",
    "fused rms norm": "y = RMSNormalization(x, gain)",
    "input of a fused layer norm": "p = Mul(x, hundred) y = LayerNormalization(p, gain)",
    "variance by two means": f"""{MEAN_SQUARE} u = ReduceMean(x, last) q = Mul(u, u) v = Sub(m, q) a = Add(v, eps)
        r = Sqrt(a) d = Sub(x, u) y = Div(d, r)""",
    "norm and epsilon": "n = ReduceL2(x, last) a = Add(n, small) y = Div(x, a)",
    "norm beyond float16": "b = Add(x, x) c = Add(b, b) n = ReduceL2(c, last) a = Add(n, small) y = Div(c, a)",
    "energy": "s = ReduceSumSquare(x, last) a = Add(s, eps) r = Sqrt(a) y = Div(x, r)",
    "gain of a filter": "p = Mul(x, x) a = Add(p, small) y = Div(p, a)",
    "mel spectrogram": """r = MatMul(x, cos) i = MatMul(x, sin) p = Mul(r, r) q = Mul(i, i) s = Add(p, q)
        m = MatMul(s, bands) c = Clip(m, floor) y = Log(c)""",
    "smoothed power": "p = Mul(x, x) m = AveragePool<kernel_shape=[3], pads=[1,1]>(p) a = Add(m, eps) y = Log(a)",
}
COSINE = """z = MatMul(x, cos) [product] p = Mul(x, z) d = ReduceSum(p, last) a = ReduceL2(x, last) b = ReduceL2(z, last)
    n = Mul(a, b) c = Clip(n, floor) s = Div(d, c) y = Mul(gain, s)"""


def on_rows(body, **more):
    weights = {"eps": 1e-6, "floor": 1e-10, "small": 1e-3, "two": 2.0, "minus_half": -0.5, "last": [-1], "gain": (64,)}
    return make_model(
        f"{ROWS} {{ {body} }}", 23, hundred=100.0, cos=(64, 64), sin=(64, 64), bands=np.tri(64) / 64, **weights | more
    )


def loud(seed=0):
    return np.random.default_rng(seed).normal(0, 3000, (1, 8, 64)).astype(np.float32)


@pytest.mark.parametrize("body", WIDE_RANGE.values(), ids=WIDE_RANGE)
def test_loud_quiet_and_silent_rows_are_all_right(body, tmp_path):
    model = on_rows(body)
    patched = rkpatch.apply(model, target="rk3588", dataset=save_samples(tmp_path, [{"x": loud()}])).to_onnx()
    feeds = {"x": loud() * np.float32([1, 0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 0]).reshape(8, 1)}
    assert_same_values(model, patched, feeds)
    assert error_in_float16(model, patched, feeds) < 0.02
    assert ops_of(rkpatch.apply(patched, target="rk3588", dataset=tmp_path).to_onnx()) == ops_of(patched)


def test_a_normalization_stays_whole_if_its_input_is_never_quiet(tmp_path):
    body = "z = Add(x, offset) p = Mul(z, z) m = ReduceMean(p, last) a = Add(m, eps) r = Sqrt(a) y = Div(z, r)"
    model = on_rows(body, offset=loud(1))
    patched = rkpatch.apply(model, target="rk3588", dataset=save_samples(tmp_path, [{"x": loud()}])).to_onnx()
    assert sorted(ops_of(patched)) == sorted([*ops_of(model), "Mul"])
    assert error_in_float16(model, patched, {"x": loud()}) < 0.01


def test_a_step_with_no_wide_form_is_named_or_left_to_the_host(tmp_path):
    model, dataset = on_rows(COSINE), save_samples(tmp_path / "samples", [{"x": loud()}])
    with pytest.raises(rkpatch.Unfit) as failure:
        rkpatch.apply(model, target="rk3588", dataset=dataset)
    assert "quiet input" in next(item.why for item in failure.value.report.obstacles if item.node == "product")
    rkpatch.apply(model, tmp_path / "out.onnx", target="rk3588", dataset=dataset, split=True)
    assert ops_of(tmp_path / "out.onnx") == ["MatMul"]
    assert "ReduceSum" in ops_of(tmp_path / "out.after.onnx")


@pytest.mark.parametrize("budget", [survey.BUDGET, 0], ids=["small model", "large model"])
def test_one_loud_sample_among_many_is_found(budget, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "BUDGET", budget)
    monkeypatch.setattr(survey, "FEWEST", 3)
    samples = [{"x": loud(seed) * np.float32(1 if seed == 1 else 1e-3)} for seed in range(12)]
    model = on_rows(WIDE_RANGE["log of a sum"])
    patched = rkpatch.apply(model, target="rk3588", dataset=save_samples(tmp_path, samples)).to_onnx()
    assert error_in_float16(model, patched, samples[1]) < 0.01


def test_a_row_that_is_all_masked_keeps_equal_weights(tmp_path):
    text = (
        "(float[4,4] x, float[4,4] hidden) => (float[4,4] y) { m = Mul(hidden, lowest) a = Add(x, m) y = Softmax(a) }"
    )
    model = make_model(text, lowest=float(np.finfo("float32").min))
    samples = [random_feeds(model) | {"hidden": np.float32(np.tri(4, k=k))} for k in (-1, 0)]
    patched = rkpatch.apply(model, target="rk3588", dataset=save_samples(tmp_path, samples)).to_onnx()
    assert error_in_float16(model, patched, samples[1]) < 0.01
    assert not rkpatch.apply(model, target="rk3588").notes


def test_without_a_dataset_the_form_holds_more_than_the_noise():
    model = on_rows("h = Mul(x, k) n = ReduceL2(h, last) a = Add(n, small) y = Div(h, a)", k=100.0)
    assert error_in_float16(model, rkpatch.apply(model, target="rk3588").to_onnx(), {"x": loud() / 100}) < 0.01


def test_without_a_dataset_only_what_overflows_on_any_noise_is_refused():
    with pytest.raises(rkpatch.Unfit) as failure:
        rkpatch.apply(make_model(f"{ROWS} {{ a = Mul(x, k) y = Mul(a, a) }}", k=2000.0), target="rk3588")
    assert "--dataset" in failure.value.report.obstacles[0].advice
    report = rkpatch.apply(make_model(f"{ROWS} {{ p = Mul(x, x) y = Div(k, p) }}", k=100.0), target="rk3588")
    assert report.ok
    assert "--dataset" in report.warnings[0]


def test_a_long_sum_is_scaled_only_if_its_parts_may_overflow(tmp_path):
    signs = np.repeat([1.0, -0.95], 1024)[:, None]
    model = make_model("(float[4,2048] x) => (float[4,1] y) { y = MatMul(x, w) }", w=signs)
    for size, is_scaled in ((100, True), (10, False)):
        feeds = {"x": np.full((4, 2048), size, np.float32)}
        patched = rkpatch.apply(model, target="rk3588", dataset=save_samples(tmp_path, [feeds])).to_onnx()
        assert (ops_of(patched) != ["MatMul"]) == is_scaled
        assert_same_values(model, patched, feeds)
