"""Max and Min of two computed tensors, for chips that have neither."""

from __future__ import annotations

import math

from rkpatch import Builder, Node, Value, bounds, require, rule
from rkpatch_ops.helpers.axes import rectangle
from rkpatch_ops.helpers.infinities import keeping_infinity
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.numeric import is_float


@rule("Max(a, b)")
def max_as_pool(op: Builder, node: Node, a: Value, b: Value) -> Value | None:
    """A MaxPool over a and b as the two rows of an image."""
    y = node.output
    if not is_float(y) or not y.size:
        return None
    batch = y.shape[0] if y.rank > 1 else 1
    channels, width = (y.shape[1], math.prod(y.shape[2:])) if y.rank > 1 else (y.size, 1)
    if max(channels, width) > LONG_AXIS:
        width, channels = rectangle(channels * width)
    rows = [
        reshape(op, x if x.shape == y.shape else op.Expand(x, y.shape), [batch, channels, 1, width]) for x in (a, b)
    ]
    larger = keeping_infinity(lambda image: op.MaxPool(image, kernel_shape=[2, 1]), op.Concat(*rows, axis=2))
    return reshape(op, larger, y.shape)


@rule("Max(a, b)", "Min(a, b)")
def extremum_as_choice(op: Builder, node: Node, a: Value, b: Value) -> Value:
    """a where a > b, else b"""
    return op.Where(op.Greater(a, b) if node.op == "Max" else op.Less(a, b), a, b)


@rule("Max(a, b)", tolerance=2**-10)
def max_as_relu(op: Builder, node: Node, a: Value, b: Value) -> Value | None:
    """a + relu(b - a)

    Where b is larger, a cancels, and takes the digits of b with it unless a is small or positive.
    """
    if not is_float(a) or a.is_constant or b.is_constant:
        return None
    b, a = sorted((b, a), key=lambda x: bounds(x).low)
    require(bounds(a).is_finite and bounds(a).low >= -2, "both operands may be far below 0, where digits would cancel")
    return a + op.Relu(b - a)
