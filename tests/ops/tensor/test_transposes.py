from hypothesis import given
from hypothesis import strategies as st

from graphs.formulas import inferred
from rkpatch.testing import check_declines, check_rule
from rkpatch_ops.tensor import transposes


@given(st.lists(st.integers(1, 3), min_size=5, max_size=7), st.data())
def test_transpose_in_four_axes(shape, data):
    perm = list(data.draw(st.permutations(range(len(shape)))))
    result = check_rule(transposes.transpose_in_four_axes, inferred(shape, f"y = Transpose<perm={perm}>(x)"))
    assert all(len(node.attribute[0].ints) == 4 for node in result.graph.node if node.op_type == "Transpose")


def test_four_axes_are_left_alone():
    check_declines(transposes.transpose_in_four_axes, inferred((1, 2, 4, 4), "y = Transpose(x)"))
