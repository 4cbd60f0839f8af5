import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.formulas import SHAPES, declines, holds, noise
from rkpatch_ops.elementwise import activations as rules

X = np.concatenate([np.linspace(-6, 6, 49), [0.3, 1e-3]]).astype(np.float32)
GELU = X * (1 + np.vectorize(math.erf)(X / math.sqrt(2))) / 2


@pytest.mark.parametrize(
    ("rule", "call"),
    [
        (rules.relu, "Relu"),
        (rules.leaky_relu, "LeakyRelu<alpha=1.5>"),
        (rules.thresholded_relu, "ThresholdedRelu<alpha=-0.5>"),
        (rules.elu, "Elu<alpha=2.0>"),
        (rules.selu, "Selu"),
        (rules.celu, "Celu<alpha=2.0>"),
        (rules.hard_sigmoid, "HardSigmoid"),
        (rules.hard_swish, "HardSwish"),
        (rules.softsign, "Softsign"),
        (rules.softplus, "Softplus"),
        (rules.mish, "Mish"),
        (rules.gelu, "Gelu"),
        (rules.gelu, 'Gelu<approximate="tanh">'),
        (rules.erf_as_tanh, "Erf"),
    ],
)
@pytest.mark.parametrize("scale", [1, 1000])
def test_values(rule, call, scale):
    holds(rule, f"{call}(x)", opset=20, to=11, x=X * scale)


def test_gated_units():
    z = noise(X.size)
    holds(rules.swish, "Swish(x)", X / (1 + np.exp(-X)), opset=24, to=11, x=X)
    holds(rules.swish, "SwiGLU<alpha=2.0>(x, z)", X / (1 + np.exp(-2 * X)) * z, opset=28, to=11, x=X, z=z)
    holds(rules.gelu, "GeGLU(x, z)", GELU * z, opset=29, to=11, x=X, z=z)


@pytest.mark.parametrize("argument", ["Div(x, R)", "Mul(I, x)"])
@pytest.mark.parametrize("product", ["m = Mul(H, x) y = Mul(m, a)", "m = Mul(a, x) y = Mul(m, H)"])
def test_gelu_is_reordered(argument, product):
    body = f"d = {argument} e = Erf(d) a = Add(O, e) {product}"
    ops = holds(rules.gelu_in_pytorch_order, body, GELU, x=X, R=2**0.5, I=0.5**0.5, O=1.0, H=0.5)
    assert ops == ["Div", "Erf", "Add", "Mul", "Mul"]


def test_computed_parameters():
    holds(rules.leaky_relu, "PRelu(x, s)", x=noise(2, 3, 4), s=noise(3, 1))
    holds(rules.clip, "Clip(x, a, b)", x=X, a=np.float32(2), b=np.float32(1))
    holds(rules.clip, 'Clip(x, "", B)', to=11, x=np.arange(5), B=np.int64(2))
    holds(rules.clip, "Clip<min=0.5>(x)", opset=9, x=X)


@given(SHAPES, st.sampled_from([0.0, 0.5, 1.5]), st.sampled_from([0.0, 0.5, -2.0]))
def test_shrink(shape, threshold, bias):
    x = np.round(noise(*shape) * 2) / 2
    holds(rules.shrink, f"Shrink<lambd={threshold}, bias={bias}>(x)", x=x)


def test_declines():
    declines(rules.celu, "Celu<alpha=-1.0>(x)", "not positive", x=X)
    declines(rules.shrink, "Shrink<lambd=-1.0>(x)", "not negative", x=X)
