"""Products of the largest codes, which saturate on a processor without VNNI. Valgrind imitates such a processor."""

import numpy as np
import onnx
import pytest

import rkpatch
from rkpatch.runtime import integer_products
from rkpatch.testing import make_model

RNG = np.random.default_rng(0)
Q = np.uint8([[0] + [255] * 31, *RNG.integers(200, 256, (3, 32))])  # with 0 and 255 in it, it quantizes to itself
W = (RNG.integers(100, 128, (32, 12)) * RNG.choice([-1, 1], 12)).astype(np.int8)
PRODUCT = Q.astype(int) @ W.astype(int)
SHIFTED = Q.astype(int) @ (W.astype(int) - 3)
REQUANTIZED = np.round(SHIFTED / 8192) + 128
WEIGHTS = {
    "w": W, "kernel": W.T.reshape(12, 32, 1, 1), "one": 1.0, "ones": np.ones(12), "step": 8192.0, "zero": np.uint8(0),
    "three": np.int8(3), "middle": np.uint8(128), "image": [4, 32, 1, 1], "yes": True,
}  # fmt: skip
CONV = "i = Reshape(q, image) y = "


def run(body, x=Q, **weights):
    model = make_model(f"(float{list(x.shape)} x) => (y) {{ q = Cast<to=2>(x) {body} }}", **WEIGHTS, **weights)
    graph = rkpatch.to_graph(model)
    integer_products.make_exact(model, [])
    signed = {tensor.name for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT8}
    products = [node for node in rkpatch.all_nodes(model.graph.node) if node.op_type in integer_products.OPERANDS]
    assert products
    assert not any(signed.intersection(node.input) for node in products)
    return rkpatch.run(graph, {"x": x.astype(np.float32)})[0]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = MatMulInteger(q, w)", PRODUCT),
        ("y = MatMulInteger(q, w, zero, three)", SHIFTED),
        (CONV + "ConvInteger(i, kernel, zero, three)", SHIFTED),
        ("y = QLinearMatMul(q, one, zero, w, one, three, step, middle)", REQUANTIZED),
        (CONV + "QLinearConv(i, one, zero, kernel, one, three, step, middle)", REQUANTIZED),
        ("y = com.microsoft.QGemm(q, one, zero, w, one, three)", SHIFTED),
        ("y = com.microsoft.DynamicQuantizeMatMul(x, w, ones)", PRODUCT),
        ("y = com.microsoft.MatMulIntegerToFloat(q, w, one, ones)", PRODUCT),
        (
            "y = If(yes) <then_branch = a () => (t) { t = MatMulInteger(q, w) }, "
            "else_branch = b () => (e) { e = MatMulInteger(q, w, zero, three) }>",
            PRODUCT,
        ),
    ],
)
def test_a_product_is_exact(body, expected):
    np.testing.assert_array_equal(run(body).reshape(4, 12), expected)


def test_attention_is_exact():
    y = run("y = com.microsoft.QAttention<num_heads=1>(q, w, b, one, one)", Q.reshape(4, 1, 32), b=np.zeros(12))
    np.testing.assert_array_equal(y[:, 0], PRODUCT[:, 8:])  # one token attends to its own value


def test_an_lstm_is_exact():
    call = "y = com.microsoft.DynamicQuantizeLSTM<hidden_size=3>(x, v, r, , , , , , k, o, k, o)"
    y = run(call, Q[None], v=W[None], r=np.zeros((1, 3, 12), np.int8), k=[1e-6], o=np.int8([0]))
    i, o, _, c = np.split(PRODUCT * 1e-6, 4, 1)
    np.testing.assert_allclose(y[0, 0], np.tanh(np.tanh(c) / (1 + np.exp(-i))) / (1 + np.exp(-o)), atol=1e-5)


def test_signed_operands_stay_as_they_are():
    text = "(int8[4,32] x) => (y) { y = QLinearMatMul(x, one, three, w, one, three, step, three) }"
    x = (Q - 128).astype(np.int8)
    (y,) = rkpatch.run(rkpatch.to_graph(make_model(text, **WEIGHTS)), {"x": x})
    np.testing.assert_array_equal(y, np.round((x.astype(int) - 3) @ (W.astype(int) - 3) / 8192) + 3)


@pytest.mark.parametrize("weights", [W, W.view(np.uint8) | 128])
@pytest.mark.parametrize("body", ["y = MatMulInteger(x, w)", "i = Reshape(x, image) y = ConvInteger(i, kernel)"])
def test_a_signed_input_is_exact(body, weights):
    model = make_model(f"(int8[4,32] x) => (y) {{ {body} }}", w=weights, kernel=weights.T[..., None, None], image=[4, 32, 1, 1])  # fmt: skip
    graph, x = rkpatch.to_graph(model), (Q - 128).astype(np.int8)
    rkpatch.infer(graph.nodes[0])
    np.testing.assert_array_equal(rkpatch.run(graph, {"x": x})[0].reshape(4, 12), x.astype(int) @ weights)
