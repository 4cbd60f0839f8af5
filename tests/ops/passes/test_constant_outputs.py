import pytest

import rkpatch
from rkpatch.testing import make_model
from support import assert_same_values, ops_of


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
