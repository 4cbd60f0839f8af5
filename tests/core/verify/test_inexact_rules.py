"""A rule that takes quantization out, or whose error the user accepts, excuses no more than its own error."""

import numpy as np
import pytest

import rkpatch
from rkpatch.testing import check_rule, make_model
from rkpatch.verify.replacement import Verdict, Verifier
from rkpatch_ops.nn import quantized

CODES = np.random.default_rng(0).integers(-127, 128, (64, 64)).astype(np.int8)
DYNAMIC = "p = com.microsoft.DynamicQuantizeMatMul(x, w, k)"
LSTM = "p = com.microsoft.DynamicQuantizeLSTM<hidden_size=16>(x, v, r, , , , , , ks, os, ks, os)"
STATIC = "q = QuantizeLinear(x, s, o) i = QLinearMatMul(q, s, o, w, k, z, t, o) p = DequantizeLinear(i, t, o)"
WEIGHTS = {
    "w": CODES, "v": CODES[None], "r": CODES[None, :16], "k": 0.002, "ks": [0.002], "os": np.int8([0]), "s": 0.01,
    "t": 0.02, "o": np.uint8(128), "z": np.int8(0),
}  # fmt: skip


def model(body, last="Identity"):
    return make_model(f"(float[4,8,64] x) => (y) {{ {body} y = {last}(p) }}", **WEIGHTS)


def scaled(rule, factor):
    def wrong(op, node):
        result = rule(op, node)
        result = result[0] if isinstance(result, list) else result
        return result * factor if result.dtype.kind == "f" else op.Cast(op.Cast(result, to=np.float32) * factor, to=result.dtype)  # fmt: skip

    return rkpatch.Rule("wrong", wrong, rule.patterns, tolerance=1.0, dequantizes=True)


@pytest.mark.parametrize("factor", [0.0, 0.9, 1.1])
@pytest.mark.parametrize(
    ("rule", "body"),
    [
        (quantized.dynamic_matmul_in_float, DYNAMIC),
        (quantized.dynamic_lstm_in_float, LSTM),
        (quantized.qlinear_product_as_qdq, STATIC),
    ],
)
def test_a_wrong_dequantization_fails_whatever_its_tolerance(rule, body, factor):
    with pytest.raises(AssertionError, match="rounding"):
        check_rule(scaled(rule, factor), model(body))


@pytest.mark.parametrize("body", [DYNAMIC, LSTM, STATIC])
def test_a_right_dequantization_passes(body):
    report = rkpatch.apply(model(body, "Softsign"), target="rk3588")
    assert report.verification.status in ("passed", "inexact")
    assert not report.dropped


@pytest.fixture
def trusted(monkeypatch):
    """Leave it to the check of the whole model, as if each rewrite had been lucky with its samples."""
    monkeypatch.setattr(Verifier, "verify", lambda *_, **__: Verdict(0.01, allowed=1))


SOFTSIGN = '@rkpatch.rule("Softsign")\ndef mine(op, node):\n    x = node.inputs[0]\n    return x / (op.Abs(x) + {})\n'


@pytest.mark.parametrize("body", [DYNAMIC, STATIC])
def test_no_error_hides_behind_a_dequantization(body, plugin, trusted):
    assert rkpatch.apply(model(body, "Softsign"), target="rk3588", plugin=plugin(SOFTSIGN.format(1))).ok
    with pytest.raises(rkpatch.Unfit, match="other values"):
        rkpatch.apply(model(body, "Softsign"), target="rk3588", plugin=plugin(SOFTSIGN.format(1.01), "wrong.py"))


def test_no_error_hides_behind_an_accepted_one(plugin, trusted):
    rough = '@rkpatch.rule("Softplus", tolerance=0.7)\ndef rough(op, node):\n    return op.Relu(node.inputs[0])\n'
    options = {"target": "rk3588", "force": "rough", "allow_inexact": "rough"}
    text = model("p = Softplus(x)", "Softsign")
    assert rkpatch.apply(text, plugin=plugin(rough + SOFTSIGN.format(1)), **options).verification.status == "inexact"
    with pytest.raises(rkpatch.Unfit, match="other values"):
        rkpatch.apply(text, plugin=plugin(rough + SOFTSIGN.format(1.01), "wrong.py"), **options)


def test_the_model_is_held_to_what_rounding_explains(plugin, trusted):
    source = """
        @rkpatch.rule("DynamicQuantizeMatMul", domain="com.microsoft", tolerance=1, dequantizes=True)
        def wrong(op, node):
            x, w, k = node.inputs
            return x @ (w.values * k.values * 0.7)
    """
    with pytest.raises(rkpatch.Unfit, match="other values"):
        rkpatch.apply(model(DYNAMIC), target="rk3588", plugin=plugin(source), allow_inexact="wrong")


@pytest.mark.parametrize("target", ["rk3588", "rk3399pro"])
def test_quantization_is_taken_out_of_an_unrolled_loop(target):
    text = """(float[1,64] x) => (float[1,64] y) { y = Loop(n, yes, x) <body =
        b (int64 i, bool c, float[1,64] h) => (bool d, float[1,64] g) { d = Identity(c)
        q, s, z = DynamicQuantizeLinear(h) p = MatMulInteger(q, w, z) f = Cast<to=1>(p) m = Mul(s, k) r = Mul(f, m)
        g = Softsign(r) }> }"""
    report = rkpatch.apply(make_model(text, n=3, yes=True, w=CODES, k=0.002), target=target)
    assert report.verification.status == "inexact"


def test_quantization_is_taken_out_before_an_argmax():
    text = f"(float[16,8,64] x) => (y) {{ {DYNAMIC} y = ArgMax<axis=-1>(p) }}"
    assert rkpatch.apply(make_model(text, **WEIGHTS), target="rk3588").verification.status == "inexact"
