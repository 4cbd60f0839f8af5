import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.formulas import declines, holds, noise
from rkpatch_ops.long_axes import signals as rules

LONG = 8209


@settings(max_examples=15)
@given(st.sampled_from(["MaxPool", "AveragePool", "Conv"]), st.integers(1, 5), st.integers(1, 3), st.data())
def test_windows(kind, kernel, stride, data):
    pads = [data.draw(st.integers(0, kernel - 1)) for _ in range(2)]
    extra = {"MaxPool": f", ceil_mode={data.draw(st.integers(0, 1)) * (stride <= kernel and not pads[1])}", "AveragePool": f", count_include_pad={data.draw(st.integers(0, 1))}", "Conv": ", dilations=[2]"}[kind]  # fmt: skip
    call = f"{kind}<kernel_shape=[{kernel}], strides=[{stride}], pads={pads}{extra}>({'x, W, B' if kind == 'Conv' else 'x'})"
    assert (
        holds(rules.window_by_stretches, call, x=noise(1, 2, LONG), W=noise(3, 2, kernel), B=noise(3)).count(kind) > 1
    )


@pytest.mark.parametrize(("shape", "kernel"), [((1, 2, 1, LONG), [1, 3]), ((1, 2, LONG, 4), [3, 2])])
def test_windows_in_four_axes(shape, kernel):
    holds(rules.window_by_stretches, f"MaxPool<kernel_shape={kernel}>(x)", x=noise(*shape))


@pytest.mark.parametrize("kind", ["GlobalMaxPool", "GlobalAveragePool"])
def test_global_pools(kind):
    holds(rules.global_pool_by_stretches, f"{kind}(x)", x=noise(2, 3, LONG) + 1)
    declines(rules.global_pool_by_stretches, f"{kind}(x)", x=noise(2, 3, 100))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("frame", ["half_pixel", "asymmetric"])
def test_resize(mode, frame):
    call = f'Resize<mode="{mode}", coordinate_transformation_mode="{frame}">(x, "", S)'
    holds(rules.resize_by_stretches, call, x=noise(1, 2, LONG), S=[1.0, 1.0, 2.0])
    declines(rules.resize_by_stretches, call, "whole scales", x=noise(1, 2, LONG), S=[1.0, 1.0, 1.5])


def test_windows_decline():
    declines(rules.window_by_stretches, "MaxPool<kernel_shape=[3]>(x)", x=noise(1, 2, 100))
    declines(
        rules.window_by_stretches,
        "AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1>(x)",
        "hang over",
        x=noise(1, 2, LONG),
    )


@pytest.mark.parametrize("kind", ["ReduceMean", "ReduceSum"])
@pytest.mark.parametrize(("shape", "axis"), [((2, 3, LONG), -1), ((1, LONG, 3), 1), ((2, LONG, 2, 2), 1)])
def test_long_means(kind, shape, axis):
    made = holds(rules.long_mean_as_pool, f"{kind}<keepdims=0>(x, A)", x=noise(*shape) + 1, A=[axis])
    assert "GlobalAveragePool" in made
    declines(rules.long_mean_as_pool, f"{kind}(x, A)", x=noise(*shape), A=[0])
