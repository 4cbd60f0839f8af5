"""Element types that an operator, an opset or a chip does not support."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Node, Value, rule
from rkpatch_ops.helpers.numeric import cast

# These only move, choose or compare elements, so any type that holds the elements gives the same result.
CHOOSING = (
    "ArgMax", "ArgMin", "Clip", "Concat", "DepthToSpace", "Equal", "Expand", "Flatten", "Gather", "GatherElements",
    "GatherND", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "Max", "MaxPool", "Min", "Pad",
    "ReduceMax", "ReduceMin", "Relu", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "TopK",
    "Transpose", "Trilu", "Unsqueeze", "Where",
)  # fmt: skip
NARROW = {"bool", "int8", "uint8", "int16", "uint16", "float16", "bfloat16"}


@rule("Cast")
def idle_cast(op: Builder, node: Node) -> Value | None:
    """x, which has that type already."""
    (x,) = node.inputs
    return x if x.dtype == node.output.dtype else None


@rule("Cast(between := Cast(x))")
def one_cast(op: Builder, node: Node, between: Value, x: Value) -> Value | None:
    """One Cast for two, where the type in between holds every value of x."""
    is_rounded = x.dtype.itemsize == 8 and x.dtype.kind != between.dtype.kind  # NumPy calls int64 to float64 safe
    if is_rounded or not np.can_cast(x.dtype, between.dtype) or not {x.dtype.kind, node.output.dtype.kind} <= {*"biuf"}:
        return None
    return cast(op, x, node.output.dtype)


@rule(*CHOOSING)
def choose_in_float32(op: Builder, node: Node) -> list[Value] | None:
    """Cast to float32, which holds every value of a narrower type, do the same, and cast back."""
    first = int(node.op == "Where")
    narrow = node.inputs[first].dtype
    if narrow.name not in NARROW or (node.op in ("Gather", "GatherND") and node.inputs[0].is_constant):
        return None  # a table stays small
    wide = [op.Cast(x, to=np.float32) if x and x.dtype == narrow else x for x in node.inputs[first:]]
    pairs = zip(node.outputs, op.like_all(node, *node.inputs[:first], *wide))
    return [cast(op, new, old.dtype) if old else new for old, new in pairs]


@rule("ReduceSum")
def unsigned_sum_in_int64(op: Builder, node: Node) -> Value | None:
    """The sum of unsigned integers as int64, cast back. Both wrap around alike."""
    x = node.inputs[0]
    return op.Cast(op.like(node, op.Cast(x, to=np.int64)), to=x.dtype) if x.dtype.kind == "u" else None
