import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_opset import changed_operators
from rkpatch_opset.conversion import respell
from support import session


@pytest.mark.parametrize("opset", [9, 11, 13])
@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = ReduceMean<keepdims=0>(x, last)", "2,3"),
        ("y = Unsqueeze(x, last)", "2,3,5,1"),
        ("y = Pad(x, pads, k)", "2,4,7"),
        ("y, z = Split<axis=-1, num_outputs=2>(x)", "2,3,3"),
        ("y = Reshape<allowzero=1>(x, last)", "30"),
        ("y = AveragePool<kernel_shape=[2], dilations=[1]>(x)", "2,3,4"),
    ],
)
def test_respell(body, shape, opset):
    model = make_model(
        f"(float[2,3,5] x) => (float[{shape}] y) {{ {body} }}", 22, last=[-1], pads=[0, 1, 1, 0, 0, 1], k=2.0
    )
    assert check_rule(respell, model, opset=opset).opset_import[0].version == opset


@pytest.mark.parametrize(
    ("body", "because"),
    [
        ('y = Pad<mode="wrap">(x, pads)', "no mode wrap"),
        ("y = AveragePool<kernel_shape=[2], dilations=[2]>(x)", "no dilations"),
        ("y = Softmax<axis=1>(x)", "changed its meaning"),
        ("y = Gelu(x)", "has no Gelu"),
    ],
)
def test_respell_declines(body, because):
    check_declines(respell, make_model(f"(float[2,3,5] x) => (y) {{ {body} }}", 22, pads=[0] * 6), because, opset=11)


@given(st.sampled_from(["Softmax", "LogSoftmax", "Hardmax"]), st.integers(-3, 2), st.permutations([11, 13]))
def test_softmax_keeps_its_meaning(name, axis, opsets):
    model = make_model(f"(float[2,3,4] x) => (float[2,3,4] y) {{ y = {name}<axis={axis}>(x) }}", opsets[0])
    check_rule(changed_operators.softmax_across_13, model, opset=opsets[1])
    if opsets[0] == 13 or axis in (-1, 2):
        check_declines(changed_operators.softmax_across_13, model)
    else:  # some importers take it for the newer meaning
        assert len(check_rule(changed_operators.softmax_across_13, model).graph.node) == 3


@pytest.mark.parametrize(("source", "mode", "opset"), [(20, "cubic", 16), (20, "nearest", 19), (16, "bilinear", 20)])
def test_grid_sample_modes(source, mode, opset):
    text = f'(float[1,2,4,4] x, float[1,3,3,2] g) => (float[1,2,3,3] y) {{ y = GridSample<mode="{mode}">(x, g) }}'
    check_rule(changed_operators.grid_sample_across_20, make_model(text, source), opset=opset)
    check_declines(changed_operators.grid_sample_across_20, make_model(text, source))


@pytest.mark.parametrize(
    ("body", "source", "opset", "because"),
    [
        ("y = Mod(x, x)", 28, 19, "floored remainder"),
        ("y = Gemm(x, w)", 29, 19, "rank other than 2"),
        ("y = MaxPool<kernel_shape=[2], strides=[3], pads=[1,1], ceil_mode=1>(x)", 22, 19, "last window"),
        ("y = Sum(x, one)", 13, 7, "broadcasting"),
        ("y = Gather(x, last)", 13, 9, "negative indices"),
        ("y = Clip(x, one, zero)", 13, 9, "min above max"),
        ("y = Pow(x, wide)", 15, 11, "float16 beside float32"),
        ("y = QuantizeLinear(x, three)", 13, 11, "each channel"),
        ('y = ScatterElements<reduction="max">(x, i, x)', 18, 16, "reduction max"),
        ("t, y = Dropout(x)", 7, 10, "it would give"),
    ],
)
def test_forms_that_are_newer_than_their_spelling(body, source, opset, because):
    weights = {"w": (5, 2), "one": 1.0, "zero": 0.0, "last": [-1], "wide": np.float16(2), "three": [1.0, 2.0, 3.0]}
    model = make_model(f"(float[2,3,5] x, int64[2,3,5] i) => (y) {{ {body} }}", source, **weights)
    check_declines(respell, model, because, opset=opset)


def test_a_new_axis_counts_from_the_end_of_the_result():
    model = make_model("(int64[2,3] x) => (float[2,4,3] y) { y = OneHot<axis=-2>(x, d, v) }", 11, d=4, v=[0.0, 1.0])
    check_rule(respell, model, opset=9)


@pytest.mark.parametrize(("name", "source", "opset"), [("Scatter", 9, 13), ("ScatterElements", 18, 10)])
def test_scatter_changed_its_name(name, source, opset):
    text = f"(float[2,3] x, float[2,1] u) => (float[2,3] y) {{ y = {name}<axis=1>(x, i, u) }}"
    check_rule(changed_operators.scatter_across_11, make_model(text, source, i=[[2], [0]]), opset=opset)


