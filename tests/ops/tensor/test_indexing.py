import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.tensor import gather, scatter, slicing
from support import dims, ops_of

shapes = st.lists(st.integers(1, 4), min_size=1, max_size=4)
seeds = st.integers(0, 999).map(np.random.default_rng)
reductions = st.sampled_from(["none", "add", "mul", "max", "min"])
COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def check(rule, call, result, constants=(), fed=(), opset=19, to=None):
    """Hold a rule to `result`, which NumPy computed from the same arrays."""
    constants, fed = dict(constants), dict(fed)
    results = result if isinstance(result, list) else [result]

    def declare(name, array):
        return f"{array.dtype.name.replace('float32', 'float')}{dims(array.shape)} {name}"

    inputs = ", ".join(declare(*item) for item in fed.items())
    names = [f"y{index}" for index in range(len(results))]
    text = f"({inputs}) => ({', '.join(map(declare, names, results))}) {{ {', '.join(names)} = {call} }}"
    return check_rule(rule, make_model(text, opset, **constants), inputs=fed, expected=lambda **_: results, opset=to)


def floats(shape, rng=None):
    return (rng or np.random.default_rng(0)).uniform(-2, 2, shape).astype(np.float32)


def either(is_constant, fed, **arrays):
    return {"constants": arrays, "fed": fed} if is_constant else {"fed": fed | arrays}


@pytest.mark.parametrize("rule", [gather.gather_as_slices, gather.gather_as_product, gather.indices_from_zero])
@given(shape=shapes, picked=st.lists(st.integers(1, 3), max_size=2), rng=seeds)
def test_gather_with_constant_indices(rule, shape, picked, rng):
    x, axis = floats(shape), rng.integers(-len(shape), len(shape))
    i = np.array(rng.integers(-shape[axis], shape[axis], picked))
    i.flat[0] = -1
    check(rule, f"Gather<axis={axis}>(x, i)", np.take(x, i, axis), {"i": i}, {"x": x})


@pytest.mark.parametrize("axis", [0, 2, -1])
def test_gather_in_four_axes(axis):
    x, i = floats([2, 3, 2, 3, 2]), np.array([[1, 0], [-1, 1]])
    check(gather.gather_in_four_axes, f"Gather<axis={axis}>(x, i)", np.take(x, i, axis), fed={"x": x, "i": i})


def test_int64_indices():
    x, i = floats([3, 2]), np.int32([[2], [0]])
    check(gather.int64_indices, "GatherND(x, i)", x[[2, 0]], fed={"x": x, "i": i}, opset=29, to=13)


def element_indices(shape, rng, is_uniform):
    """An axis, indices along it, and the same as NumPy's index."""
    axis = rng.integers(-len(shape), len(shape))
    sizes = list(shape) if is_uniform else [rng.integers(1, size + 1) for size in shape]
    sizes[axis] = rng.integers(1, 4)
    grid = list(np.indices(sizes))
    i = rng.integers(-shape[axis], shape[axis], sizes)
    grid[axis] = i = i.ravel()[grid[axis]] if is_uniform else i
    return axis, i, tuple(grid)


@given(shapes, seeds, st.booleans(), st.booleans())
def test_gather_elements(shape, rng, is_uniform, is_constant):
    x, (axis, i, where) = floats(shape), element_indices(shape, rng, is_uniform)
    call = f"GatherElements<axis={axis}>(x, i)"
    check(gather.gather_elements_as_gather, call, x[where], **either(is_constant, {"x": x}, i=i))


@given(shapes, seeds, st.booleans())
def test_gather_nd(shape, rng, is_constant):
    batch = rng.integers(len(shape))
    lengths = np.array(shape[batch : rng.integers(batch + 1, len(shape) + 1)])
    x, i = floats(shape), rng.integers(-lengths, lengths, [*shape[:batch], 3, len(lengths)])
    y = x[(*np.indices(i.shape[:-1])[:batch], *np.moveaxis(i, -1, 0))]
    call = f"GatherND<batch_dims={batch}>(x, i)"
    check(gather.gather_nd_as_gather, call, y, **either(is_constant, {"x": x}, i=i), to=11)


def scattered(x, where, u, reduction):
    y = x.copy()
    if reduction == "none":
        y[where] = u
    elif reduction == "mean":
        y = scattered(x, where, u, "add") / scattered(np.ones_like(x), where, 1, "add")
    else:
        COMBINE[reduction].at(y, where, u)
    return y


def check_scatter(rule, kind, shape, rng, reduction, is_constant, **options):
    x = floats(shape)
    if kind == "ND":
        lengths = np.array(shape[: rng.integers(1, len(shape) + 1)])
        i = rng.integers(-lengths, lengths, [2, 3, len(lengths)])
        attribute, where = "", tuple(np.moveaxis(i, -1, 0))
    else:
        axis, i, where = element_indices(shape, rng, is_uniform=False)
        attribute = f"axis={axis}, "
    u = floats(x[where].shape, rng)
    call, y = f'Scatter{kind}<{attribute}reduction="{reduction}">(x, i, u)', scattered(x, where, u, reduction)
    check(rule, call, y, **either(is_constant, {"x": x, "u": u}, i=i), **options)


