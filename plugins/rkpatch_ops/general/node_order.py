"""The same nodes in another order, for compilers whose optimizer fails on the original order."""

from __future__ import annotations

import itertools
import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import rectangle
from rkpatch_ops.helpers.indexing import sliced
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import narrow, reshape

# YOLO's heads turn 16 bins for each side of a box into their expected value; exporters write that in two orders.
SHARES = "shares := Softmax(Transpose(bins := Reshape(x, _)))"
EXPECTATIONS = (f"mean := Conv({SHARES}, ...)", f"mean := Conv(Transpose({SHARES}), ...)")
DECODED = [f"Reshape({inner}, _)" for inner in EXPECTATIONS]


@rule(*(f"{cut}(boxes := {boxes}, ...)" for boxes in DECODED for cut in ("Slice", "Split")), *DECODED)
def box_sides_apart(
    op: Builder, node: Node, x: Value, bins: Value, shares: Value, mean: Value, boxes: Value | None = None
) -> list[Value]:
    """Decode each group of a box's sides from its own channels, picked by a Conv that no optimizer moves back.

    The anchors are reshaped to two axes for this, because some layers fail on rows of more than 8192.
    """
    axis, ranges = _ranges(node) if boxes else (1, [(0, bins.shape[1])])
    require(axis == 1 and is_box_head(boxes or node.output, bins, shares, mean), "it is not the expected value of bins")
    require_finite(node, x)
    batch, sides, count, anchors = bins.shape
    row, pieces = reshape(op, x, [batch, sides * count, 1, anchors]), []
    for start, stop in ranges:
        picked = op.Conv(row, np.eye(sides * count)[start * count : stop * count, :, None, None])
        image = op.Reshape(picked, [batch * (stop - start), count, *rectangle(anchors)])
        pieces.append(op.Reshape(op.like(mean.node, op.Softmax(image, axis=1)), [batch, stop - start, anchors]))
    return pieces


def is_box_head(boxes: Value, bins: Value, shares: Value, mean: Value) -> bool:
    """Whether the Softmax and the Conv both run over the bins of each side of each anchor's box."""
    if bins.rank != 4:
        return False
    (batch, sides, count, anchors), (weighed, weights) = bins.shape, mean.node.inputs[:2]
    return (
        boxes.shape == (batch, sides, anchors)
        and weights.shape == (1, count, 1, 1)
        and weighed.shape == (batch, count, sides, anchors)
        and shares.shape[shares.node.arg("axis")] == count
    )


@rule("Slice(Reshape(x, _), ...)", "Split(Reshape(x, _), ...)")
def cut_before_reshape(op: Builder, node: Node, x: Value) -> list[Value]:
    """Cut first and reshape each piece, where the cut falls between whole rows of one of the first tensor's axes."""
    (axis, ranges), whole = _ranges(node), node.inputs[0]
    outer, length = math.prod(whole.shape[:axis]), whole.shape[axis]
    source = next((k for k, size in enumerate(x.shape) if size > 1 and math.prod(x.shape[:k]) == outer), 0)
    rows = x.shape[source]
    is_whole = math.prod(x.shape[:source]) == outer and all(end * rows % length == 0 for ends in ranges for end in ends)
    require(is_whole, "the cut falls inside a row")
    pieces = (narrow(op, x, source, start * rows // length, stop * rows // length) for start, stop in ranges)
    return [reshape(op, piece, output.shape) for piece, output in zip(pieces, node.outputs)]


def _ranges(node: Node) -> tuple[int, list[tuple[int, int]]]:
    """The axis of a Split or a Slice, and the range of each output along it."""
    if node.op == "Split":
        axis = node.arg("axis") % node.inputs[0].rank
        return axis, list(itertools.pairwise([0, *itertools.accumulate(y.shape[axis] for y in node.outputs)]))
    require(len(node.arg("starts")) == 1 and node.arg("steps", [1]) == [1], "it is not one plain range")
    ((axis, kept),) = sliced(node).items()
    return axis, [(kept.start, kept.stop)]


@rule("MatMul(v, turned := Transpose(p))")
def product_transposed_last(op: Builder, node: Node, v: Value, turned: Value, p: Value) -> Value:
    """V P^T = (P V^T)^T"""
    swap = [*range(p.rank - 2), p.rank - 1, p.rank - 2]
    require(v.rank == p.rank and turned.node.arg("perm") == swap, "it is not a product with a transposed matrix")
    return op.Transpose(p @ op.Transpose(v, perm=swap), perm=swap)


@rule("Gemm(scaled := Mul(_, _), ...)", "Gemm(Reshape(scaled := Mul(_, _), _), ...)")
def rows_scaled_last(op: Builder, node: Node, scaled: Value) -> Value:
    """(m * X) W + b = m * (X W) + b, for a constant m with one number for each row."""
    x, factor = sorted(scaled.node.inputs, key=lambda value: value.is_constant)
    rows, width = node.inputs[0].shape
    is_by_row = (
        x.shape == scaled.shape and x.shape[-1] == width and factor.shape[-1:] == (1,) and not node.arg("transA")
    )
    require(is_by_row, "it does not scale rows")
    column = np.broadcast_to(factor.values, [*x.shape[:-1], 1]).reshape(rows, 1)
    y = op.like(node, reshape(op, x, [rows, width]), node.inputs[1], None) * column
    return y + op.Mul(bias, node.arg("beta")) if (bias := node.input("C")) else y
