import pytest

from graphs.formulas import declines, holds, noise
from rkpatch_ops.general.fences import fenced_operand


@pytest.mark.parametrize("shape", [(3, 5), (2, 3, 5), (1, 3, 4, 5), (1, 3, 4, 1)])
def test_a_fence_changes_no_value(shape):
    assert holds(fenced_operand, "t = Tanh(x) y = Softmax(t)", x=noise(*shape)).count("Conv") == 2


def test_a_fence_declines():
    declines(fenced_operand, "Softmax(x)", x=noise(6))
    declines(fenced_operand, "Softmax(x)", x=noise(1, 2, 2, 2, 2))
    declines(fenced_operand, "Softmax(x)", "may be infinite", x=noise(1, 2, 3, 3))
