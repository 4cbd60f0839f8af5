"""Forms that compile and simulate well, and then fail on a board. Each has a twin that costs next to nothing."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Node, Value, rule
from rkpatch_ops.helpers.numeric import cast


@rule("Clip")
def write_minimum(op: Builder, node: Node) -> Value | None:
    """The same Clip, with the least value of its type as the minimum."""
    x, high = node.inputs[0], node.input("max")
    if node.input("min") or not high:
        return None
    return op.Clip(x, op.constant(_least(x.dtype), x.dtype), high)


def _least(dtype: np.dtype) -> float:
    """ONNX's default for the minimum, so that -infinity gives the same finite number as before."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min
    # The least float64 would keep the model from being narrowed to float32, and NumPy does not know bfloat16's.
    return float(np.finfo(dtype).min) if dtype.name in ("float16", "float32") else -np.inf


@rule("Equal")
def equal_in_int64(op: Builder, node: Node) -> Value | None:
    """The same comparison in int64, which holds every int32. A float would round large ones, such as a token's id."""
    if node.inputs[0].dtype != np.int32:
        return None
    return op.Equal(*(op.constant(x.values, np.int64) if x.is_constant else cast(op, x, np.int64) for x in node.inputs))
