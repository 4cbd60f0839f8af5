import numpy as np
import pytest

import rkpatch
from graphs.formulas import formula, noise
from graphs.real_sizes import grow
from support import random_feeds, session

LONG = 16500
ROWS, LINE = (1, LONG, 4), (1, 4, LONG)


def tiled(model, tmp_path):
    """The result of the passes alone, on a chip that takes every operator."""
    profile = tmp_path / "chip.toml"
    profile.write_text('format = 1\nname = "chip"\nunlisted = "npu"\nmax_opset = 23\n[settings]\nlongest_axis = 8192\n')
    report = rkpatch.apply(model, target=str(profile))
    return report.to_onnx(), report.dropped


def long_operators(model):
    graph = rkpatch.load(model)
    for node in graph.nodes:
        rkpatch.infer(node)
    return {node.op for node in graph.nodes if any(max(x.shape, default=0) > 8192 for x in (*node.reads, *node.writes))}


@pytest.mark.parametrize(
    ("shape", "body", "weights"),
    [
        (ROWS, "m = MatMul(x, W) s = Softmax(m) t = Mul(s, G) y = Transpose<perm=[0,2,1]>(t)", {"W": (4, 6), "G": (LONG, 1)}),
        (ROWS, "m = ReduceMean(x, A) d = Sub(x, m) y = LayerNormalization(d, G)", {"A": [1], "G": (4,)}),
        (ROWS, "t = Softmax(x) y, y1 = Split<axis=1>(t, S)", {"S": [9000, 7500]}),
        (ROWS, "t = Softmax(x) y = Slice(t, S, E, A)", {"S": [5000], "E": [-3], "A": [1]}),
        (LINE, "y = LogSoftmax(x)", {}),
        (LINE, "y = ReduceMax<keepdims=0>(x, A)", {"A": [1, 2]}),
        (LINE, "y = MatMul(x, W)", {"W": (LONG, 3)}),
        (LINE, 'y = Pad<mode="reflect">(x, P)', {"P": [0, 1, 2, 0, 0, 3]}),
        (LINE, "r = Reshape(x, S) t = Transpose<perm=[0,2,1,3]>(r) y = Reshape(t, F)", {"S": [1, 2, 2, -1], "F": [1, 4, -1]}),
        ((1, 4, 130, 128), "t = Transpose<perm=[0,2,3,1]>(x) r = Reshape(t, S) y = Softmax(r)", {"S": [1, -1, 2]}),
        ((3, 8), "m = Gemm(x, W, B) t = Tanh(m) y = Softmax<axis=0>(t)", {"W": (8, LONG), "B": (LONG,)}),
    ],
)  # fmt: skip
def test_only_the_borders_see_the_long_axis(shape, body, weights, tmp_path):
    weights = {name: noise(*value, seed=1) if isinstance(value, tuple) else value for name, value in weights.items()}
    model, feeds = formula(body, 19, {"x": noise(*shape), **weights})
    result, dropped = tiled(model, tmp_path)
    assert not dropped
    assert long_operators(result) <= {"Reshape", "Conv", "Split", "Concat", "ReduceSum"}
    for got, wanted in zip(session(result).run(None, feeds), session(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())


def test_convolutions_and_their_activations_stay_whole(tmp_path):
    model, _ = formula("c = Conv(x, W) s = Sigmoid(c) y = Mul(c, s)", 19, {"x": noise(*LINE), "W": noise(4, 4, 3)})
    assert [node.op_type for node in tiled(model, tmp_path)[0].graph.node] == ["Conv", "Sigmoid", "Mul"]


@pytest.mark.parametrize("seed", [2009, 2019, 2063, 2099, 2128])
def test_random_networks_keep_their_values(seed, tmp_path):
    result, dropped = tiled(model := grow(seed), tmp_path)
    (got,), (wanted,) = (session(each).run(None, random_feeds(model)) for each in (result, model))
    assert not dropped
    np.testing.assert_allclose(got, wanted, atol=1e-3 * np.abs(wanted).max())