@given(st.sampled_from(["ND", "Elements"]), shapes, seeds, reductions)
def test_scatter_as_gather(kind, shape, rng, reduction):
    check_scatter(scatter.scatter_as_gather, kind, shape, rng, reduction, True)


@given(shapes, seeds, reductions, st.booleans())
def test_scatter_with_any_indices(shape, rng, reduction, is_constant):
    check_scatter(scatter.scatter_elements_as_nd, "Elements", shape, rng, reduction, is_constant)
    check_scatter(scatter.scatter_as_mask, "ND", shape, rng, reduction, is_constant, to=11)


@given(st.sampled_from(["ND", "Elements"]), shapes, seeds, st.booleans())
def test_scatter_mean(kind, shape, rng, is_constant):
    check_scatter(scatter.scatter_mean_as_sums, kind, shape, rng, "mean", is_constant, opset=29, to=19)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=3), seeds, reductions)
def test_assignment_to_a_slice(shape, rng, reduction):
    grid = [rng.permutation(size)[: rng.integers(1, size + 1)] for size in shape[: rng.integers(1, 4)]]
    where = tuple(np.meshgrid(*grid, indexing="ij"))
    x = floats(shape)
    u = floats(x[where].shape, rng)
    call, y = f'ScatterND<reduction="{reduction}">(x, i, u)', scattered(x, where, u, reduction)
    check(scatter.scatter_as_slices, call, y, {"i": np.stack(where, -1)}, {"x": x, "u": u})


def test_scatter_of_whole_columns():
    x, u, i = floats([2, 5]), floats([2, 2]) + 1, np.array([[1, 2], [1, -3]])
    y = scattered(x, (slice(None), [1, 2]), u, "none")
    model = check(scatter.scatter_as_slices, "ScatterElements<axis=1>(x, i, u)", y, {"i": i}, {"x": x, "u": u})
    assert ops_of(model) == ["Slice", "Slice", "Concat"]


@given(st.permutations([0, 1]), st.lists(st.integers(1, 3), min_size=3, max_size=3), st.booleans())
def test_reverse_sequence(axes, lengths, is_constant):
    x = floats([3, 3, 2])
    y = x.copy()
    for line, length in zip(np.moveaxis(y, axes[0], 0), lengths):
        line[:length] = line[:length][::-1].copy()
    call = f"ReverseSequence<batch_axis={axes[0]}, time_axis={axes[1]}>(x, n)"
    check(gather.reverse_sequence, call, y, **either(is_constant, {"x": x}, n=np.array(lengths)))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("x", [np.array([[0, 3, -1], [9, -4, -5]]), np.float32([[0, 3, -1], [9, -4, -5]])])
def test_one_hot(x, axis):
    y = np.moveaxis(np.float32([[2, 7, 7, 7], [7, 7, 7, 2], [7] * 4])[[[0, 1, 1], [2, 0, 2]]], -1, axis)
    check(gather.one_hot, f"OneHot<axis={axis}>(x, d, v)", y, {"d": 4.0, "v": [7.0, 2.0]}, {"x": x})


@given(st.integers(-3, 3), st.booleans(), st.booleans())
def test_triangle(k, upper, is_constant):
    x = floats([2, 3, 4])
    y = (np.triu if upper else np.tril)(x, k)
    check(gather.triangle, f"Trilu<upper={upper:d}>(x, k)", y, **either(is_constant, {"x": x}, k=np.array(k)), to=11)


def test_compress_and_eye():
    x, keep = floats([3, 4]), np.array([True, False, True])
    check(gather.compress_as_gather, "Compress<axis=-1>(x, c)", x[:, [0, 2]], {"c": keep}, {"x": x})
    check(gather.compress_as_gather, "Compress(x, c)", x.ravel()[[0, 2]], {"c": keep}, {"x": x})
    check(gather.eye_like, "EyeLike<k=1>(x)", np.eye(3, 4, 1, np.float32), fed={"x": x})


@pytest.mark.parametrize("rule", [slicing.slice_in_four_axes, slicing.slice_as_gather, slicing.slice_axis_by_axis])
@given(
    st.sampled_from([(0, 9, 2), (-1, -9, -1), (3, 0, -2), (-2, 9, 3), (9, 1, -1)]),
    st.integers(-5, -2),
    st.integers(0, 2),
)
def test_slice(rule, cut, axis, start):
    x = floats([4, 5, 4, 4, 3])
    y = np.take(x, range(x.shape[axis])[slice(*cut)], axis)[..., start:]
    arguments = dict(zip("set", zip(cut, (start, 3, 1))))
    check(rule, "Slice(x, s, e, a, t)", y, {k: list(v) for k, v in arguments.items()} | {"a": [axis, 4]}, {"x": x})


