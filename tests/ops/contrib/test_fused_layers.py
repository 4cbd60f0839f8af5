import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.calls import call, check_by_runtime, normal
from rkpatch.testing import check_declines
from rkpatch_ops.contrib import fused_attention, fused_layers

FLAG = st.integers(0, 1)
X = normal(2, 3, 16)


def microsoft(op, tensors, weights=(), **attributes):
    return call(op, 17, tensors, weights, domain="com.microsoft", **attributes)


def check(rule, *arguments, **attributes):
    result = check_by_runtime(rule, *microsoft(*arguments, **attributes), 11)
    assert not any(node.domain for node in result.graph.node)


@given(FLAG, FLAG, FLAG, FLAG, st.sampled_from([None, 0.5, 2.0]))
def test_fused_matmul(a, b, batch_a, batch_b, alpha):
    tensors = {"a": normal(3, 3, 3, 3), "b": normal(3, 3, 3, 3, seed=1)}
    check(
        fused_layers.fused_matmul,
        "FusedMatMul",
        tensors,
        transA=a,
        transB=b,
        transBatchA=batch_a,
        transBatchB=batch_b,
        alpha=alpha,
    )


@pytest.mark.parametrize(("name", "numbers"), [("Relu", []), ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4])])
def test_fused_gemm(name, numbers):
    tensors = {"a": normal(3, 4), "b": normal(5, 4), "c": normal(5)}
    named = dict(zip(("activation_alpha", "activation_beta"), numbers))
    check(fused_layers.fused_gemm, "FusedGemm", tensors, "bc", transB=1, alpha=0.5, activation=name, **named)


@pytest.mark.parametrize(("name", "numbers"), [("Tanh", None), ("Clip", [0.0, 1.0]), ("HardSigmoid", [0.3, 0.4])])
@pytest.mark.parametrize("addend", [None, normal(1, 3, 5, 5)])
def test_fused_conv(name, numbers, addend):
    tensors = {"x": normal(1, 2, 5, 5), "w": normal(3, 2, 3, 3) / 4, "b": normal(3), "z": addend}
    check(fused_layers.fused_conv, "FusedConv", tensors, "wb", pads=[1] * 4, activation=name, activation_params=numbers)


@pytest.mark.parametrize(
    ("op", "bias"), [("Gelu", None), ("BiasGelu", normal(16)), ("FastGelu", normal(16)), ("FastGelu", None)]
)
def test_fused_gelu(op, bias):
    check(fused_layers.fused_gelu, op, {"x": X, "b": bias}, "b")


@pytest.mark.parametrize("alpha", [None, 1.0])
def test_quick_gelu(alpha):
    check(fused_layers.quick_gelu, "QuickGelu", {"x": X}, alpha=alpha)


def test_simplified_layer_normalization():
    case = call("SimplifiedLayerNormalization", 17, {"x": X, "g": normal(16)}, "g", epsilon=1e-3)
    check_by_runtime(fused_layers.simplified_layer_normalization, *case, 11)


@given(st.booleans(), st.booleans(), st.sampled_from([1, [1, 0, 0, 1]]))
def test_skip_layer_normalization(is_simplified, has_bias, outputs):
    tensors = {"x": X, "skip": normal(2, 3, 16, seed=1), "g": normal(16)} | (
        {} if is_simplified else {"o": normal(16, seed=1)}
    )
    op = "SkipSimplifiedLayerNormalization" if is_simplified else "SkipLayerNormalization"
    tensors["b"] = normal(16, seed=2) if has_bias else None
    check(fused_layers.skip_layer_normalization, op, tensors, "gob", outputs=outputs, epsilon=1e-5)


@given(st.booleans(), st.booleans(), st.booleans())
def test_embed_layer_normalization(has_segments, has_mask, has_positions):
    ids, bits = np.array([[4, 0, 2], [1, 1, 3]], np.int32), np.array([[1, 1, 0], [1, 0, 0]], np.int32)
    tensors = {"ids": ids, "kinds": bits if has_segments else None, "w": normal(5, 8), "p": normal(6, 8)}
    tensors |= {"s": normal(2, 8) if has_segments else None, "g": normal(8), "b": normal(8, seed=1)}
    tensors |= {"mask": bits if has_mask else None, "places": ids if has_positions else None}
    check(fused_layers.embed_layer_normalization, "EmbedLayerNormalization", tensors, set("wpsgb"), outputs=3)


