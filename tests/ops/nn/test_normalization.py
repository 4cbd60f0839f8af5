import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.formulas import SHAPES, declines, holds, noise, some_axes
from rkpatch_ops.nn import normalization as rules

MAPS = SHAPES.filter(lambda shape: len(shape) > 2)


def standardised(x, axes, epsilon):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


@given(SHAPES, st.data())
def test_trailing_axes(shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    tensors = {"x": noise(*shape), "g": noise(*shape[axis:], seed=1), "B": noise(*shape[axis:], seed=2)}
    attributes = f"<axis={axis}, epsilon=0.1>"
    holds(rules.layer_normalization, f"y, y1, y2 = LayerNormalization{attributes}(x, g, B)", to=11, **tensors)
    holds(rules.layer_normalization, f"LayerNormalization{attributes}(x, g)", to=11, **tensors)
    holds(rules.rms_normalization, f"RMSNormalization{attributes}(x, B)", opset=23, to=11, **tensors)


@pytest.mark.parametrize("call", ["LayerNormalization(x, G, G)", "LpNormalization<axis=2>(x)"])
def test_rows_as_batch(call):
    holds(rules.rows_as_batch, call, x=noise(2, 3, 4), G=noise(4))


@pytest.mark.parametrize("start", ["m = ReduceMean(x, A) d = Sub(x, m)", "d = Relu(x)"])
@pytest.mark.parametrize("end", ["y = Div(d, s)", "r = Div(ONE, s) y = Mul(r, d)"])
def test_written_out_rows_as_batch(start, end):
    body = f"{start} p = Mul(d, d) v = ReduceMean(p, A) w = Add(v, E) s = Sqrt(w) {end}"
    holds(rules.written_out_rows_as_batch, body, x=noise(2, 3, 4), A=[-1], E=0.1, ONE=1.0)
    declines(rules.written_out_rows_as_batch, body, x=noise(2, 3, 4), A=[1], E=0.1, ONE=1.0)


def test_float16_statistics_are_float32():
    x, g = (noise(2, 8) * 1000).astype(np.float16), np.ones(8, np.float16)
    holds(rules.layer_normalization, 'n, "", y = LayerNormalization(x, G)', to=11, x=x, G=g)


@given(MAPS)
def test_by_channel(shape):
    tensors = {"x": noise(*shape), "g": noise(shape[1]), "B": noise(shape[1], seed=1), "V": noise(shape[1], low=1)}
    holds(rules.instance_normalization, "InstanceNormalization<epsilon=0.1>(x, g, B)", **tensors)
    if min(shape[:2]) > 1:
        holds(rules.instances_as_batch, "InstanceNormalization<epsilon=0.1>(x, g, B)", **tensors)
    holds(rules.batch_normalization, "BatchNormalization(x, g, B, B, V)", **tensors)


@given(st.sampled_from([18, 21]), st.sampled_from([1, 2, 6]), st.lists(st.integers(2, 3), max_size=3))
def test_groups(opset, groups, space):
    x, count = noise(2, 6, *space), groups if opset == 18 else 6
    scale, bias = noise(count, seed=1), noise(count, seed=2)
    normal = standardised(x.reshape(2, groups, -1), 2, 0.1).reshape(2, count, -1)
    expected = (normal * scale[:, None] + bias[:, None]).reshape(x.shape)
    body = f"GroupNormalization<num_groups={groups}, epsilon=0.1>(x, G, B)"
    holds(rules.group_normalization, body, expected, opset=opset, to=11, x=x, G=scale, B=bias)


@given(SHAPES, st.data())
def test_mean_and_variance(shape, data):
    x, axes = noise(*shape), data.draw(some_axes(shape))
    expected = standardised(x, tuple(axes), 1e-18)
    holds(
        rules.mean_variance_normalization, f"MeanVarianceNormalization<axes={axes}>(x)", expected, opset=29, to=11, x=x
    )


@pytest.mark.parametrize("p", [1, 2])
def test_a_zero_vector_stays_zero(p):
    holds(rules.lp_normalization, f"LpNormalization<p={p}, axis=0>(x)", x=np.float32([[0, 1e-4, 3], [0, 0, -4]]))


@pytest.mark.parametrize("size", [1, 3, 4])
def test_lrn(size):
    x = noise(2, 5, 2, 3) * 100
    totals = [(x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2).sum(1) for c in range(5)]
    expected = x / (2 + 0.01 / size * np.stack(totals, 1)) ** 0.75
    holds(rules.lrn, f"LRN<size={size}, alpha=0.01, bias=2.0>(x)", expected, x=x)


def test_declines():
    declines(rules.lrn, "LRN<size=3>(x)", "channels", x=noise(1, 2000, 1, 1))
    body = "y, y1, y2 = BatchNormalization<training_mode=1>(x, G, G, G, G)"
    declines(rules.batch_normalization, body, "training", x=noise(2, 3), G=np.ones(3))