@pytest.mark.parametrize("rule", [slicing.split_with_sizes, slicing.split_as_slices])
def test_split(rule):
    x = floats([2, 7])
    check(rule, "Split<axis=-1, num_outputs=3>(x)", np.split(x, [3, 6], 1), fed={"x": x})


@pytest.mark.parametrize("cut", ["a, b = Split<axis=1>(x, s)", "b = Slice(x, one, end, one)"])
def test_arithmetic_before_cut(cut):
    text = f"(float[2,3] x) => (float[2,2] y) {{ {cut} y = Mul(k, b) }}"
    cuts = {"s": [1, 2], "one": [1], "end": [3]}
    assert ops_of(check_rule(slicing.arithmetic_before_cut, make_model(text, k=3.0, **cuts)))[0] == "Mul"
    check_declines(slicing.arithmetic_before_cut, make_model(text, k=[3.0, 1.0], **cuts))


def test_concat():
    x = floats([2, 1, 2, 3, 2])
    check(slicing.concat_in_four_axes, "Concat<axis=-2>(x, x)", np.concatenate([x, x], -2), fed={"x": x})
    check(slicing.concat_without_empty_parts, "Concat<axis=0>(z, x)", x, {"z": x[:0]}, {"x": x})


@pytest.mark.parametrize("rule", [slicing.expand_as_concat, slicing.expand_as_product])
@given(shape=shapes, rng=seeds)
def test_expand(rule, shape, rng):
    x = floats([rng.choice([1, size]) for size in shape[rng.integers(2) :]])
    check(rule, "Expand(x, s)", np.broadcast_to(x, shape), {"s": shape}, {"x": x})


@pytest.mark.parametrize("fill", ["", "<value=float[1] {2.5}>"])
def test_a_large_fill(fill):
    text = f"(float[1,1] x) => (y) {{ z = ConstantOfShape{fill}(s) y = Add(x, z) }}"
    wanted = np.full((3000, 2000), 2.5 if fill else 0, "float32")
    check_rule(slicing.fill_as_expand, make_model(text, s=[3000, 2000]), expected=lambda x: x + wanted)
    check_declines(slicing.fill_as_expand, "(int64[2] s) => (y) { y = ConstantOfShape(s) }")


def test_reshaping_and_dropout():
    x = floats([2, 1, 3])
    check(slicing.as_reshape, "Flatten<axis=2>(x)", x.reshape(2, 3), fed={"x": x})
    check(slicing.as_reshape, "Squeeze(x)", x.reshape(2, 3), fed={"x": x})
    check(slicing.no_dropout, "Dropout(x, r)", [x, x == x], {"r": 0.5}, {"x": x})


@pytest.mark.parametrize(
    ("rule", "call", "because"),
    [
        (gather.gather_as_slices, "Gather(x, many)", "more than 64 slices"),
        (gather.gather_as_product, "Gather(x, many)", "the matrix would have"),
        (gather.gather_as_slices, "Gather(x, i)", ""),
        (gather.indices_from_zero, "Gather(x, many)", ""),
        (gather.compress_as_gather, "Compress(x, c)", "not a constant"),
        (gather.one_hot, "OneHot(x, n, two)", "not a constant"),
        (scatter.scatter_as_slices, "ScatterElements(x, many, u)", "indices repeat"),
        (scatter.scatter_as_gather, 'ScatterElements<reduction="add">(x, many, u)', "more than 64 updates"),
        (scatter.scatter_as_mask, "ScatterND(x, i, u)", "the mask would have"),
        (slicing.slice_as_gather, "Slice(x, zero, end, zero, step)", "more than 4096 positions"),
        (slicing.expand_as_concat, "Expand(n, end)", "more than 64 copies"),
        (slicing.no_dropout, "Dropout(x, half, yes)", "training mode"),
    ],
)
def test_declines(rule, call, because):
    text = f"(float[50000] x, int64[100,1] i, float[100] u, bool[4] c, int64 n) => (y) {{ y = {call} }}"
    constants = {"many": [0] * 100, "two": [0.0, 1.0], "zero": [0], "end": [50000], "step": [2], "half": 0.5}
    check_declines(rule, make_model(text, **constants, yes=True), because)


def test_range_as_gather():
    text = "(float[2,{},4] x) => (float[2,N,1] y) {{ y = Slice(x, a, b, c) }}"
    bounds = {"a": [1, -1], "b": [10**6, 4], "c": [1, 2]}
    assert {
        node.op_type for node in check_rule(slicing.range_as_gather, make_model(text.format(5), **bounds)).graph.node
    } == {"Gather"}
    check_declines(slicing.range_as_gather, make_model(text.format(10**5), **bounds), "positions")
