import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.general.control_flow import if_as_where
from rkpatch_shapes.loops import unroll_loop, unroll_scan
from support import assert_same_values, dims, ops_of, session

LOOP = """(float[2,3] x) => (float[2,3] y, float[{turns},2] z) {{
    y, z = Loop({limit}, yes, x) <body = turn (int64 i, bool c, float[2,3] h) => (bool d, float[2,3] g, float[2] s) {{
        {before} d = {condition}
        w = Constant<value = float[3,3] {{1, 0, 2, 0, -1, 1, 1, 1, 0}}>()
        p = MatMul(h, w) a = Add(p, x) g = {activation}(a) s = ReduceMean<keepdims=0>(g, last) }}> }}"""
BRANCH = """(float[2,3] x, int64[1] i) => (y) {{
    m = ReduceMean<keepdims=0>(x) c = Greater(m, zero)
    y = If(c) <then_branch = a () => (r) {{ r = {} }}, else_branch = b () => (s) {{ s = Tanh(x) }}> }}"""


def loop(limit="n", condition="Identity(c)", turns=3, activation="Tanh", opset=19, before=""):
    text = LOOP.format(limit=limit, condition=condition, turns=turns, activation=activation, before=before)
    return make_model(text, opset, n=3, yes=True, last=[-1], zero=0.0)


def patched(model, target="rk3588", **options):
    result = rkpatch.apply(model, target=target, **options).to_onnx()
    onnx.checker.check_model(result, full_check=True)
    return result


def test_unroll_loop():
    result = check_rule(unroll_loop, loop())
    assert ops_of(result).count("MatMul") == 3
    assert sum(list(tensor.dims) == [3, 3] for tensor in result.graph.initializer) == 1
    check_rule(unroll_loop, loop('""', "Less(i, n)", turns=4))


def test_loops_that_stay():
    check_declines(
        unroll_loop, loop(before="m = ReduceMax<keepdims=0>(h)", condition="Greater(m, zero)"), "the data decide"
    )
    text = "(float x) => (y) { y = Loop(n, yes, x) <body = b (int64 i, bool c, float h) => (c, h) {}> }"
    check_declines(unroll_loop, make_model(text, n=10**6, yes=True), "more than 1024 iterations")


@given(st.integers(-2, 1), st.integers(-2, 1), st.integers(0, 1), st.integers(0, 1))
def test_unroll_scan(axis, result_axis, backwards, result_backwards):
    x, z = ([4, 3][:: -1 if along % 2 else 1] for along in (axis, result_axis))
    text = f"""(float[3] h, float{dims(x)} x) => (float[3] y, float{dims(z)} z) {{
        y, z = Scan(h, x) <num_scan_inputs=1, scan_input_axes=[{axis}], scan_output_axes=[{result_axis}],
            scan_input_directions=[{backwards}], scan_output_directions=[{result_backwards}],
            body = b (float[3] s, float[3] t) => (float[3] u, float[3] v) {{ v = Sub(t, s) u = Tanh(v) }}> }}"""
    check_rule(unroll_scan, text)


def test_scan_with_a_batch():
    text = """(float[2,3] h, float[2,4,3] x) => (float[2,3] y, float[2,4,3] z) {
        y, z = Scan("", h, x) <num_scan_inputs=1, directions=[1],
            body = b (float[3] s, float[3] t) => (float[3] u, float[3] v) { v = Sub(t, s) u = Tanh(v) }> }"""
    check_rule(unroll_scan, make_model(text, 8), opset=13)


@pytest.mark.parametrize("sign", [-1, 1])
def test_if_as_where(sign):
    model = make_model(BRANCH.format("Sqrt(x)").replace("(y)", "(float[2,3] y)"), zero=0.0)
    check_rule(if_as_where, model, inputs={"x": np.full((2, 3), sign * 0.5)})


@pytest.mark.parametrize(
    ("branch", "because"),
    [("Transpose(x)", "the shapes"), ("Gather(x, i)", "may fail"), ("MatMul(x, x)", "does not fit")],
)
def test_branches_that_stay(branch, because):
    check_declines(if_as_where, make_model(BRANCH.format(branch), zero=0.0), because)


def test_sequences_are_folded_away():
    text = """(float[2,5] x) => (float[2,2,3] y) {
        a = SplitToSequence<axis=1, keepdims=0>(x) b = SequenceErase(a) c = SequenceErase(b, one)
        n = SequenceLength(c) e = SequenceAt(a, n) d = SequenceErase(c, one) f = SequenceInsert(d, e, one)
        g = SequenceMap(f, e) <body = m (float[2] p, float[2] q) => (float[2] r) { r = Mul(p, q) }>
        h = ConcatFromSequence<axis=-1, new_axis=1>(g) o = Optional(h) k = OptionalGetElement(o)
        s = SequenceConstruct(k, h) y = ConcatFromSequence<axis=0, new_axis=1>(s) }"""
    model = make_model(text, one=1)
    assert_same_values(model, patched(model, "onnx", opset=9))


