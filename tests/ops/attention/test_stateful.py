import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphs.calls import call, check_by_reference, normal
from rkpatch.testing import check_declines, make_model
from rkpatch_ops.attention import stateful


@given(
    st.sampled_from(["linear", "gated", "delta", "gated_delta"]),
    st.sampled_from([(2, 2, 0), (4, 2, 0), (2, 1, 0), (2, 2, 4)]),
    st.integers(1, 3),
    st.booleans(),
    st.booleans(),
    st.integers(2, 3),
)
def test_linear_attention(update_rule, counts, steps, has_past, is_shared, outputs):
    queries, keys, values = counts
    heads = values or keys
    tensors = {
        "q": normal(2, steps, queries * 3, seed=1),
        "k": normal(2, steps, keys * 3) / 2,
        "v": normal(2, steps, heads * 5),
        "past": normal(2, heads, 3, 5) if has_past else None,
        "decay": -abs(normal(2, steps, heads * (1 if is_shared else 3))) / 4 if "gated" in update_rule else None,
        "beta": abs(normal(2, steps, 1 if is_shared else heads)) if "delta" in update_rule else None,
    }
    attributes = {"update_rule": update_rule, "q_num_heads": queries, "kv_num_heads": keys, "v_num_heads": values}
    check_by_reference(
        stateful.linear_attention, *call("LinearAttention", 29, tensors, outputs=outputs, **attributes), 11
    )


def test_a_long_linear_attention_is_not_unrolled():
    text = """(float[1,600,2] x) => (float[1,600,2] y, float[1,1,2,2] s)
        { y, s = LinearAttention<update_rule="linear", q_num_heads=1, kv_num_heads=1>(x, x, x) }"""
    check_declines(stateful.linear_attention, make_model(text, 27), "600 steps")


@given(st.integers(1, 5), st.integers(2, 4), st.integers(1, 3), st.booleans(), st.sampled_from(["none", "silu"]))
def test_causal_convolution(length, kernel, dilation, has_past, activation):
    past = normal(2, 3, (kernel - 1) * dilation, seed=1) if has_past else None
    tensors = {"x": normal(2, 3, length), "w": normal(3, 1, kernel), "b": normal(3), "past": past}
    case = call("CausalConvWithState", 29, tensors, {"w", "b"}, outputs=2, dilation=dilation, activation=activation)
    check_by_reference(stateful.causal_convolution, *case, 11)


@given(
    st.data(), st.sampled_from([1, 2, -1]), st.integers(1, 4), st.sampled_from(["linear", "circular"]), st.booleans()
)
def test_tensor_scatter(data, axis, length, mode, is_constant):
    starts = data.draw(st.lists(st.integers(0, 9 if mode == "circular" else 4 - length), min_size=2, max_size=2))
    tensors = {
        "cache": normal(2, 4, 4, 4),
        "update": normal(2, 4, 4, 4, seed=1).take(range(length), axis),
        "at": starts,
    }
    rule = stateful.tensor_scatter_as_concat if is_constant else stateful.tensor_scatter_as_product
    check_by_reference(
        rule, *call("TensorScatter", 24, tensors, {"at"} if is_constant else (), axis=axis, mode=mode), 11
    )


def test_each_tensor_scatter_keeps_to_its_kind():
    model, _ = call(
        "TensorScatter", 24, {"cache": np.zeros((1, 4, 2), int), "update": np.ones((1, 1, 2), int), "at": [1]}
    )
    check_declines(stateful.tensor_scatter_as_concat, model, "not a constant")
    check_declines(stateful.tensor_scatter_as_product, model, "floats")
