import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rkpatch.testing import check_rule, make_model
from rkpatch_ops import attention


@given(st.sampled_from([1, 2, 4]), st.booleans(), st.sampled_from([(3, 3), np.eye(3, dtype=bool)]))
def test_attention(groups, causal, mask):
    text = f"""(float[2,4,3,8] q, float[2,{groups},3,8] k, float[2,{groups},3,8] v) => (float[2,4,3,8] y)
        {{ y = Attention<is_causal={int(causal)}>(q, k, v, mask) }}"""
    check_rule(attention.attention, make_model(text, 23, mask=mask))


def test_rotary_embedding():
    text = "(float[1,2,3,8] x) => (float[1,2,3,8] y) { y = RotaryEmbedding(x, c, s, p) }"
    check_rule(attention.rotary_embedding, make_model(text, 23, c=(5, 4), s=(5, 4), p=[[4, 0, 2]]))
