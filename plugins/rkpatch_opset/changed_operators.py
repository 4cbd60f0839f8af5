"""Operators that changed their meaning or their name from one opset to the next."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule

COORDINATES = "coordinate_transformation_mode"


def crosses(op: Builder, node: Node, change: int) -> bool:
    return (node.opset < change) != (op.opset < change)


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax_across_13(op: Builder, node: Node) -> Value | None:
    """Before opset 13 these work on all axes from `axis` on; since then on that one. On the last axis, both agree."""
    (x,) = node.inputs
    axis, last = node.arg("axis") % x.rank, x.rank - 1
    if not crosses(op, node, 13) and (node.opset >= 13 or axis == last):
        return None

    def along(value: Value, axis: int) -> Value:
        return op.at(op.opset).call(node.op, value, axis=axis)

    if axis == last:
        return along(x, last)
    if node.opset < 13:
        return op.Reshape(along(op.Reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])]), axis), x.shape)
    swap = [{axis: last, last: axis}.get(index, index) for index in range(x.rank)]
    return op.Transpose(along(op.Transpose(x, perm=swap), last), perm=swap)


@rule("GridSample")
def grid_sample_across_20(op: Builder, node: Node) -> Value | None:
    """Opset 20 calls the modes `bilinear` and `bicubic` `linear` and `cubic`."""
    if not crosses(op, node, 20) or node.inputs[0].rank != 4:
        return None
    mode = node.arg("mode").removeprefix("bi")
    mode = f"bi{mode}" if op.opset < 20 and mode != "nearest" else mode
    return op.at(max(op.opset, 16)).GridSample(*node.inputs, **(node.attrs | {"mode": mode}))


@rule("Scatter", "ScatterElements")
def scatter_across_11(op: Builder, node: Node) -> Value | None:
    """Opset 11 calls Scatter ScatterElements."""
    x, indices, updates = node.inputs
    if node.op == "Scatter":
        return op.ScatterElements(x, indices, updates, axis=node.arg("axis"))
    if not 9 <= op.opset < 11 or node.arg("reduction", "none") != "none":
        return None
    axis = node.arg("axis") % x.rank
    return op.at(9).Scatter(x, indices.values % x.shape[axis] if indices.is_constant else indices, updates, axis=axis)


@rule("BatchNormalization")
def batch_norm_across_9(op: Builder, node: Node) -> Value | None:
    """Without `spatial`, which opset 9 dropped, each element of a sample has statistics of its own."""
    if node.attrs.get("spatial", 1):
        return None
    x, *statistics = node.inputs
    require(len(node.writes) == 1, "it is in training mode")
    if all(value.size == x.shape[1] for value in statistics):  # MXNet's exporter wrote spatial=0 for the usual kind
        return op.BatchNormalization(x, *(op.Reshape(v, [-1]) for v in statistics), epsilon=node.arg("epsilon"))
    scale, bias, mean, variance = statistics
    gain = scale / op.Sqrt(variance + node.arg("epsilon"))
    return x * gain + (bias - mean * gain)


@rule("Max", "Mean", "Min", "Sum")
def expand_before_8(op: Builder, node: Node) -> Value | None:
    """Before opset 8 these do not broadcast: each input is first added to zeros of the result's shape."""
    if not op.opset < 8 <= node.opset or all(x.shape == node.output.shape for x in node.inputs):
        return None
    zeros = op.constant(np.zeros(node.output.shape), node.output.dtype)
    return op.call(node.op, *(x if x.shape == zeros.shape else x + zeros for x in node.inputs))


@rule("Upsample", "Resize")
def resize_since_11(op: Builder, node: Node) -> Value | None:
    """Upsample, and Resize before opset 11, are the later Resize with asymmetric coordinates."""
    if not 7 <= node.opset < 11 <= op.opset:
        return None
    mode, roundings = node.arg("mode").removeprefix("bi"), set()
    if node.op == "Resize" and mode == "nearest":
        roundings = {"ceil" if scale < 1 else "floor" for scale in node.arg("scales") if scale != 1}
    require(len(roundings) <= 1, "it rounds up on one axis and down on another")
    attrs = {"mode": mode, "nearest_mode": next(iter(roundings), "floor"), COORDINATES: "asymmetric"}
    return op.Resize(node.inputs[0], scales=node.input("scales") or node.arg("scales"), **attrs)


@rule("RoiAlign")
def roi_align_across_16(op: Builder, node: Node) -> Value | None:
    """Before opset 16 there is only `output_half_pixel`. `half_pixel` is that, with the boxes half a pixel back."""
    if not crosses(op, node, 16):
        return None
    x, boxes, batch_indices = node.inputs
    if node.opset < 16:
        return op.RoiAlign(x, boxes, batch_indices, **node.attrs, coordinate_transformation_mode="output_half_pixel")
    if node.arg(COORDINATES) == "half_pixel":
        sides = (boxes.values[:, 2:] - boxes.values[:, :2]) * node.arg("spatial_scale")
        require((sides >= 1).all(), "a box is smaller than a pixel, and would be enlarged")
        boxes -= 0.5 / node.arg("spatial_scale")
    attrs = {name: value for name, value in node.attrs.items() if name != COORDINATES}
    return op.at(10).RoiAlign(x, boxes, batch_indices, **attrs)
