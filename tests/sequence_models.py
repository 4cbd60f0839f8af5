"""Small models with lengths, caches and states, and a judge for them."""

import numpy as np

import rkpatch
from rkpatch.testing import make_model
from run_models import original_outputs

RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.uniform(-1, 1, shape).astype("float32")


def assert_agrees(session, model, feeds, tolerance=1e-4):
    got, wanted = session.run(feeds), original_outputs(model, feeds)
    assert list(got) == list(wanted)
    for name, array in wanted.items():
        assert (got[name].shape, got[name].dtype) == (array.shape, array.dtype), name
        np.testing.assert_allclose(
            got[name], array, atol=tolerance * max(np.abs(array).max(initial=0), 1), err_msg=name
        )
    return wanted


def patched(model, tmp_path, target="onnx", **options):
    report = rkpatch.apply(model, tmp_path / "out.onnx", target=target, **options)
    assert all(value.is_static for value in (*report.graph.inputs, *report.graph.outputs))
    return rkpatch.Session(tmp_path / "out.onnx"), report


def decoder(has_mask):
    """One block as Optimum writes it: four heads on two of the cache, rotary positions, and a causal mask."""
    masked = "m = Cast<to=9>(attention_mask) seen = And(causal, m)" if has_mask else "seen = Identity(causal)"
    text = f"""(int64[batch,S] input_ids, {"int64[batch,total] attention_mask," if has_mask else ""}
        float[batch,2,P,8] "past_key_values.0.key", float[batch,2,P,8] "past_key_values.0.value")
        => (float[batch,S,50] logits, float[batch,2,total,8] "present.0.key", float[batch,2,total,8] "present.0.value") {{
        sp = Shape("past_key_values.0.key") p = Gather(sp, two) si = Shape(input_ids) s = Gather(si, one) t = Add(p, s)
        places = Range(p, t, one) all = Range(zero, t, one) column = Unsqueeze(places, last) causal = LessOrEqual(all, column) {masked}
        h = Gather(table, input_ids) turn = Gather(angles, places) cos = Cos(turn)
        q0 = MatMul(h, wq) q1 = Reshape(q0, heads) q2 = Transpose<perm=[0,2,1,3]>(q1) q = Mul(q2, cos)
        k0 = MatMul(h, wk) k1 = Reshape(k0, pairs) k2 = Transpose<perm=[0,2,1,3]>(k1) k = Mul(k2, cos)
        v0 = MatMul(h, wv) v1 = Reshape(v0, pairs) v = Transpose<perm=[0,2,1,3]>(v1)
        "present.0.key" = Concat<axis=-2>("past_key_values.0.key", k) "present.0.value" = Concat<axis=-2>("past_key_values.0.value", v)
        ku = Unsqueeze("present.0.key", second) ke = Expand(ku, twice) ks = Reshape(ke, grouped)
        vu = Unsqueeze("present.0.value", second) ve = Expand(vu, twice) vs = Reshape(ve, grouped)
        kt = Transpose<perm=[0,1,3,2]>(ks) scores = MatMul(q, kt) bias = Where(seen, none, low) sum = Add(scores, bias)
        a = Softmax<axis=-1>(sum) o = MatMul(a, vs) ot = Transpose<perm=[0,2,1,3]>(o) of = Reshape(ot, flat) logits = MatMul(of, out) }}"""
    shapes = {
        "heads": [1, -1, 4, 8],
        "pairs": [1, -1, 2, 8],
        "twice": [1, 1, 2, 1, 1],
        "grouped": [1, 4, -1, 8],
        "flat": [1, -1, 32],
    }
    weights = {"table": (50, 32), "angles": (64, 8), "wq": (32, 32), "wk": (32, 16), "wv": (32, 16), "out": (32, 50)}
    numbers = {
        "zero": np.int64(0),
        "one": np.int64(1),
        "two": np.int64(2),
        "last": [1],
        "second": [2],
        "none": 0.0,
        "low": -1e4,
    }
    return make_model(text, 17, **shapes, **weights, **numbers)


def decoder_feeds(has_mask, past, tokens):
    caches = {f"past_key_values.0.{kind}": noise(1, 2, past, 8) for kind in ("key", "value")}
    mask = {"attention_mask": np.ones((1, past + tokens), np.int64)} if has_mask else {}
    return {"input_ids": RNG.integers(0, 50, (1, tokens)), **mask, **caches}


LENGTH_MASK = make_model(
    """(float[B,T,8] x, int64[B] lengths) => (float[B,T,8] y) {
    n = ReduceMax<keepdims=0>(lengths) r = Range(zero, n, one) lu = Unsqueeze(lengths, last) pad = GreaterOrEqual(r, lu)
    h = MatMul(x, w) ht = Transpose<perm=[0,2,1]>(h) s = MatMul(h, ht) m = Where(pad, low, s) p = Softmax<axis=-1>(m) y = MatMul(p, h) }""",
    13, zero=np.int64(0), one=np.int64(1), last=[1], low=-1000.0, w=(8, 8),
)  # fmt: skip

CACHE_OFFSET = make_model(
    """(float[1,1,8] x, float[1,40,8] cache, int64[1] at) => (float[1,1,8] y) {
    end = Add(at, one) p = Slice(places, at, end, zero) h = Add(x, p) seen = Slice(cache, zero, end, one)
    t = Transpose<perm=[0,2,1]>(seen) s = MatMul(h, t) a = Softmax<axis=-1>(s) y = MatMul(a, seen) }""",
    13, places=(40, 8), one=[1], zero=[0],
)  # fmt: skip

# A text to speech model in small: the data decides how long the signal is, and what follows is local.
VOCODER = make_model(
    """(float[1,N] marks) => (float[1,1,M] wave) {
    row = Reshape(marks, flat) keep = Greater(row, none) kept = Compress(row, keep) frames = Reshape(kept, line)
    a = Conv<pads=[2,2]>(frames, w, b) r = Tanh(a) u = ConvTranspose<strides=[4], pads=[2,2]>(r, up) wave = Conv<pads=[3,3]>(u, post) }""",
    13, flat=[-1], line=[1, 1, -1], none=-0.5, w=(8, 1, 5), b=(8,), up=(8, 8, 8), post=(1, 8, 7),
)  # fmt: skip


def recurrent(shape="1,8"):
    """A leaky sum. An error in the state lasts for many steps."""
    text = f"""(float[{shape}] x, float[{shape}] state) => (float[{shape}] y, float[{shape}] stateN) {{
        a = MatMul(x, w) kept = Mul(state, decay) stateN = Add(kept, a) y = MatMul(stateN, v) }}"""
    return make_model(text, 13, w=(8, 8), v=(8, 8), decay=0.9)
