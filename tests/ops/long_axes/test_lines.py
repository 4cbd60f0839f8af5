import itertools

import pytest

from graphs.formulas import declines, holds, noise
from rkpatch_ops.long_axes import lines as rules

LONG = 8209


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((1, 4, LONG), (1, 4, LONG)),
        ((1, 4, LONG), (4, 1)),
        ((2, 4, 3, LONG), (LONG,)),
        ((1, LONG, 4), (1, 1, 4)),
        ((1, LONG), ()),
    ],
)
def test_pointwise(first, second):
    holds(rules.pointwise_upright, "Sub(x, z)", x=noise(*first), z=noise(*second, seed=1))
    holds(rules.pointwise_upright, "PRelu(x, K)", x=noise(*first), K=noise(*second, seed=1))


def test_pointwise_declines():
    declines(rules.pointwise_upright, "Add(x, x)", x=noise(1, 4, 100))
    declines(rules.pointwise_upright, "Add(x, z)", "too many axes", x=noise(2, 2, 2, LONG), z=noise(2, 1, 1, 1))


@pytest.mark.parametrize("shape", [(2, LONG), (1, LONG, 3), (1, 3, 100, 99), (1, 2, 3, LONG)])
def test_transposes(shape):
    for perm in itertools.islice(itertools.permutations(range(len(shape))), 1, 6):
        if max(shape) > 8192 or perm[1] != 1:
            assert (
                holds(rules.transpose_in_parts, f"Transpose<perm={list(perm)}>(x)", x=noise(*shape)).count("Transpose")
                > 1
            )
    declines(rules.transpose_in_parts, "Transpose<perm=[0,1,3,2]>(x)", x=noise(1, 3, 80, 99))


@pytest.mark.parametrize(
    ("shape", "axis"), [((1, LONG, 4), 2), ((2, 4, LONG), 1), *(((1, 3, 100, 99), axis) for axis in (1, 2, 3))]
)
def test_lines(shape, axis):
    x, width = noise(*shape), shape[-1]
    holds(rules.lines_in_parts, f"t = Tanh(x) y = Softmax<axis={axis}>(t)", x=x)
    holds(rules.lines_in_parts, "ReduceSum<keepdims=0>(x, A)", x=x, A=[axis])
    if axis == len(shape) - 1:
        holds(rules.lines_in_parts, "MatMul(x, W)", x=x, W=noise(width, 5))
        holds(rules.lines_in_parts, "LayerNormalization(x, G)", x=x, G=noise(width))


def test_lines_decline():
    declines(rules.lines_in_parts, "Softmax(x)", x=noise(1, 4, LONG))
    declines(rules.lines_in_parts, "ReduceSum(x, A)", x=noise(1, LONG, 4), A=[1, 2])
    declines(rules.lines_in_parts, "MatMul(x, z)", x=noise(1, LONG, 4), z=noise(4, 4))


@pytest.mark.parametrize("shape", [(1, 2, 3, 1600), (1, 2, 18, 413), (1, 1, 427, 18)])
def test_long_or_odd_rows_are_turned_in_parts(shape):
    assert holds(rules.transpose_in_parts, "Transpose<perm=[0,1,3,2]>(x)", x=noise(*shape)).count("Transpose") == 2