def padding(kind, keys):
    flags = np.arange(keys) < np.array([[keys], [2]])
    masks = {"ends": [keys, 2], "both": [keys, 2, 0, 0], "keys": flags, "pairs": flags[:, None].repeat(3, 1)}
    return np.array(masks[kind], np.int32) if kind else None


PADDINGS = st.sampled_from([None, "ends", "both", "keys", "pairs"])


@given(PADDINGS, FLAG, st.sampled_from(["plain", "past", "added", "sizes"]))
def test_projected_attention(mask, causal, kind):
    sizes = [8, 8, 4] if kind == "sizes" else None
    tensors = {"x": X, "w": normal(16, 20 if sizes else 24) / 8, "b": normal(20 if sizes else 24)}
    tensors |= {
        "mask": padding(mask, 5 if kind == "past" else 3),
        "past": normal(2, 2, 2, 2, 4) if kind == "past" else None,
    }
    tensors["added"] = normal(1, 2, 3, 3) if kind == "added" else None
    attributes = {"num_heads": 2, "unidirectional": causal, "qkv_hidden_sizes": sizes}
    check(
        fused_attention.projected_attention,
        "Attention",
        tensors,
        {"w", "b"},
        outputs=1 + (kind == "past"),
        **attributes,
    )


@given(
    st.sampled_from([None, "ends", "keys", "pairs"]), FLAG, st.booleans(), st.sampled_from(["plain", "past", "cross"])
)
def test_multi_head_attention(mask, causal, has_bias, kind):
    shape, past = (2, 2, 3, 8) if kind == "cross" else X.shape, normal(2, 2, 2, 8) if kind == "past" else None
    tensors = {"q": X, "k": normal(*shape, seed=1), "v": normal(*shape, seed=2), "b": normal(48) if has_bias else None}
    tensors |= {"mask": padding(mask, 3 if past is None else 5), "added": None, "old_k": past, "old_v": past}
    attributes = {"num_heads": 2, "unidirectional": causal, "outputs": 1 if past is None else 3}
    check(fused_attention.multi_head_attention, "MultiHeadAttention", tensors, {"b"}, **attributes)


def grouped(queries, past, room, is_packed=False, rotary=0, weights=("last", "total"), **attributes):
    q, k, v = (normal(1, queries, 16 * heads, seed=seed) for seed, heads in enumerate((4, 2, 2)))
    tensors = {"q": np.concatenate([q, k, v], 2), "k": None, "v": None} if is_packed else {"q": q, "k": k, "v": v}
    tensors |= {
        name: normal(1, 2, past + room, 16, seed=at) if past else None for at, name in enumerate(("old_k", "old_v"))
    }
    tensors |= {"last": np.array([past + queries - 1], np.int32), "total": np.int32(past + queries)}
    tensors |= {"cos": np.cos(normal(16, 8)), "sin": np.sin(normal(16, 8))} if rotary else {}
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": rotary, "outputs": 3}
    return microsoft("GroupQueryAttention", tensors, weights, **attributes)


@given(
    st.sampled_from([(3, 0, 0), (1, 4, 0), (1, 2, 4), (2, 3, 0)]), st.booleans(), FLAG, FLAG, st.sampled_from([None, 2])
)
def test_group_query_attention(lengths, is_packed, rotary, interleaved, window):
    case = grouped(*lengths, is_packed, rotary, rotary_interleaved=interleaved, local_window_size=window)
    check_by_runtime(fused_attention.group_query_attention, *case, 11)


@given(st.booleans(), FLAG, st.sampled_from([[2], [[4, 0, 2], [1, 2, 3]]]), st.sampled_from([0, 4]))
def test_rotary_embedding(is_packed, interleaved, positions, turned):
    angles = normal(6, (turned or 8) // 2)
    tensors = {"x": X if is_packed else normal(2, 2, 3, 8), "p": positions, "c": np.cos(angles), "s": np.sin(angles)}
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": turned, "num_heads": 2 if turned else None}
    check(fused_attention.rotary_embedding_from_offset, "RotaryEmbedding", tensors, "cs", **attributes)


def test_forms_that_are_declined():
    check_declines(fused_attention.group_query_attention, grouped(1, 2, 0, smooth_softmax=1)[0], "sinks")
    model, _ = call("SimplifiedLayerNormalization", 17, {"x": X, "g": normal(16)}, outputs=2)
    check_declines(fused_layers.simplified_layer_normalization, model, "statistics")
