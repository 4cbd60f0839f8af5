import numpy as np
import onnx
import pytest

import rkpatch
from fitting import assert_fits, patched
from graphs.formulas import declines, holds, noise
from rkpatch.testing import make_model
from rkpatch_ops.attention import masks
from support import ops_of, session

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


def test_a_guard_without_roots():
    body = f"s = MatMul(q, k) u = Add(s, m) {GUARD}"
    assert "Sqrt" not in holds(masks.nan_guard_without_roots, body, FILLER=0.0, m=bias(PADDED), **SCORES)
    declines(masks.nan_guard_without_roots, f"u = Div(q, q) {GUARD}", "NaN", FILLER=0.0, **SCORES)


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -1e9])
def test_a_mask_becomes_finite_on_a_chip_without_where(hidden):
    body = "s = MatMul(q, k) u = Where(c, s, K) y = Softmax(u)"
    result = assert_fits(body, c=CAUSAL, K=hidden, **SCORES).to_onnx()
    assert "Log" not in ops_of(result)
    assert max(np.abs(onnx.numpy_helper.to_array(weight)).max() for weight in result.graph.initializer) <= 65504
    assert np.isfinite(patched(body, c=PADDED, K=hidden, **SCORES)).all()


def test_scores_beyond_the_finite_mask_keep_their_order():
    large = {name: 300 * np.abs(x) for name, x in SCORES.items()}
    holds(masks.nan_guard_as_product, f"s = MatMul(q, k) u = Add(s, m) {GUARD}", m=bias(PADDED), FILLER=0.0, **large)


def test_a_fed_mask_and_a_constant_one_make_no_nan():
    body = f"s = MatMul(q, k) t = Add(s, m) u = Add(t, M) {GUARD}"
    assert_fits(body, "rk3399pro", m=bias(PADDED), M=bias(CAUSAL), FILLER=0.0, **SCORES)


@pytest.mark.parametrize("hidden", [LOWEST, -1e9])
def test_a_sample_with_a_row_that_is_masked_whole_refuses_no_model(hidden, tmp_path):
    heads = "float[1,1,4,2]"
    signature = f"({heads} q, {heads} k, {heads} v, float[1,1,4,4] m) => ({heads} y)"
    model = make_model(f"{signature} {{ y = Attention(q, k, v, m) }}", 23)
    sample = {name: noise(1, 1, 4, 2, seed=seed) for seed, name in enumerate("qkv")} | {"m": bias(PADDED, hidden)[None]}
    np.savez(tmp_path / "sample.npz", **sample)
    result = rkpatch.apply(model, target="rk3588", dataset=tmp_path / "sample.npz").to_onnx()
    (got,), (wanted,) = (session(each).run(None, sample) for each in (result, model))
    assert np.isfinite(got).all()
    np.testing.assert_allclose(got[:, :, 1:], wanted[:, :, 1:], atol=1e-5)


def test_a_fed_mask_does_not_block_the_where_of_the_next_layer():
    layer = "v{0} = Where(C, s{0}, K) u{0} = Add(v{0}, m) p{0} = Softmax(u{0})"
    body = f"s1 = MatMul(q, k) {layer.format(1)} s2 = MatMul(p1, s1) {layer.format(2)} y = Identity(p2)"
    assert_fits(body, m=bias(CAUSAL), C=CAUSAL, K=-1e4, **SCORES)


def test_an_idle_guard_goes_after_its_softmax_was_rewritten():
    report = assert_fits(f"s = MatMul(q, k) u = Add(s, M) {GUARD}", "rk3566", M=bias(CAUSAL), FILLER=0.0, **SCORES)
    assert "softmax_without_nan_guard" in {rule for rewrite in report.rewrites for rule in rewrite.rules}
