import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model
from rkpatch_build import move_zero_points
from rkpatch_build.backend.prequantized import is_prequantized
from support import random_feeds, session

PAIR = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"


def model_of(body, outputs="y"):
    weights = np.random.default_rng(0).integers(-127, 128, (4, 4)).astype("int8")
    tensors = {
        "w": weights,
        "s": 0.01,
        "z": np.int8(0),
        "each": np.full(4, 0.02),
        "zs": np.int8([0, 3, 0, -2]),
        "f": (4, 4),
    }
    return make_model(f"(float[2,4] x) => ({outputs}) {{ {body} }}", **tensors)


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (f"{PAIR} k = DequantizeLinear(w, s) t = Transpose(k) y = MatMul(d, t)", True),
        ("q = QuantizeLinear(x, s, z) y = QLinearMatMul(q, s, z, w, s, z, s, z)", True),
        ("k = DequantizeLinear(w, s) y = MatMul(x, k)", False),
        ("m = MatMul(x, f) y = QuantizeLinear(m, s, z)", False),
        (
            "q, a, b = DynamicQuantizeLinear(x) d = DequantizeLinear(q, a, b) k = DequantizeLinear(w, s) y = MatMul(d, k)",
            False,
        ),
    ],
)
def test_a_model_with_scales_of_its_own_is_recognised(body, verdict):
    assert is_prequantized(rkpatch.load(model_of(body))) == verdict


@pytest.mark.parametrize("weights", ["(w, s)", "(w, s, z)", "<axis=1>(w, each, zs)"])
@pytest.mark.parametrize(("outputs", "moved"), [("y", 3), ("y, q", 1)])
def test_zero_points_move_and_values_stay(weights, outputs, moved):
    model = model_of(f"{PAIR} k = DequantizeLinear{weights} y = MatMul(d, k)", outputs)
    for node in (graph := rkpatch.load(model)).nodes:
        rkpatch.infer(node)
    unsigned = move_zero_points(graph, lambda zero: (zero.astype(int) + 128).astype("uint8"))
    assert sum(node.inputs[-1].known_dtype == np.uint8 for node in unsigned.nodes) == moved
    feeds = random_feeds(model)
    for got, wanted in zip(*(session(each, False).run(None, feeds) for each in (rkpatch.to_model(unsigned), model))):
        np.testing.assert_array_equal(got, wanted)
