import pytest

from graphs.formulas import declines, holds, noise
from rkpatch_ops.long_axes import cuts as rules

LONG = 8209  # a prime, which folds into no rectangle
SHAPES = [
    ((1, 6, LONG), 1, 2),
    ((1, LONG, 6), 2, 1),
    ((2, 6, 2, LONG), 1, 3),
    ((1, LONG, 6, 2), 2, 1),
    ((1, 6, LONG, 2), 1, 2),
]


def cuts_of(axis):
    return [
        ("Slice(x, S, E, A)", {"S": [1], "E": [-2], "A": [axis]}),
        ("Slice(x, S, E, A, T)", {"S": [1], "E": [9999], "A": [axis], "T": [2]}),
        ("Slice(x, S, E, A, T)", {"S": [4], "E": [0], "A": [axis], "T": [-1]}),
        (f"Gather<axis={axis}>(x, I)", {"I": [[3, -1], [0, 2]]}),
        (f"Gather<axis={axis}>(x, I)", {"I": 2}),
        (f"y, y1 = Split<axis={axis}, num_outputs=2>(x)", {}),
    ]


@pytest.mark.parametrize(("shape", "short", "long"), SHAPES)
def test_cuts(shape, short, long):
    for rule, axis in ((rules.cut_beside_long_axis, short), (rules.cut_upright, long)):
        for body, weights in cuts_of(axis):
            assert "Conv" in holds(rule, body, x=noise(*shape), **weights)


def test_cuts_decline():
    for rule in (rules.cut_beside_long_axis, rules.cut_upright):
        declines(rule, "Slice(x, S, S2, S)", x=noise(1, 6, 100), S=[1], S2=[3])
        declines(rule, "Slice(x, S, E, A)", x=noise(1, 6, LONG), S=[1, 1], E=[3, 3], A=[1, 2])
    declines(rules.cut_upright, "Slice(x, S, E, S)", x=noise(1, LONG), S=[1], E=[3])
    declines(rules.cut_beside_long_axis, "Slice(x, S, E, S)", x=noise(1, LONG, 2), S=[1], E=[3])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat(axis):
    holds(
        rules.concat_upright,
        f"Concat<axis={axis}>(x, K, z)",
        x=noise(2, 3, LONG),
        K=noise(2, 3, LONG),
        z=noise(2, 3, LONG, seed=1),
    )
    declines(rules.concat_upright, f"Concat<axis={axis}>(x, x)", x=noise(2, 3, 9))


@pytest.mark.parametrize(("before", "after"), [((1, 3, 96, 96), [1, 3, -1]), ((2, 9, 9216), [2, 9, 96, 96])])
def test_reshape(before, after):
    holds(rules.reshape_in_whole_groups, "Reshape(x, S)", x=noise(*before), S=after)
    declines(rules.reshape_in_whole_groups, "Reshape(x, S)", x=noise(*before), S=[1, 1, -1])
    declines(rules.reshape_in_whole_groups, "Reshape(x, S)", "whole groups", x=noise(1, 16, 32, 32), S=[1, 16, -1])


@pytest.mark.parametrize(("start", "stop"), [(0, 100), (5, 8200), (100, 9000)])
def test_slice_as_split(start, stop):
    call, ends = "Slice(x, S, E, A, P)", {"S": [start], "E": [stop], "A": [2], "x": noise(1, 2, 8209)}
    assert holds(rules.slice_as_split, call, P=[1], **ends) == ["Split"]
    declines(rules.slice_as_split, call, "plain range", P=[2], **ends)
