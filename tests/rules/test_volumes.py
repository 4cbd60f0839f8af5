import itertools
import math

import onnx
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import rkpatch
from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops import views, volumes
from support import assert_same_values, dims, ops_of


def triples(low, high):
    return st.lists(st.integers(low, high), min_size=3, max_size=3)


def inferred(shape, body, **weights):
    return onnx.shape_inference.infer_shapes(make_model(f"(float{dims(shape)} x) => (y) {{ {body} }}", **weights))


@given(
    st.integers(1, 2),
    st.sampled_from([1, 2, 4]),
    triples(1, 3),
    triples(1, 3),
    triples(1, 2),
    triples(0, 2),
    triples(0, 1),
)
def test_convolution(batch, group, kernel, strides, dilations, before, after):
    call = f"y = Conv<group={group}, strides={strides}, dilations={dilations}, pads={before + after}>(x, w, b)"
    model = inferred((batch, 4, 6, 5, 7), call, w=(8, 4 // group, *kernel), b=(8,))
    result = check_rule(volumes.volume_convolution, model)
    assert all(len(weight.dims) <= 4 for weight in result.graph.initializer)


@given(
    st.integers(1, 2),
    st.sampled_from([1, 2]),
    triples(1, 3),
    triples(1, 3),
    triples(1, 2),
    triples(0, 1),
    st.booleans(),
)
def test_transposed_convolution(batch, group, kernel, strides, dilations, pads, extra):
    extras = [min(stride - 1, int(extra)) for stride in strides]
    attributes = (
        f"group={group}, strides={strides}, dilations={dilations}, pads={pads + pads[::-1]}, output_padding={extras}"
    )
    model = inferred(
        (batch, 4, 4, 3, 5), f"y = ConvTranspose<{attributes}>(x, w, b)", w=(4, 6 // group, *kernel), b=(6,)
    )
    check_rule(volumes.volume_transposed_convolution, model)


@given(
    st.sampled_from(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,", "LpPool<"]),
    triples(1, 3),
    triples(1, 2),
    st.booleans(),
    st.booleans(),
)
def test_pool(start, kernel, strides, padded, ceil):
    assume(not ceil or (min(kernel) > 1 and not padded))
    pads = [size // 2 * padded for size in kernel] * 2
    call = f"y = {start}kernel_shape={kernel}, strides={strides}, pads={pads}, ceil_mode={int(ceil)}>(x)"
    assume(max(kernel) > 1)
    check_rule(volumes.volume_pool, inferred((2, 3, 6, 5, 7), call))


@pytest.mark.parametrize("call", ["GlobalMaxPool(x)", "InstanceNormalization(x, s, s)"])
def test_columns(call):
    check_rule(volumes.volume_as_columns, inferred((2, 3, 4, 5, 6), f"y = {call}", s=(3,)))
    check_declines(volumes.volume_as_columns, inferred((2, 3, 4, 5), f"y = {call}", s=(3,)))


@pytest.mark.parametrize(
    ("rule", "call"),
    [
        (volumes.volume_convolution, "Conv(x, w)"),
        (volumes.volume_transposed_convolution, "ConvTranspose(x, w)"),
        (volumes.volume_pool, "MaxPool<kernel_shape=[2,2]>(x)"),
        (views.transpose_in_four_axes, "Transpose(x)"),
    ],
)
def test_pictures_are_left_alone(rule, call):
    check_declines(rule, inferred((1, 2, 4, 4), f"y = {call}", w=(2, 2, 1, 1)))


@given(st.lists(st.integers(1, 3), min_size=5, max_size=7), st.data())
def test_transpose_in_four_axes(shape, data):
    perm = list(data.draw(st.permutations(range(len(shape)))))
    result = check_rule(views.transpose_in_four_axes, inferred(shape, f"y = Transpose<perm={perm}>(x)"))
    assert all(len(node.attribute[0].ints) == 4 for node in result.graph.node if node.op_type == "Transpose")


def test_a_chain_keeps_one_layout():
    body = """a = Conv<pads=[0,1,1,0,1,1]>(x, w) r = PRelu(a, s) b = Conv<pads=[0,1,1,0,1,1]>(r, w) m = Mul(b, k)
        j = Add(m, r) y = MaxPool<kernel_shape=[1,2,2]>(j)"""
    model = inferred((1, 8, 5, 6, 6), body, w=(8, 8, 1, 3, 3), s=(8, 1, 1, 1), k=2.0)
    report = rkpatch.apply(model, target="rk3588")
    assert not report.dropped
    assert ops_of(report.to_onnx()).count("Transpose") == 2
    assert all(node.output.rank == 4 for node in report.graph.nodes if node.op != "Reshape")
    assert_same_values(model, report.to_onnx())


SHAPES = [shape for shape in itertools.product((1, 2, 3, 4, 6), repeat=5) if math.prod(shape) == 72]


@given(st.sampled_from(SHAPES), st.permutations(range(5)), st.lists(st.booleans(), min_size=5, max_size=5))
def test_elementwise_work_moves_with_any_operand(shape, perm, kept):
    operand = tuple(shape[axis] if keep else 1 for axis, keep in zip(perm, kept))
    body = f"r = Reshape(x, s) t = Transpose<perm={list(perm)}>(r) m = Mul(t, w) y = MaxPool<kernel_shape=[1,1,2], pads=[0,0,0,0,0,1]>(m)"
    model = inferred((2, 6, 2, 3), body, s=list(shape), w=operand)
    report = rkpatch.apply(model, target="rk3588")
    assert not report.dropped
    assert_same_values(model, report.to_onnx())


def test_check_foretells_a_blow_up():
    model = inferred((1, 32, 25, 14, 14), "[wide] y = Conv(x, w)", w=(64, 32, 1, 5, 5))
    (obstacle,) = rkpatch.check(model, target="rk3588").obstacles
    assert (obstacle.node, obstacle.severity, "64 MB" in obstacle.why) == ("wide", "bloat", True)


def test_a_constant_output_is_tied_to_an_input():
    model = make_model("(float[2,3] x) => (float[2,3] y, int64[2] s) { y = Relu(x) s = Shape(x) }")
    patched = rkpatch.apply(model, target="rk3588").to_onnx()
    assert "Sigmoid" in ops_of(patched)
    assert_same_values(model, patched)


@pytest.mark.parametrize("number", [2049, 2**24 + 1])
def test_a_tied_integer_is_not_rounded(number):
    model = make_model("(float[2,3] x) => (float[2,3] y, int64[2] s) { y = Relu(x) s = Identity(k) }", k=[1, number])
    report = rkpatch.apply(model, target="rk3588")
    patched = report.to_onnx()
    assert not report.dropped
    assert "Sigmoid" in ops_of(patched)
    assert [node.op_type for node in patched.graph.node if "s" in node.output] == ["Add"]
    assert_same_values(model, patched)
