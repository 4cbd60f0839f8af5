"""Operators that kept their spelling from one opset to the next, and changed their meaning."""

from __future__ import annotations

import math

from rkpatch import Builder, Node, Value, rule


def crosses(op: Builder, node: Node, change: int) -> bool:
    return (node.opset < change) != (op.opset < change)


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax_across_13(op: Builder, node: Node) -> Value | None:
    """Before opset 13 these work on all axes from `axis` on; since then on that one. On the last axis, both agree."""
    if not crosses(op, node, 13):
        return None
    (x,) = node.inputs
    axis, last = node.arg("axis") % x.rank, x.rank - 1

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
