import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.nn import quantized
from support import ops_of, random_feeds, session

QUANTIZE = "q, s, z = DynamicQuantizeLinear(x)"


def codes(*shape, dtype=np.int8):
    return (
        np.random.default_rng(1).integers(0, 64, shape).astype(dtype)
    )  # in a plain session, larger products may saturate


def assert_close(original, patched, share):
    """The rules' own tolerance is wide, for the quiet channels of real models."""
    feeds = random_feeds(original)
    for got, wanted in zip(session(patched).run(None, feeds), session(original).run(None, feeds), strict=True):
        assert np.abs(got - wanted).max() <= share * np.abs(wanted).max()


def check(rule, text, share=0.02, opset=19, **weights):
    model = make_model(text, opset, **weights)
    patched = check_rule(rule, model)
    assert_close(model, patched, share)
    return ops_of(patched)


@given(st.integers(1, 3), st.integers(1, 5), st.booleans(), st.sampled_from([np.int8, np.uint8]))
def test_dynamic_matmul(batch, width, per_column, dtype):
    shape = [width] if per_column else []
    weights = {"w": codes(16, width, dtype=dtype), "k": 0.01 + codes(*shape) / 1e4, "o": codes(*shape, dtype=dtype)}
    for rule, body in [
        (quantized.dynamic_product_in_float, f"{QUANTIZE} p = MatMulInteger(q, w, z, o) f = Cast<to=1>(p) m = Mul(s, k) y = Mul(f, m)"),
        (quantized.dynamic_matmul_in_float, "y = com.microsoft.DynamicQuantizeMatMul(x, w, k, o, b)"),
        (quantized.fused_product_in_float, f"{QUANTIZE} y = com.microsoft.MatMulIntegerToFloat(q, w, s, k, z, o, b)"),
    ]:  # fmt: skip
        text = f"(float[{batch},8,16] x) => (float[{batch},8,{width}] y) {{ {body} }}"
        assert set(check(rule, text, b=(width,), **weights)) <= {"MatMul", "Add"}


def test_dynamic_convolution_with_a_rounded_bias():
    text = f"""(float[1,4,6,6] x) => (float[1,3,3,3] y) {{ {QUANTIZE} m = Mul(s, k)
        d = Div(b, m) e = Floor(d) i = Cast<to=6>(e) r = Reshape(i, shape)
        p = ConvInteger<pads=[1,1,1,1], strides=[2,2]>(q, w, z, o) a = Add(p, r) f = Cast<to=1>(a) y = Mul(f, m) }}"""
    weights = {"w": codes(3, 4, 3, 3, dtype=np.uint8), "o": np.uint8(32), "k": 0.01, "b": (3,), "shape": [1, -1, 1, 1]}
    assert check(quantized.dynamic_product_in_float, text, **weights) == ["Conv"]


@pytest.mark.parametrize("scales", [(2,), (2, 16)])
def test_dynamic_lstm(scales):
    call = 'com.microsoft.DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">(x, w, r, b, , , , , k, o, k, o)'
    weights = {"w": codes(2, 6, 16) - 32, "r": codes(2, 4, 16) - 32, "b": (2, 32), "k": 0.01 + codes(*scales) / 1e4}
    text = f"(float[5,3,6] x) => (float[5,2,3,4] y) {{ y = {call} }}"
    assert check(quantized.dynamic_lstm_in_float, text, o=np.zeros(scales, np.int8), **weights) == ["LSTM"]


