import pytest
from hypothesis import given
from hypothesis import strategies as st

from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.general import node_order

ORDERS = [
    "t = Transpose<perm=[0,2,1,3]>(r) p = Softmax<axis=1>(t)",
    "t = Transpose<perm=[0,3,1,2]>(r) m = Softmax<axis=3>(t) p = Transpose<perm=[0,3,2,1]>(m)",
]


@given(st.sampled_from(ORDERS), st.integers(1, 2), st.integers(1, 3), st.integers(2, 9))
def test_box_sides(order, batch, first, anchors):
    text = f"""(float[{batch},64,{anchors}] x) => (float[{batch},{first},{anchors}] a, float[{batch},{4 - first},{anchors}] b) {{
        h = Tanh(x) r = Reshape(h, bins) {order} c = Conv(p, w) d = Reshape(c, sides) a, b = Split<axis=1>(d, parts) }}"""
    shapes = {"bins": [batch, 4, 16, -1], "sides": [batch, 4, -1], "parts": [first, 4 - first]}
    model = make_model(text, w=(1, 16, 1, 1), **shapes)
    check_rule(node_order.box_sides_apart, model)
    whole = f"(float[{batch},64,{anchors}] x) => (float[{batch},4,{anchors}] d) {text[text.index('{') : text.index('a, b =')]} }}"
    check_rule(node_order.box_sides_apart, make_model(whole, w=(1, 16, 1, 1), **shapes))
    wide = make_model(text.replace("Conv(", "Conv<pads=[1,1,1,1]>("), w=(1, 16, 3, 3), **shapes)
    check_declines(node_order.box_sides_apart, wide, "not the expected value")


@pytest.mark.parametrize(("start", "fires"), [(3, True), (2, False)])
def test_cut_before_reshape(start, fires):
    text = f"(float[4,3,5] x) => (float[1,{12 - start},5] y) {{ r = Reshape(x, s) y = Slice(r, a, b, one) }}"
    model = make_model(text, s=[1, 12, 5], a=[start], b=[99], one=[1])
    if fires:
        check_rule(node_order.cut_before_reshape, model)
    else:
        check_declines(node_order.cut_before_reshape, model, "inside a row")


def test_product_transposed_last():
    text = "(float[2,3,4] v, float[2,5,4] p) => (float[2,3,5] y) { t = Transpose<perm=[0,2,1]>(p) y = MatMul(v, t) }"
    check_rule(node_order.product_transposed_last, text)
    other = text.replace("[0,2,1]", "[1,2,0]").replace("[2,5,4]", "[5,2,4]")
    check_declines(node_order.product_transposed_last, other, "transposed matrix")


@given(st.integers(2, 6), st.booleans())
def test_rows_scaled_last(rows, transposed):
    text = f"(float[1,{rows},4] x) => (float[{rows},4] y) {{ u = Mul(m, x) r = Reshape(u, s) y = Gemm<transB={int(transposed)}, alpha=2.0, beta=0.5>(r, w, b) }}"
    check_rule(node_order.rows_scaled_last, make_model(text, m=(rows, 1), s=[-1, 4], w=(4, 4), b=(4,)))
    check_declines(node_order.rows_scaled_last, make_model(text, m=(4,), s=[-1, 4], w=(4, 4), b=(4,)), "rows")
