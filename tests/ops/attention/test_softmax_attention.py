import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.calls import call, check_by_reference, check_by_runtime, normal
from rkpatch.testing import check_declines, check_rule
from rkpatch_ops.attention.rotary import rotary_embedding
from rkpatch_ops.attention.softmax_attention import attention, unfused_attention
from support import ops_of


@st.composite
def masks(draw, keys):
    shape = (*draw(st.sampled_from([(3,), (2, 1, 3), (4, 3), (1, 4, 3)])), keys)
    allowed = np.random.default_rng(draw(st.integers(0, 9))).random(shape) < draw(st.sampled_from([0.2, 0.8]))
    return draw(st.sampled_from([None, allowed, normal(*shape), np.where(allowed, normal(*shape), -np.inf)]))


@given(st.data(), st.sampled_from([1, 2, 4]), st.sampled_from(["none", "past", "lengths"]), st.booleans())
def test_attention(data, groups, cache, is_packed):
    def heads(count, length, width):
        return normal(2, length, count * width) if is_packed else normal(2, count, length, width)

    has_past = cache == "past"
    tensors = {
        "q": heads(4, 3, 8),
        "k": heads(groups, 5, 8),
        "v": heads(groups, 5, 6),
        "mask": data.draw(masks(7 if has_past else 5)),
        "past_key": normal(2, groups, 2, 8) if has_past else None,
        "past_value": normal(2, groups, 2, 6) if has_past else None,
        "lengths": np.array([5, data.draw(st.integers(1, 5))]) if cache == "lengths" else None,
    }
    attributes = {
        "is_causal": data.draw(st.integers(0, 1)),
        "left_window_size": data.draw(st.integers(-1, 2)),
        "softcap": data.draw(st.sampled_from([0.0, 1.5])),
        "scale": data.draw(st.sampled_from([None, 0.1])),
        **({"q_num_heads": 4, "kv_num_heads": groups} if is_packed else {}),
    }
    if not attributes["is_causal"]:
        attributes["right_window_size"] = data.draw(st.integers(-1, 2))
    weights = data.draw(st.sets(st.sampled_from(list(tensors)[1:])))
    case = call("Attention", 25, tensors, weights, outputs=3 if has_past else 1, **attributes)
    check_by_reference(attention, *case, opset=data.draw(st.sampled_from([11, 19])))


@pytest.mark.parametrize("mode", range(4))
def test_attention_shows_its_scores(mode):
    tensors = {"q": normal(1, 2, 3, 4), "k": normal(1, 2, 5, 4), "v": normal(1, 2, 5, 4), "mask": normal(3, 5)}
    check_by_runtime(
        attention,
        *call("Attention", 24, tensors, outputs=[1, 0, 0, 1], qk_matmul_output_mode=mode, softcap=2.0, is_causal=1),
    )


@pytest.mark.parametrize("mask", [normal(3, 4), np.ones((3, 4), bool)])
def test_keys_beyond_a_short_mask_are_hidden(mask):
    tensors = {"q": normal(1, 2, 3, 4), "k": normal(1, 2, 5, 4), "v": normal(1, 2, 5, 4), "mask": mask}
    check_by_reference(attention, *call("Attention", 24, tensors | {"a": None, "b": None, "lengths": np.array([4])}))


def test_causal_attention_needs_no_guard():
    result = check_by_reference(
        attention, *call("Attention", 23, dict.fromkeys("qkv", normal(1, 2, 3, 4)), is_causal=1)
    )
    assert sorted(ops_of(result)) == ["Add", "MatMul", "MatMul", "Mul", "Softmax", "Transpose"]


def test_unfused_attention():
    text = "(float[1,2,3,3] x) => (float[1,2,3,3] y) { p = Softmax(x) y = MatMul(p, x) }"
    assert ops_of(check_rule(unfused_attention, text)) == ["Softmax", "Relu", "MatMul"]
    check_declines(unfused_attention, text.replace("Softmax", "Tanh"))


@given(st.booleans(), st.integers(0, 1), st.sampled_from([0, 4]), st.booleans(), st.sets(st.sampled_from("csp")))
def test_rotary_embedding(is_packed, interleaved, turned, has_positions, weights):
    angles = normal(*((5,) if has_positions else (2, 3)), (turned or 8) // 2)
    tensors = {
        "x": normal(2, 3, 32) if is_packed else normal(2, 4, 3, 8),
        "c": np.cos(angles),
        "s": np.sin(angles),
        "p": np.array([[4, 0, 2], [1, 2, 3]]) if has_positions else None,
    }
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": turned, "num_heads": 4}
    check_by_reference(rotary_embedding, *call("RotaryEmbedding", 23, tensors, weights, **attributes), opset=11)
