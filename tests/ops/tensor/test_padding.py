import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from graphs.formulas import declines, holds, noise
from graphs.windows import single
from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_ops.tensor import padding, space_depth
from support import ops_of

MODES = st.sampled_from(["constant", "reflect", "edge", "wrap"])
SHAPES = st.lists(st.integers(3, 5), min_size=1, max_size=5)
FILLERS = st.sampled_from([None, np.float32(1.5), "float"])


@given(SHAPES, MODES, FILLERS, st.data())
def test_pads(shape, mode, filler, data):
    pads = np.array([data.draw(st.integers(0, 2)) for _ in shape * 2])
    check_rule(padding.pad_by_concatenation, single("Pad", shape, pads, filler, mode=mode), opset=11)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_negative_pads_and_axes(mode):
    model = single("Pad", [2, 5, 6], np.array([-1, 2, 2, -2]), np.float32(3), np.array([-1, 1]), mode=mode)
    check_rule(padding.crop_before_pad, model)
    check_rule(padding.pad_every_axis, model, opset=11)


@pytest.mark.parametrize(
    ("shape", "pads"),
    [([5], [1, 2]), ([3, 4], [0, 1, 0, 2]), ([3, 4], [1, 1, 0, 2]), ([2, 3, 4], [0, 1, 1, 0, 0, 2])],
)
def test_pad_as_picture(shape, pads):
    check_rule(padding.pad_as_picture, single("Pad", shape, np.array(pads), mode="reflect"))
    check_rule(padding.pad_as_picture, single("Pad", shape, opset=9, pads=pads, value=2.0))


@given(SHAPES, st.data())
def test_center_crop_pad(shape, data):
    axes = data.draw(st.lists(st.integers(-len(shape), -1), min_size=1, unique=True))
    lengths = np.array([data.draw(st.integers(1, 8)) for _ in axes])
    check_rule(padding.center_crop_pad, single("CenterCropPad", shape, lengths, axes=axes), opset=11)


@given(st.lists(st.sampled_from([1, 2, 3, 37]), min_size=1, max_size=3))
def test_tile(repeats):
    check_rule(padding.tile_by_concatenation, single("Tile", [2, 1, 3][: len(repeats)], np.array(repeats)))


@pytest.mark.parametrize("rule", [space_depth.blocks_by_convolution, space_depth.blocks_by_transpose])
@pytest.mark.parametrize("op", ["SpaceToDepth", "DepthToSpace"])
@pytest.mark.parametrize(("mode", "block"), [("DCR", 3), ("CRD", 2)])
def test_blocks(rule, op, mode, block):
    check_rule(rule, single(op, [2, 2 * block**2, 6, 12], opset=28, blocksize=block, mode=mode), opset=11)


@given(st.sampled_from([space_depth.step_as_stride, space_depth.step_as_axis]), st.data())
def test_steps(rule, data):
    axes = [2, -1] if rule is space_depth.step_as_stride else [0, 2]
    starts, ends, steps = ([data.draw(st.integers(*span)) for _ in axes] for span in ((0, 4), (5, 12), (1, 4)))
    assume(max(steps) > 1)
    result = check_rule(rule, single("Slice", [7, 2, 9, 8], *map(np.array, (starts, ends, axes, steps))))
    assert rule is space_depth.step_as_axis or "Conv" in ops_of(result)


@pytest.mark.parametrize(("outer", "start", "stop"), [([], 0, 30), ([2], 7, 8999), ([2, 3, 2], 8990, 9000)])
def test_long_slices(outer, start, stop):
    check_rule(space_depth.long_slice_by_rows, single("Slice", [*outer, 9000], *map(np.array, ([start], [stop], [-1]))))


def test_declines():
    check_declines(padding.crop_before_pad, single("Pad", [4], np.array([-4, 2])), "whole axis")
    check_declines(padding.pad_as_picture, single("Pad", [2, 3, 4], np.array([1, 0, 0, 0, 0, 0])))
    check_declines(padding.tile_by_concatenation, single("Tile", [4], np.array([0])), "at least once")
    check_declines(space_depth.blocks_by_convolution, single("SpaceToDepth", [1, 256, 2, 2], blocksize=2), "channels")
    check_declines(space_depth.blocks_by_convolution, single("SpaceToDepth", "int32[1,1,2,2]", blocksize=2), "int32")
    check_declines(space_depth.step_as_axis, single("Slice", [4], *map(np.array, ([3], [0], [0], [-1]))))


def test_pad_into_pool():
    def pooled(pads, value=0.0, attributes=""):
        text = f"(float[1,2,5,6] x) => (float[N,C,H,W] y) {{ t = Pad(x, p, v) y = AveragePool<kernel_shape=[3,3]{attributes}>(t) }}"
        return make_model(text, p=pads, v=value)

    assert len(check_rule(padding.pad_into_pool, pooled([0, 0, 1, 2, 0, 0, 0, 1])).graph.node) == 1
    check_declines(padding.pad_into_pool, pooled([0, 0, 1, 1] * 2, 1.0), "zeros")
    check_declines(padding.pad_into_pool, pooled([0, 1, 1, 1] * 2), "channels")
    check_declines(padding.pad_into_pool, pooled([0, 0, 3, 1] * 2), "as long as")
    check_declines(padding.pad_into_pool, pooled([0, 0, 1, 1] * 2, attributes=", pads=[1,1,1,1]"), "of its own")


@pytest.mark.parametrize("window", ["", "<pads=[1,0,2,1], strides=[2,1]>", '<auto_pad="SAME_UPPER", strides=[2,2]>'])
def test_pad_into_convolution(window):
    body, tensors = f"t = Pad(x, P, V) y = Conv{window}(t, W)", {"x": noise(1, 2, 6, 7), "W": noise(3, 2, 3, 2)}
    assert holds(padding.pad_into_convolution, body, P=[0, 0, 1, 0, 0, 0, 2, 3], V=0.0, **tensors) == ["Conv"]
    declines(padding.pad_into_convolution, body, "zeros", P=[0, 0, 1, 0, 0, 0, 2, 3], V=1.0, **tensors)
    declines(padding.pad_into_convolution, body, "crops", P=[0, 0, -1, 0, 0, 0, 2, 3], V=0.0, **tensors)