@pytest.mark.parametrize(("bits", "zeros"), [(4, ""), (4, ", o"), (8, ", o")])
def test_packed_matmul(bits, zeros):
    call = f"com.microsoft.MatMulNBits<K=40, N=3, bits={bits}, block_size=16>(x, w, k{zeros})"
    weights = {"w": codes(3, 3, 2 * bits, dtype=np.uint8), "k": (3, 3), "o": codes(3, 1 + bits // 4, dtype=np.uint8)}
    check(quantized.packed_matmul_in_float, f"(float[2,40] x) => (float[2,3] y) {{ y = {call} }}", 1e-3, **weights)


def test_quantized_embedding():
    text = "(int64[1,12] x) => (float[1,12,4] y) { r = Gather(w, x) y = DequantizeLinear(r, k, o) }"
    model = make_model(text, w=codes(9, 4), k=0.1, o=np.int8(3))
    assert ops_of(check_rule(quantized.embedding_in_float, model)) == ["Gather"]


@pytest.mark.parametrize(("attributes", "shape"), [("", ()), ("<axis=-2>", (2,)), ("<axis=1, block_size=3>", (2, 2))])
def test_rounding_as_arithmetic(attributes, shape):
    weights = {"k": 0.01 + codes(*shape) / 1e4, "o": codes(*shape)}
    for rule, call, x, y in [
        (quantized.quantize, "Q", "float", "int8"),
        (quantized.dequantize, "Deq", "int8", "float"),
    ]:
        text = f"({x}[2,5] x) => ({y}[2,5] y) {{ y = {call}uantizeLinear{attributes}(x, k, o) }}"
        check_rule(rule, make_model(text, 21, **weights), opset=11)


@pytest.mark.parametrize(
    ("rule", "call", "shape"),
    [
        (quantized.qlinear_product_as_qdq, "QLinearConv(q, k, o, w, ks, os, k, o, b)", "1,3,4,4"),
        (quantized.qlinear_product_as_qdq, "QLinearMatMul(q, k, o, v, ks, os, k, o)", "1,4,4,3"),
        (quantized.qgemm_as_qdq, "com.microsoft.QGemm<alpha=0.5>(flat, k, o, v, ks, os, b, k, o)", "16,3"),
        (quantized.qlinear_as_qdq, "com.microsoft.QLinearAdd(q, k, o, q, k, o, k, o)", "1,4,4,4"),
        (quantized.qlinear_as_qdq, "com.microsoft.QLinearLeakyRelu<alpha=0.2>(q, k, o, k, o)", "1,4,4,4"),
        (quantized.qlinear_as_qdq, "com.microsoft.QLinearGlobalAveragePool(q, k, o, k, o)", "1,4,1,1"),
        (quantized.qlinear_as_qdq, "com.microsoft.QLinearConcat<axis=1>(k, o, q, k, o, q, k, o)", "1,8,4,4"),
    ],
)
def test_qlinear_operators(rule, call, shape):
    body = f"q = QuantizeLinear(x, k, o) flat = Flatten<axis=3>(q) r = {call} y = DequantizeLinear(r, k, o)"
    weights = {"w": codes(3, 4, 1, 1), "v": codes(4, 3), "ks": [0.004, 0.005, 0.006], "os": np.zeros(3, np.int8)}
    model = make_model(f"(float[1,4,4,4] x) => (float[{shape}] y) {{ {body} }}", k=0.02, o=np.uint8(128), b=np.int32([900, -500, 0]), **weights)  # fmt: skip
    assert_close(model, check_rule(rule, model), 0.03)


def test_declines():
    body = f"{QUANTIZE} p = MatMulInteger(q, w, z) y = Cast<to=1>(p)"
    check_declines(quantized.dynamic_product_in_float, make_model(f"(float[2,4] x) => (y) {{ {body} }}", w=codes(4, 3)))
    text = "(float[4] x) => (y) { y = QuantizeLinear<output_dtype=17>(x, k) }"
    check_declines(quantized.quantize, make_model(text, 21, k=0.1), "it rounds float32 to float8")
    text = "(int8[2,4] x) => (y) { y = QLinearMatMul(x, ks, os, w, k, o, k, o) }"
    model = make_model(text, w=codes(4, 3), ks=[0.1, 0.2], os=codes(2), k=0.1, o=np.int8(0))
    check_declines(quantized.qlinear_product_as_qdq, model, "for each row")


def test_packing_runs_in_an_older_opset():
    model = make_model("(uint8[2,8] x) => (uint8[2,8] y) { p = Pack<bits=3>(x) y = Unpack<bits=3>(p, n) }", 29, n=8)
    x = codes(2, 8, dtype=np.uint8) % 8
    patched = rkpatch.apply(model, target="onnx", opset=19).to_onnx()
    np.testing.assert_array_equal(session(patched).run(None, {"x": x})[0], x)


def test_a_dynamically_quantized_model_comes_out_in_float():
    layer = "p{0} = MatMulInteger(q, w{0}, z) f{0} = Cast<to=1>(p{0}) m{0} = Mul(s, k) y{0} = Mul(f{0}, m{0})"
    text = (
        f"(float[1,8,16] x) => (float[1,8,4] y0, float[1,8,4] y1) {{ {QUANTIZE} {layer.format(0)} {layer.format(1)} }}"
    )
    model = make_model(text, w0=codes(16, 4), w1=-codes(16, 4), k=0.01)
    patched = rkpatch.apply(model, target="rk3588").to_onnx()
    assert {tensor.data_type for tensor in patched.graph.initializer} <= {
        onnx.TensorProto.FLOAT,
        onnx.TensorProto.INT64,
    }
    assert_close(model, patched, 0.02)


@pytest.mark.parametrize("scale", [(8, 1), (8, 8), (1, 8), (2, 1, 1), (1, 1, 1, 1)])
@pytest.mark.parametrize("shape", [[8, 1], [1, 8]])
def test_a_dynamic_product_with_a_scale_and_a_bias_along_any_axis(scale, shape):
    is_uniform = np.prod(scale) == 1
    bias = "d = Div(b, m) e = Round(d) i = Cast<to=6>(e) r = Reshape(i, shape) a = Add(p, r)"
    shape = shape if is_uniform or scale == (8, 1) else np.broadcast_shapes(scale, (8,))
    weights = {"k": 0.01 + codes(*scale) / 1e3, "b": (8, 1) if scale == (8, 1) else (8,), "shape": list(shape)}
    for x, call, w in [("2,8,8", "MatMulInteger", codes(8, 8)), ("2,4,8", "ConvInteger", codes(8, 4, 1))]:
        body = f"{QUANTIZE} m = Mul(s, k) p = {call}(q, w, z) {bias} f = Cast<to=1>(a) y = Mul(f, m)"
        result = "1,2,8,8" if is_uniform else "2,8,8"
        check(quantized.dynamic_product_in_float, f"(float[{x}] x) => (float[{result}] y) {{ {body} }}", w=w, **weights)


def test_a_fused_product_must_subtract_its_inputs_zero_point():
    text = f"(float[2,4] x) => (y) {{ {QUANTIZE} y = com.microsoft.MatMulIntegerToFloat(q, w, s, k) }}"
    check_declines(quantized.fused_product_in_float, make_model(text, w=codes(4, 3), k=0.1))


def test_a_fused_product_of_two_inputs():
    body = f"{QUANTIZE} r, t, u = DynamicQuantizeLinear(w) y = com.microsoft.MatMulIntegerToFloat(q, r, s, t, z, u)"
    text = f"(float[8,16] x, float[16,4] w) => (float[8,4] y) {{ {body} }}"
    assert check(quantized.fused_product_in_float, text) == ["MatMul"]


@pytest.mark.parametrize(
    ("rule", "call", "v", "scales"),
    [
        (quantized.qlinear_product_as_qdq, "QLinearMatMul(q, k, o, v, ks, os, k, o)", (2, 4, 3), (2, 1, 3)),
        (quantized.qgemm_as_qdq, "com.microsoft.QGemm(q, k, o, v, ks, os, b, k, o)", (4, 3), (3,)),
    ],
)
def test_qlinear_scales_for_each_matrix_and_a_bias_for_each_row(rule, call, v, scales):
    rows = "2,5" if len(v) == 3 else "5"
    body = f"q = QuantizeLinear(x, k, o) r = {call} y = DequantizeLinear(r, k, o)"
    weights = {"v": codes(*v), "ks": 0.004 + codes(*scales) / 1e4, "os": codes(*scales), "b": 50 * codes(5, 1, dtype=np.int32)}  # fmt: skip
    check(rule, f"(float[{rows},4] x) => (float[{rows},3] y) {{ {body} }}", 0.05, k=0.02, o=np.uint8(128), **weights)