def test_a_loop_that_fills_a_list():
    text = """(float[1,4] x) => (float[3,4] y) { e = SequenceEmpty()
        l, last = Loop(n, yes, e, x) <body = b (int64 i, bool c, seq(float[1,4]) s, float[1,4] h) => (bool d, seq(float[1,4]) t, float[1,4] g) {
            d = Identity(c) g = Tanh(h) t = SequenceInsert(s, g) }>
        y = ConcatFromSequence<axis=0>(l) }"""
    model = make_model(text, n=3, yes=True)
    assert_same_values(model, patched(model))
    assert "Loop" in ops_of(patched(model, "onnx", opset=13))


def test_an_optional_input_becomes_required():
    model = make_model("(optional(float[1,4]) x) => (float[1,4] y) { t = OptionalGetElement(x) y = Relu(t) }")
    report = rkpatch.apply(model, target="rk3588")
    assert ops_of(report.to_onnx()) == ["Relu"]
    assert "is now required" in report.interface[0]


@pytest.mark.parametrize("opset", [11, 13, 22])
def test_bodies_move_to_the_output_opset(opset):
    model = loop(activation="Gelu", opset=20)
    result = patched(model, "onnx", opset=opset)
    assert ops_of(result) == ["Loop"]
    assert_same_values(model, result)


def test_nested_bodies_and_functions_move_too():
    text = """<ir_version: 10, opset_import: ["": 20, "my": 1]> main (float[2,3] x) => (float[2,3] y) {
        m = ReduceMean<keepdims=0>(x) zero = Constant<value_float = 0.0>() c = Less(m, zero) d = Not(c)
        y = If(c) <then_branch = a () => (float[2,3] r) { r = my.Twice(x) }, else_branch = b () => (float[2,3] s) {
            t = Softmax<axis=0>(x)
            s = If(d) <then_branch = e () => (float[2,3] u) { u = Softmax<axis=0>(t) },
                       else_branch = f () => (float[2,3] v) { v = HardSwish(t) }> }> }
        <domain: "my", opset_import: ["": 20]> Twice (p) => (q) { g = Gelu(p) q = Gelu(g) }"""
    model = make_model(text)
    result = patched(model, "onnx", opset=11)
    assert "If" in ops_of(result)
    for shift in (-9, 0):
        assert_same_values(model, result, {"x": np.arange(shift, shift + 6, dtype=np.float32).reshape(2, 3) / 4})


def ends(model):
    return [item.type for item in (*session(model).get_inputs(), *session(model).get_outputs())]


@pytest.mark.parametrize(
    ("kind", "x", "y"),
    [("float16", "float16", "float16"), ("double", "float", "double"), ("bfloat16", "float", "float")],
)
def test_other_floats_are_computed_in_float32(kind, x, y):
    text = (
        f"({kind}[1,4,4,4] x) => ({kind}[1,4,4,4] y) {{ h = CastLike(k, x) t = Mul(x, h) u = Min(t, x) y = Tanh(u) }}"
    )
    result = patched(make_model(text, k=0.5))
    assert ends(result) == [f"tensor({x})", f"tensor({y})"]
    assert {info.type.tensor_type.elem_type for info in result.graph.value_info} == {onnx.TensorProto.FLOAT}


def test_bytes_at_the_ends():
    text = "(uint8[1,4,4,3] x) => (uint8[1,3,4,4] y) { t = Transpose<perm=[0,3,1,2]>(x) f = Cast<to=1>(t) r = Relu(f) y = Cast<to=2>(r) }"
    report = rkpatch.apply(make_model(text), target="rk3588")
    assert ends(report.to_onnx()) == ["tensor(float)", "tensor(int32)"]
    assert len(report.interface) == 2
    assert ends(patched(make_model(text), "onnx")) == ["tensor(uint8)"] * 2


@pytest.mark.parametrize("state", ["float[3]", "float[n]"])
def test_a_wrong_rule_is_caught_in_the_body_of_a_loop(state, plugin):
    text = f"""(float[3] x) => (float[3] y) {{ y = Loop(twice, yes, x) <body =
        b (int64 i, bool c, {state} h) => (bool d, {state} g) {{ d = Identity(c) g = HardSwish(h) }}> }}"""
    model = make_model(text, twice=2, yes=True)
    wrong = plugin('@rkpatch.rule("HardSwish")\ndef wrong(op, node):\n    return op.Relu(node.inputs[0])')
    report = rkpatch.apply(model, target="onnx", opset=13, plugin=wrong)
    assert "wrong was dropped inside a subgraph: it computes other values" in report.warnings[0]
    assert (ops_of(report.to_onnx()), report.dropped) == (["Loop"], [])
    assert_same_values(model, report.to_onnx())
