import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.formulas import SHAPES, formula, holds, noise
from rkpatch.testing import check_rule
from rkpatch_ops.elementwise import trigonometry
from support import session

# The domain of each function, as far as float16 holds its argument and its result.
DOMAINS = {
    "Sin": (-1000, 1000), "Cos": (-1000, 1000), "Tan": (-1.5, 1.5), "Asin": (-1, 1), "Acos": (-1, 1),
    "Atan": (-6e4, 6e4), "Sinh": (-11, 11), "Cosh": (-11, 11), "Asinh": (-3e4, 3e4), "Acosh": (1, 3e4),
    "Atanh": (-0.999, 0.999),
}  # fmt: skip


def reference(name, x):
    return getattr(np, name.lower().replace("a", "arc", name.startswith("A")))(x.astype(np.float64))


@pytest.mark.parametrize("name", DOMAINS)
def test_each_element_over_the_whole_domain(name):
    low, high = DOMAINS[name]
    sizes = np.geomspace(1e-3, high, 300)
    x = np.concatenate([np.linspace(low, high, 301), sizes, -sizes]).clip(low, high).astype(np.float32)
    model, inputs = formula(f"{name}(x)", 19, {"x": x})
    result = check_rule(getattr(trigonometry, name.lower()), model, opset=11, inputs=inputs)
    np.testing.assert_allclose(session(result).run(None, inputs)[0], reference(name, x), rtol=2**-11, atol=1e-4)


@given(st.sampled_from(sorted(DOMAINS)), SHAPES, st.sampled_from([0.01, 0.3, 1]))
def test_any_shape_and_scale(name, shape, scale):
    low, high = DOMAINS[name]
    x = (noise(*shape, low=0.5, high=1) * high * scale).clip(low, high)
    holds(getattr(trigonometry, name.lower()), f"{name}(x)", reference(name, x), x=x)


def test_arc_tangent_of_infinity():
    holds(trigonometry.atan, "Atan(x)", x=np.float32([np.inf, -np.inf, 1e30]))


def test_tanh_as_sigmoid():
    check_rule(
        trigonometry.tanh_as_sigmoid,
        "(float[2,64] x) => (float[2,64] y) { y = Tanh(x) }",
        expected=lambda x: np.tanh(x),
    )
