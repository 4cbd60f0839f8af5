import numpy as np
import onnx
import pytest

from fitting import assert_fits, patched
from graphs.formulas import declines, holds, noise
from rkpatch_ops.attention import masks
from support import ops_of

SCORES = {"q": noise(1, 4, 2), "k": noise(1, 2, 4, seed=1)}
GUARD = "p = Softmax(u) n = IsNaN(p) y = Where(n, FILLER, p)"
CAUSAL = np.tri(4, dtype=bool)[None]
PADDED = CAUSAL & (np.arange(4) > 0)  # the first query sees no key
LOWEST = np.finfo(np.float32).min


def bias(visible, hidden=-np.inf):
    return np.where(visible, 0, hidden).astype(np.float32)


def test_an_idle_guard_goes():
    rule, body = masks.softmax_without_nan_guard, f"s = MatMul(q, k) u = Add(s, M) {GUARD}"
    assert "Where" not in holds(rule, body, M=bias(CAUSAL), FILLER=0.0, **SCORES)
    declines(rule, body, "whole row", M=bias(PADDED), FILLER=0.0, **SCORES)
    declines(rule, body.replace(", M)", ", m)"), "whole row", m=bias(CAUSAL), FILLER=0.0, **SCORES)


@pytest.mark.parametrize("filler", [0.0, 0.25])
def test_nan_guard_as_product(filler):
    holds(
        masks.nan_guard_as_product, f"s = MatMul(q, k) u = Add(s, m) {GUARD}", m=bias(PADDED), FILLER=filler, **SCORES
    )


def test_scores_that_may_be_nan_keep_their_guard():
    declines(masks.nan_guard_as_product, f"u = Div(q, q) {GUARD}", "NaN", FILLER=0.0, **SCORES)


@pytest.mark.parametrize("target", ["rk3588", "rk3399pro", "rv1106", "vim3"])
@pytest.mark.parametrize(
    ("body", "mask"),
    [
        ("t = Add(s, m) u = Div(t, K)", {"m": bias(PADDED), "K": 2.0}),
        ("u = Add(s, m)", {"m": bias(PADDED, -1e4)}),
        ("u = Add(s, m)", {"m": bias(PADDED, LOWEST)}),
        ("m = Where(c, FILLER, K) u = Add(s, m)", {"c": PADDED, "K": -np.inf}),
    ],
)
def test_a_guard_runs_on_the_npu(body, mask, target):
    report = assert_fits(f"s = MatMul(q, k) {body} {GUARD}", target, FILLER=0.0, **mask, **SCORES)
    assert all(obstacle.mended_by for obstacle in report.obstacles if obstacle.op)


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -1e9])
def test_a_mask_becomes_finite_on_a_chip_without_where(hidden):
    body = "s = MatMul(q, k) u = Where(c, s, K) y = Softmax(u)"
    result = assert_fits(body, c=CAUSAL, K=hidden, **SCORES).to_onnx()
    assert "Log" not in ops_of(result)
    assert max(np.abs(onnx.numpy_helper.to_array(weight)).max() for weight in result.graph.initializer) <= 65504
    assert np.isfinite(patched(body, c=PADDED, K=hidden, **SCORES)).all()
