"""Give an operator that works along one axis the rank and the axis that an NPU supports."""

from __future__ import annotations

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import (
    SOFTMAXES,
    along,
    four_dimensions,
)
from rkpatch_ops.helpers.layout import reshape, transpose


@rule(*SOFTMAXES, "LpNormalization", "CumSum", "ArgMax", "ArgMin")
def axis_in_four_dimensions(op: Builder, node: Node) -> Value | None:
    """The same operator on a view with four dimensions."""
    x = node.inputs[0]
    if x.rank == 4 or op.needs_respelling(node):
        return None
    require(x.size > 0, "its input is empty")
    shape, axis = four_dimensions(x, along(node))
    return reshape(op, op.like(node, reshape(op, x, shape), axis=axis), node.output.shape)


@rule(*SOFTMAXES, "LpNormalization", "CumSum", "TopK")
def axis_moved_last(op: Builder, node: Node) -> list[Value] | None:
    """The same operator along the last axis, between two Transposes."""
    x, axes = node.inputs[0], along(node)
    if axes[-1] == x.rank - 1 or op.needs_respelling(node):
        return None
    swap = list(range(x.rank))
    swap[axes[0]], swap[-1] = swap[-1], swap[axes[0]]
    results = op.like_all(node, transpose(op, x, swap), axis=x.rank - 1)
    return [transpose(op, result, swap) for result in results]
