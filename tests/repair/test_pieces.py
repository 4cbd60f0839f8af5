import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model
from rkpatch_repair.pieces import anonymous, tables_of, weights_of


def test_a_picture_that_is_resized_is_a_weight_and_its_scales_are_not():
    text = "(float[1,2,8,8] x) => (float[1,2,8,8] y) { r = Resize(w, , s) y = Add(x, r) }"
    graph = rkpatch.load(make_model(text, w=(1, 2, 4, 4), s=np.array([1, 1, 2, 2], "float32")))
    assert (weights_of(graph), tables_of(graph)) == (["w"], [])


@pytest.mark.parametrize("size", [1, 32])
def test_a_quantized_bias_is_replaced(size):
    text = "(float[1,32] x) => (float[1,32] y) { d = DequantizeLinear(b, s) y = Add(x, d) }"
    graph = rkpatch.load(make_model(text, b=np.full(size, 123456, "int32"), s=np.array(0.5, "float32")))
    (bias,) = (value for value in anonymous(graph, weights_of(graph)).values() if value.name == "b")
    assert (bias.dtype, 123456 in bias.values) == (np.int32, False)


def test_large_tables_are_named():
    text = f"(float[32] x) => (float[32] y) {{ g = Gather(x, i) [n] y = com.example.Scale<by = {[0.5] * 32}>(g) }}"
    assert tables_of(rkpatch.load(make_model(text, i=np.arange(32)))) == ["i", "n.by"]


def test_a_piece_is_not_saved_under_a_text_files_name(cli, save):
    outcome = cli("reduce", save("(float[2] x) => (float[2] y) { y = Relu(x) }"), "-t", "rk3588", "-o", "x.onnxtxt")
    assert (outcome.status, "would be binary" in outcome.err) == (2, True)
