import numpy as np
import pytest
from hypothesis import given

import rkpatch
from fitting import assert_fits
from graphs.formulas import SHAPES, declines, holds, noise
from rkpatch.testing import make_model
from rkpatch_ops.elementwise import extrema


@given(SHAPES)
def test_max_as_pool(shape):
    x, z = noise(*shape), noise(*shape[1:], seed=1)
    holds(extrema.max_as_pool, "Max(x, z)", np.maximum(x, z), x=x, z=z)


def test_other_forms():
    holds(extrema.extremum_as_choice, "Min(i, j)", to=11, i=np.arange(-3, 3).reshape(2, 3), j=np.array([2, -2, 3]))
    holds(extrema.max_as_relu, "t = Tanh(z) y = Max(x, t)", x=noise(2, 3), z=noise(3, seed=1))


def test_declines():
    declines(extrema.max_as_pool, "Max(i, j)", i=np.arange(3), j=np.arange(3))
    declines(extrema.max_as_relu, "Max(x, z)", "cancel", x=noise(3), z=noise(3))


@pytest.mark.parametrize("kind", ["Max", "Min"])
def test_no_digits_are_lost_on_a_chip_without_max(kind):
    numbers = np.float32([-np.inf, -1e10, -1.5, 0, 1e-3, 1e10, np.inf])
    a, b = np.meshgrid(numbers, numbers)
    report = assert_fits(f"{kind}(a, b)", a=a, b=b)
    assert not any(rewrite.inexact for rewrite in report.rewrites)


def test_max_as_relu_is_a_last_resort_and_is_named(plugin):
    model = make_model("(float[2,3] x, float[2,3] z) => (float[2,3] y) { t = Tanh(z) y = Max(x, t) }")
    chip = plugin("""
        @rkpatch.hookimpl
        def rkpatch_targets():
            return [rkpatch.Target("chip", operators={"Max": "no_kernel"}, unlisted="npu")]
    """)
    (rewrite,) = rkpatch.apply(model, target="chip", plugin=[chip], only=["max_as_relu"]).rewrites
    assert rewrite.inexact == ["max_as_relu"]
    (rewrite,) = rkpatch.apply(model, target="chip", plugin=[chip]).rewrites
    assert not rewrite.inexact
