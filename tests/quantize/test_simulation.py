import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from quantizing import ACUITY, ROCKCHIP, quantized, samples_for, trial_of, uneven
from rkpatch.testing import make_model
from rkpatch_quantize.mixing.cost import Costs
from rkpatch_quantize.mixing.selection import Selector
from rkpatch_quantize.mixing.sensitivity import rank_sites
from rkpatch_quantize.simulation.arithmetic import Grid
from support import session

COSTS = Costs(rkpatch.Target("chip"))  # with no price for a layer as such, which would outweigh these small tensors
MAP = "(float[1,4,6,6] x) => (float[1,4,6,6] y)"
NORM = "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Mul(d, d) v = ReduceMean<axes=[-1]>(p) e = Add(v, k) s = Sqrt(e) n = Div(d, s)"


@given(st.floats(-100, 10), st.floats(11, 100), st.integers(0, 99))
def test_a_grid_rounds_as_onnx_does(low, high, seed):
    x = np.random.default_rng(seed).uniform(1.2 * low, 1.2 * high, 64).astype("float32")
    scale = np.float32((high - min(low, 0)) / 255)
    zero = np.uint8(round(-min(low, 0) / scale))
    text = "(float[64] x) => (float[64] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    (wanted,) = session(make_model(text, s=scale, z=zero)).run(None, {"x": x})
    np.testing.assert_allclose(Grid.affine(low, high, 8).round(x), wanted, rtol=1e-5)


@pytest.mark.parametrize(
    ("body", "arithmetic", "sizes"),
    [
        ("c = Conv(x, w) s = Sigmoid(c) y = Mul(c, s)", ROCKCHIP, [3]),
        ("c = Conv(x, w) s = Sigmoid(c) y = Mul(c, s)", ACUITY, [1, 1, 1]),
        ("c = Conv(x, w) r = Relu(c) y = Add(r, k)", ROCKCHIP, [2, 1]),
        ("c = Conv(x, w) r = Relu(c) y = Add(r, c)", ACUITY, [3]),
        ("c = Conv(x, w) a = Add(c, x) y = Relu(a)", ROCKCHIP, [1, 2]),
        (f"{NORM} y = Add(n, x)", ROCKCHIP, [7, 1]),
        ("s = MatMul(x, x) m = Mul(s, k) p = Softmax(m) y = MatMul(p, x)", ROCKCHIP, [4]),
    ],
)
def test_nodes_fuse_into_layers_that_compute_the_same(body, arithmetic, sizes):
    model = make_model(f"{MAP} {{ {body} }}", 17, w=(4, 4, 1, 1), k=0.5)
    simulated, (sample,) = quantized(model, arithmetic), samples_for(model, 1)
    assert [len(layer.nodes) for layer in simulated.simulator.layers] == sizes
    (got,) = simulated.simulator.run(sample, simulated.rounding([]))
    np.testing.assert_allclose(got, session(model).run(None, sample)[0], rtol=1e-4, atol=1e-5)


def test_the_tensor_that_ruins_the_model_ranks_first():
    first, second, *_ = rank_sites(quantized(uneven()), trial_of(uneven()))
    assert (first.value.name, [layer.nodes[0].name for layer in first.layers]) == ("r", ["first", "second"])
    assert first.damage > 100 * second.damage


@pytest.mark.parametrize(("required", "wide"), [((), {"first", "second"}), (["tail2"], {"first", "second", "tail2"})])
def test_only_the_layers_around_it_are_widened(required, wide):
    model, trial = quantized(uneven()), trial_of(uneven())
    selector = Selector(model, trial, rank_sites(model, trial), COSTS, model.layers_of(required))
    chosen = selector.cheapest(1)
    assert {layer.nodes[0].name for layer in chosen if layer.weights} == wide
    assert trial.excess(model, chosen) <= 1 < trial.excess(model)


def test_a_tensor_beyond_float16_is_not_widened():
    network = uneven(loudness=1e6)
    model, trial = quantized(network), trial_of(network)
    chosen = Selector(model, trial, rank_sites(model, trial), COSTS, ()).cheapest(1)
    assert not chosen & model.layers_of(["first", "second"])
