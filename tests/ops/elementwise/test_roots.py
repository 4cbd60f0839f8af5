import numpy as np
import pytest

import rkpatch
from graphs.formulas import declines, holds, inferred, noise
from rkpatch_ops.elementwise import roots as rules
from rkpatch_ops.nn.normalization import normalization_without_root
from support import ops_of, session

SCALES = np.geomspace(1e-5, 1e4, 300).astype(np.float32)


@pytest.mark.parametrize("exponent", [0.5, 1 / 3, 0.9, 1.5, 2.2, -0.5, -0.75])
def test_a_power_is_as_close_at_every_scale(exponent):
    x = SCALES[(SCALES**exponent > 1e-3) & (SCALES**exponent < 1e4)]
    holds(rules.power_as_sigmoids, "p = Pow(x, K) y = Mul(p, R)", np.ones_like(x), x=x, K=exponent, R=x**-exponent)


def test_a_root_of_many_elements_with_zeros():
    assert "Sqrt" not in holds(rules.power_as_sigmoids, "r = Relu(x) y = Sqrt(r)", x=noise(1, 3, 64, 64))


def test_powers_decline():
    declines(rules.power_as_sigmoids, "Pow(x, K)", x=SCALES, K=2.0)
    declines(rules.power_as_sigmoids, "Pow(x, z)", x=SCALES, z=SCALES)
    declines(rules.power_as_sigmoids, "Pow(x, K)", "below -1", x=SCALES, K=-2.5)


def test_logarithm():
    holds(rules.log_as_sigmoids, "a = Abs(x) e = Add(a, K) y = Log(e)", x=SCALES, K=1e-6)
    declines(rules.log_as_sigmoids, "a = Abs(x) y = Log(a)", "may be 0", x=SCALES)


@pytest.mark.parametrize(
    "end", ["s = Sqrt(e) y = Div(x, s)", "s = Sqrt(e) r = Reciprocal(s) y = Mul(x, r)", "r = Pow(e, H) y = Mul(x, r)"]
)
@pytest.mark.parametrize("axes", [[-1], [1, 2]])
def test_a_norm_of_rows_of_every_size(end, axes):
    x = noise(2, 12, 40) * np.geomspace(1e-6, 1e3, 12, dtype=np.float32)[:, None]
    x[0, 3, 1:], x[1, 4] = 0, 0  # one outlier, and silence
    body = f"p = Mul(x, x) m = ReduceMean(p, A) e = Add(m, E) {end}"
    assert not {"Sqrt", "Pow", "Div"} & set(holds(normalization_without_root, body, x=x, A=axes, E=1e-6, H=-0.5))
    declines(normalization_without_root, body, x=x, A=axes, E=0.0, H=-0.5)


def test_only_a_chip_with_no_root_gets_them():
    model = inferred((1, 8, 32), "y = LayerNormalization(x, g)", g=(32,))
    assert "Sigmoid" not in ops_of(rkpatch.apply(model, target="rk3588").to_onnx())
    patched, x = rkpatch.apply(model, target="rv1106").to_onnx(), {"x": noise(1, 8, 32)}
    assert "Sigmoid" in ops_of(patched)
    np.testing.assert_allclose(session(patched).run(None, x)[0], session(model).run(None, x)[0], atol=1e-3)