def test_batch_norm_of_each_element():
    text = "(float[2,3,4] x) => (float[2,3,4] y) { y = BatchNormalization<spatial=0>(x, g, b, b, v) }"
    check_rule(
        changed_operators.batch_norm_across_9, make_model(text, 7, g=(3, 4), b=(3, 4), v=np.full((3, 4), 2.0)), opset=13
    )
    check_declines(
        changed_operators.batch_norm_across_9, make_model(text.replace("=0", "=1"), 7, g=(3,), b=(3,), v=(3,))
    )


def test_broadcasting_before_8():
    model = make_model("(float[2,1] x, float[3] z) => (float[2,3] y) { y = Max(x, z) }")
    check_rule(changed_operators.expand_before_8, model, opset=7)
    check_declines(changed_operators.expand_before_8, model)


C = np.float32([0.5, -1, 2])


@pytest.mark.parametrize("opset", [7, 13, 21])
@pytest.mark.parametrize(
    ("source", "body", "expected"),
    [
        (6, "y = Mul<broadcast=1, axis=1>(x, c)", lambda x: x * C[:, None, None]),
        (1, "y = Add<broadcast=1>(x, c)", lambda x: x + C),
        (6, "y = PRelu(x, c)", lambda x: np.where(x < 0, x * C[:, None, None], x)),
        (6, "y = Clip<min=0.0>(x)", lambda x: x.clip(0)),
        (6, "t = Dropout<is_test=1>(x) y = Relu(t)", lambda x: x.clip(0)),
        (1, 't = Cast<to="DOUBLE">(x) y = Cast<to="FLOAT">(t)', lambda x: x),
        (1, "y = Concat(x, x)", lambda x: np.concatenate([x, x], 1)),
        (4, "y = Reshape<shape=[3,1,9,1]>(x)", lambda x: x.reshape(3, 1, 9, 1)),
        (2, "y = Pad<pads=[0,0,0,1,0,0,0,0], value=2.0>(x)", lambda x: np.insert(x, 0, 2, 3)),
        (6, "y = Slice<starts=[1], ends=[3], axes=[2]>(x)", lambda x: x[:, :, 1:]),
        (6, "y = BatchNormalization<is_test=1, epsilon=0.0>(x, c, c, c, v)", lambda x: (x + 1 - C[:, None, None]) * C[:, None, None]),
        (6, "f = Flatten<axis=3>(x) g = Gemm<broadcast=1>(f, w, c) y = Unsqueeze<axes=[0,1]>(g)", lambda x: x.reshape(1, 1, 9, 3) + C),
        (6, "y = Upsample<height_scale=2.0, width_scale=1.0>(x)", lambda x: x.repeat(2, 2)),
    ],
)  # fmt: skip
def test_the_oldest_opsets(source, body, expected, opset):
    model = make_model(f"(float[1,3,3,3] x) => (float[?,?,?,?] y) {{ {body} }}", source, c=C, v=C * 0 + 1, w=np.eye(3))
    result = rkpatch.apply(model, target="onnx", opset=opset, skip=["onnxsim"]).to_onnx()
    onnx.checker.check_model(result, full_check=True)
    x = np.linspace(-1, 1, 27, dtype=np.float32).reshape(1, 3, 3, 3)
    np.testing.assert_allclose(session(result).run(None, {"x": x})[0], expected(x), atol=1e-5)


def test_the_opset_plugin_alone_lifts_upsample():
    model = make_model("(float[1,1,2,2] x) => (float[1,1,4,4] y) { y = Upsample(x, s) }", 9, s=[1.0, 1.0, 2.0, 2.0])
    result = rkpatch.apply(model, target="onnx", opset=13, only=["opset"]).to_onnx()
    assert [node.op_type for node in result.graph.node] == ["Resize"]


@pytest.mark.parametrize(
    ("fault", "because"),
    [
        ("return op.Concat(node.inputs[0], node.inputs[0], axis=0)", "gives the shape"),
        ("return op.Relu(node.inputs[0])", "other values"),
        ("node.attrs['alpha'] = 1", "changed the node"),
        ("while True: pass", "loops"),
    ],
)
def test_a_faulty_rule_is_dropped_in_a_body(fault, because, plugin, monkeypatch):
    monkeypatch.setattr("rkpatch.rewrite.guard.SECONDS", 0.1)
    mine = plugin(f'@rkpatch.rule("HardSwish")\ndef faulty(op, node):\n    {fault}')
    text = """(float[3] x, bool c) => (float[3] y) { y = If<
        then_branch = a () => (float[3] p) { p = HardSwish(x) }, else_branch = b () => (float[3] q) { q = Neg(x) }>(c) }"""
    report = rkpatch.apply(make_model(text), target="onnx", opset=13, plugin=[mine])
    assert [because in warning for warning in report.warnings if "faulty" in warning] == [True]
    onnx.checker.check_model(report.to_onnx(), full_check=True)
