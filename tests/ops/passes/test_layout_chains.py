import itertools
import math

from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from graphs.formulas import inferred
from support import assert_same_values, ops_of


def test_a_chain_keeps_one_layout():
    body = """a = Conv<pads=[0,1,1,0,1,1]>(x, w) r = PRelu(a, s) b = Conv<pads=[0,1,1,0,1,1]>(r, w) m = Mul(b, k)
        j = Add(m, r) y = MaxPool<kernel_shape=[1,2,2]>(j)"""
    model = inferred((1, 8, 40, 6, 6), body, w=(8, 8, 1, 3, 3), s=(8, 1, 1, 1), k=2.0)
    report = rkpatch.apply(model, target="rk3588")
    assert not report.dropped
    assert ops_of(report.to_onnx()).count("Transpose") == 2
    assert all(node.output.rank == 4 for node in report.graph.nodes if node.op != "Reshape")
    assert_same_values(model, report.to_onnx())


SHAPES = [shape for shape in itertools.product((1, 2, 3, 4, 6), repeat=5) if math.prod(shape) == 72]


@given(st.sampled_from(SHAPES), st.permutations(range(5)), st.lists(st.booleans(), min_size=5, max_size=5))
def test_elementwise_work_is_reordered_with_any_operand(shape, perm, kept):
    operand = tuple(shape[axis] if keep else 1 for axis, keep in zip(perm, kept))
    body = f"r = Reshape(x, s) t = Transpose<perm={list(perm)}>(r) m = Mul(t, w) y = MaxPool<kernel_shape=[1,1,2], pads=[0,0,0,0,0,1]>(m)"
    model = inferred((2, 6, 2, 3), body, s=list(shape), w=operand)
    report = rkpatch.apply(model, target="rk3588")
    assert not report.dropped
    assert_same_values(model, report.to_onnx())
