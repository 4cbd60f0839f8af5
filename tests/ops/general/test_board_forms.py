import numpy as np
import onnx
import pytest

import rkpatch
from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.general import board_forms
from support import assert_same_values, ops_of

EXTREMES = np.array([-np.inf, -3e38, -70000, -1, 3, np.inf], np.float32)


def clip(dtype, body="y = Clip(x, , k)"):
    return f"({dtype}[6] x) => ({dtype}[6] y) <{dtype} k = {{2}}> {{ {body} }}"


@pytest.mark.parametrize("dtype", ["float", "float16", "double", "int32", "int64", "uint8"])
def test_the_minimum_is_written(dtype):
    (node,) = check_rule(board_forms.write_minimum, clip(dtype)).graph.node
    assert all(node.input)


def test_the_written_minimum_changes_no_value():
    assert_same_values(make_model(clip("float")), check_rule(board_forms.write_minimum, clip("float")), {"x": EXTREMES})


@pytest.mark.parametrize("body", ["y = Clip(x, k)", "y = Clip(x, k, k)", "y = Clip(x)"])
def test_other_clips_stay(body):
    check_declines(board_forms.write_minimum, clip("float", body))


@pytest.mark.parametrize("target", ["rk3588", "rv1106"])
@pytest.mark.parametrize("body", ["y = Clip(x, , k)", "y = Min(x, k)"])
def test_no_clip_reaches_a_board_without_its_minimum(body, target, save, tmp_path):
    rkpatch.apply(save(clip("float", body)), tmp_path / "out.onnx", target=target)
    (node,) = onnx.load(tmp_path / "out.onnx").graph.node
    assert (node.op_type, all(node.input)) == ("Clip", True)


@pytest.mark.parametrize("dtype", ["float16", "double"])
def test_other_floats_still_fit_a_chip_that_cannot_cast_them(dtype, save, tmp_path):
    model = save(clip(dtype, "a = Mul(x, k) c = Clip(a, , k) y = Add(c, x)"))
    assert rkpatch.apply(model, tmp_path / "out.onnx", target="rv1106").ok


def test_int32_is_compared_in_int64():
    text = "(int32[3] a, int32[3] b) => (bool[3] y) { y = Equal(a, b) }"
    check_rule(board_forms.equal_in_int64, text, inputs={"a": [2**31 - 1, 250_001, 7], "b": [2**31 - 2, 250_000, 7]})
    check_declines(board_forms.equal_in_int64, text.replace("int32", "int64"))


@pytest.mark.parametrize(
    ("dtype", "narrowed"), [("int32", "Identity(ids)"), ("int64", "Cast<to=6>(ids)")], ids=["int32", "int64"]
)
def test_the_positions_of_roberta_fit_an_old_runtime(dtype, narrowed, save, tmp_path):
    text = f"""({dtype}[1,6] ids) => (float[1,6,4] y) <int32 pad = {{250001}}, int32 axis = {{1}}, int64 one = {{1}}> {{
        i = {narrowed} e = Equal(i, pad) n = Not(e) m = Cast<to=6>(n) c = CumSum(m, axis) p = Mul(c, m)
        q = Cast<to=7>(p) r = Add(q, one) y = Gather(table, r) }}"""
    model = save(text, table=np.arange(32, dtype=np.float32).reshape(8, 4))
    rkpatch.apply(model, tmp_path / "out.onnx", target="rk3588", toolkit_version="2.3.2")
    patched, ids = onnx.load(tmp_path / "out.onnx"), np.array([[0, 250_000, 250_002, 1, 250_001, 250_001]], dtype)
    assert "CumSum" not in ops_of(patched)
    assert_same_values(onnx.load(model), patched, {"ids": ids})


def test_a_mean_that_breaks_the_old_optimiser_is_rewritten(save):
    text = """(float[1,8,7,7] x) => (float[1,8] y) {
        m = ReduceMean<keepdims=0>(x, axes) y = LayerNormalization<axis=-1, epsilon=1e-5>(m, s, s) }"""
    model = save(text, axes=[-2, -1], s=np.ones(8, np.float32))
    assert not rkpatch.check(model, target="rk3588", toolkit_version="2.3.2").ok
    assert rkpatch.apply(model, model.with_name("out.onnx"), target="rk3588", toolkit_version="2.3.2").ok
