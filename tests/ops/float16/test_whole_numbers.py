import numpy as np
import pytest

import rkpatch
from float16_rounding import error_in_float16, save_samples
from rkpatch.testing import make_model
from support import ops_of

LARGE = {"x": np.array([[40001, 40003, 40002, 40000, -4097, -4095, 2049, 127]])}
EXACT = {
    "remainder": "y = Mod<fmod=1>(f, k)",
    "floor": "q = Div(f, k) r = Floor(q) m = Mul(r, k) y = Sub(f, m)",
    "ceiling": "q = Mul(f, eighth) r = Ceil(q) m = Mul(r, eight) y = Sub(m, f)",
    "truncation": "q = Div(f, k) i = Cast<to=7>(q) r = Cast<to=1>(i) m = Mul(r, k) y = Sub(f, m)",
    "comparison": "e = Equal(f, token) y = Cast<to=1>(e)",
    "largest": "m = ReduceMax(f) e = GreaterOrEqual(f, m) y = Cast<to=1>(e)",
    "position": "i = ArgMax<axis=1>(f) p = Cast<to=1>(i) y = Add(p, zeros)",
}
HARMLESS = {
    "scaled": "y = Div(f, k)",
    "summed": "s = ReduceSum(f) y = Add(s, zeros)",
    "mask": "m = Sub(one, f) a = Mul(m, low) y = Softmax(a)",
    "length": "e = Less(steps, f) y = Cast<to=1>(e)",
    "one-hot": "d = Sub(f, steps) a = Abs(d) s = Sub(one, a) y = Relu(s)",
}


def after_cast(body):
    weights = {"k": 7.0, "eight": 8.0, "eighth": 0.125, "token": 40001.0, "one": 1.0, "low": -1e4}
    text = f"(int64[1,8] x) => (float[1,8] y) {{ [cast] f = Cast<to=1>(x) {body} }}"
    return make_model(text, zeros=np.zeros((1, 8)), steps=np.arange(8.0), **weights)


@pytest.mark.parametrize("has_dataset", [False, True])
@pytest.mark.parametrize("body", EXACT.values(), ids=EXACT)
def test_work_that_needs_every_digit_stays_in_integers(body, has_dataset, tmp_path):
    model, dataset = after_cast(body), save_samples(tmp_path, [LARGE]) if has_dataset else None
    assert error_in_float16(model, model, LARGE) > 0.1
    assert error_in_float16(model, rkpatch.apply(model, target="rk3588", dataset=dataset).to_onnx(), LARGE) == 0


@pytest.mark.parametrize("body", HARMLESS.values(), ids=HARMLESS)
def test_harmless_rounding_is_left(body):
    assert not rkpatch.apply(after_cast(body), target="rk3588").notes


def test_a_position_is_bounded_by_the_shape_and_not_by_the_samples(tmp_path):
    text = """(float[1,{}] x) => (float[1,1] y) {{
        i = ArgMax<axis=1>(x) f = Cast<to=1>(i) q = Div(f, k) r = Floor(q) m = Mul(r, k) y = Sub(f, m) }}"""
    model, first = make_model(text.format(16384), k=128.0), {"x": np.eye(1, 16384, dtype=np.float32)}
    patched = rkpatch.apply(model, target="rk3588", dataset=save_samples(tmp_path, [first])).to_onnx()
    assert error_in_float16(model, patched, {"x": np.roll(first["x"], 12799)}) == 0
    assert not rkpatch.apply(make_model(text.format(2048), k=128.0), target="rk3588").notes


def test_what_integers_cannot_do_is_named_unless_the_samples_are_small(tmp_path):
    model = after_cast("a = Mul(f, k) [wave] s = Sin(a) y = Relu(s)")
    with pytest.raises(rkpatch.Unfit) as failure:
        rkpatch.apply(model, target="rk3588")
    assert [item.node for item in failure.value.report.obstacles if item.blocks] == ["cast", "Mul", "wave"]
    assert rkpatch.apply(model, target="rk3588", dataset=save_samples(tmp_path, [{"x": LARGE["x"] % 8}])).ok


def test_the_host_takes_it_with_split(tmp_path):
    rkpatch.apply(after_cast("s = Sin(f) y = Mul(s, steps)"), tmp_path / "out.onnx", target="rk3588", split=True)
    assert ops_of(tmp_path / "out.before.onnx") == ["Cast", "Sin"]
