import numpy as np
import pytest

import rkpatch
from rkpatch.ir.patterns import Pattern
from rkpatch.testing import make_model


def builder(opset, text="(float16[2,3] x) => (float16[2,3] y) { y = Relu(x) }"):
    graph = rkpatch.load(make_model(text, opset))
    return rkpatch.Builder(graph, graph.nodes[0]), graph.inputs[0]


def test_numbers_take_the_type_of_the_values_beside_them():
    op, x = builder(19)
    with op.active():
        y = np.ones(3) * (1 - x)
    assert (y.dtype, y.shape, y.producer.inputs[0].dtype) == (np.float16, (2, 3), np.float16)


@pytest.mark.parametrize(("opset", "inputs"), [(11, 1), (13, 2), (19, 2)])
def test_the_schema_decides_between_attribute_and_input(opset, inputs):
    op, x = builder(opset)
    node = op.ReduceSum(x, axes=[1]).producer
    assert (len(node.inputs), node.arg("axes"), node.arg("keepdims"), node.output.shape) == (inputs, [1], 1, (2, 1))


def test_a_form_that_the_opset_lacks_is_left_for_another_rule():
    op, x = builder(11)
    assert 11 not in op.Softmax(x, axis=0).producer.opsets
    assert 11 not in op.Gelu(x).producer.opsets


def test_work_on_constants_is_done_at_once():
    op, _ = builder(19)
    assert op.Transpose(op.constant([[1.0, 2.0]])).values.tolist() == [[1], [2]]
    assert not op.Expand(op.constant(1.0), [1000, 1000]).is_constant
    assert len(op.nodes) == 1


def test_split_gives_a_list():
    op, x = builder(11)
    assert [part.shape for part in op.Split(x, [1, 2], axis=1)] == [(2, 1), (2, 2)]
    assert [part.shape for part in op.Split(x, num_outputs=2, axis=1)] == [(2, 2), (2, 1)]


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("Mul(x, Sigmoid(Add(x, 3)))", True),
        ("Mul(s := (Tanh | Sigmoid)(...), _)", True),
        ("Mul(x, Sigmoid(x))", False),
        ("Mul(x, Sigmoid(Add(x, 4)))", False),
        ("Div(_, _)", False),
    ],
)
def test_patterns(pattern, matches):
    text = "(float[2] x) => (float[2] y) { a = Add(k, x) s = Sigmoid(a) y = Mul(s, x) }"
    assert bool(Pattern(pattern).at(rkpatch.load(make_model(text, k=3.0)).nodes[-1])) == matches
