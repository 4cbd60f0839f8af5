"""ArgMax, ArgMin, TopK and Hardmax: the largest elements and their indices."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import along
from rkpatch_ops.helpers.numeric import cast, require_signed


@rule("ArgMax", "ArgMin")
def last_index_from_first(op: Builder, node: Node) -> Value | None:
    """n - 1 - the first index in x reversed"""
    if not node.arg("select_last_index"):
        return None
    (x,), (axis,) = node.inputs, along(node)
    last = x.shape[axis] - 1
    backwards = op.Gather(x, np.arange(last, -1, -1), axis=axis)
    return last - op.like(node, backwards, select_last_index=None)


@rule("ArgMin")
def argmin_as_argmax(op: Builder, node: Node) -> Value:
    """argmax(-x)"""
    require_signed(node.inputs[0])
    return op.ArgMax(-node.inputs[0], **node.attrs)


@rule("TopK")
def top_one(op: Builder, node: Node) -> list[Value] | None:
    """The one largest element is a ReduceMax, and its place an ArgMax."""
    x, (axis,) = node.inputs[0], along(node)
    if node.output.shape[axis] != 1:
        return None
    which = "Max" if node.arg("largest", 1) else "Min"
    return [op.call(f"Reduce{which}", x, [axis]), op.call(f"Arg{which}", x, axis=axis)]


@rule("TopK")
def smallest_as_largest(op: Builder, node: Node) -> list[Value] | None:
    """The smallest of x are the largest of -x."""
    if node.arg("largest", 1):
        return None
    require_signed(node.inputs[0])
    values, indices = op.like(node, -node.inputs[0], largest=None)
    return [-values, indices]


@rule("Hardmax")
def hardmax(op: Builder, node: Node) -> Value | None:
    """1 where an element's place is argmax(x), else 0"""
    if op.needs_respelling(node):
        return None
    (x,), (axis, *others) = node.inputs, along(node)
    require(not others, "it works on several axes")
    places = np.arange(x.shape[axis]).reshape([-1] + [1] * (x.rank - 1 - axis))
    return cast(op, op.Equal(op.ArgMax(x, axis=axis), places), x.dtype)
