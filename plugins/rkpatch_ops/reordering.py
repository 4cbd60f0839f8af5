"""The same nodes in another order, for optimisers that trip over the first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.layout import narrow, reshape

Cut = Callable[[Builder, Value, int, int, int], Value]  # takes a range along an axis

# YOLO's heads turn 16 bins for each side of a box into their expected value; exporters write that in two orders.
EXPECTATIONS = (
    "Conv(Softmax(Transpose(Reshape(x, _))), ...)",
    "Conv(Transpose(Softmax(Transpose(Reshape(x, _)))), ...)",
)


@rule(*(f"{cut}(Reshape({inner}, _), ...)" for inner in EXPECTATIONS for cut in ("Slice", "Split")))
def box_sides_apart(op: Builder, node: Node, x: Value) -> list[Value]:
    """Decode each group of a box's sides from its own channels, picked by a Conv that no optimiser moves back."""

    def by_convolution(op: Builder, value: Value, axis: int, start: int, stop: int) -> Value:
        require(axis == 1 and value.rank > 2, "the sides are not along the channels")
        batch, channels, *rest = value.shape
        row = reshape(op, value, [batch, channels, 1, math.prod(rest)])
        return reshape(op, op.Conv(row, np.eye(channels)[start:stop, :, None, None]), [batch, stop - start, *rest])

    return _cut_at(op, node, x, by_convolution)


@rule("Slice(Reshape(x, _), ...)", "Split(Reshape(x, _), ...)")
def cut_before_reshape(op: Builder, node: Node, x: Value) -> list[Value]:
    """Cut first, and reshape each piece."""
    return _cut_at(op, node, x, narrow)


def _cut_at(op: Builder, node: Node, source: Value, cut: Cut) -> list[Value]:
    whole = node.inputs[0]
    if node.op == "Split":
        axis = node.arg("axis") % whole.rank
        ranges = list(itertools.pairwise([0, *itertools.accumulate(piece.shape[axis] for piece in node.outputs)]))
    else:
        require(len(node.arg("starts")) == 1 and node.arg("steps", [1]) == [1], "it is not one plain range")
        axis = node.arg("axes", [0])[0] % whole.rank
        ranges = [slice(node.arg("starts")[0], node.arg("ends")[0]).indices(whole.shape[axis])[:2]]
    return [_piece(op, whole, source, cut, axis, start, stop) for start, stop in ranges]


def _piece(op: Builder, value: Value, source: Value, cut: Cut, axis: int, start: int, stop: int) -> Value:
    """value[start:stop] along an axis, computed from a piece of `source`."""
    node = value.producer
    if value is source or node is None:
        return cut(op, value, axis, start, stop)
    x = node.inputs[0]
    if node.op == "Reshape":
        outer, length = math.prod(value.shape[:axis]), value.shape[axis]
        inner = next((k for k, size in enumerate(x.shape) if size > 1 and math.prod(x.shape[:k]) == outer), 0)
        rows = x.shape[inner]
        is_whole = math.prod(x.shape[:inner]) == outer and not (start * rows % length or stop * rows % length)
        require(is_whole, "the cut falls inside a row")
        piece = _piece(op, x, source, cut, inner, start * rows // length, stop * rows // length)
        return reshape(op, piece, [*value.shape[:axis], stop - start, *value.shape[axis + 1 :]])
    if node.op == "Transpose":
        axis = node.arg("perm", range(x.rank)[::-1])[axis]
    elif node.op == "Softmax":
        worked = node.arg("axis") % x.rank
        require(axis < worked or (axis > worked and node.opset >= 13), "the cut is along the Softmax")
    else:
        is_pointwise = x.shape[2:] == value.shape[2:] and math.prod(node.inputs[1].shape[2:]) == 1
        require(axis != 1 and is_pointwise, "the Conv mixes what the cut parts")
    return op.like(node, _piece(op, x, source, cut, axis, start, stop))


@rule("MatMul(v, turned := Transpose(p))")
def product_transposed_last(op: Builder, node: Node, v: Value, turned: Value, p: Value) -> Value:
    """V P^T = (P V^T)^T"""
    swap = [*range(p.rank - 2), p.rank - 1, p.rank - 2]
    assert turned.producer is not None
    require(v.rank == p.rank and turned.producer.arg("perm") == swap, "it is not a product with a transposed matrix")
    return op.Transpose(p @ op.Transpose(v, perm=swap), perm=swap)


@rule("Gemm(scaled := Mul(_, _), ...)", "Gemm(Reshape(scaled := Mul(_, _), _), ...)")
def rows_scaled_last(op: Builder, node: Node, scaled: Value) -> Value:
    """(m * X) W + b = m * (X W) + b, for a constant m with one number for each row."""
    assert scaled.producer is not None
    x, factor = sorted(scaled.producer.inputs, key=lambda value: value.is_constant)
    rows, width = node.inputs[0].shape
    is_by_row = (
        x.shape == scaled.shape and x.shape[-1] == width and factor.shape[-1:] == (1,) and not node.arg("transA")
    )
    require(is_by_row, "it does not scale rows")
    column = np.broadcast_to(factor.values, [*x.shape[:-1], 1]).reshape(rows, 1)
    y = op.like(node, reshape(op, x, [rows, width]), node.inputs[1], None) * column
    return y + op.Mul(bias, node.arg("beta")) if (bias := node.input("C")) else y
