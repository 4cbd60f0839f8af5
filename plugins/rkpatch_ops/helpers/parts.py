"""Views and parts of a tensor that has an axis longer than an NPU's registers hold."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from rkpatch import Builder, Node, Value, bounds, require
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS

MAX_PARTS = 64
MAX_BATCH = 64  # a compiler repeats a layer's commands for each sample
ALIGNMENT = 16  # channels that an NPU keeps together
LONGEST_PART = LONG_AXIS - ALIGNMENT  # some layers hold a little less than their registers


def fenced(op: Builder, x: Value) -> Value:
    """x, through a depthwise Conv that changes nothing. A compiler moves no Reshape or Transpose across its window."""
    require(x.dtype == np.float32, f"a Conv cannot pass on {x.dtype}")
    if x.is_constant:
        return x
    require(x.shape[1] <= 2 * LONG_AXIS, f"no Conv has more than {2 * LONG_AXIS} groups")
    known = bounds(x)  # along an axis of one element, the other taps read only pads
    is_safe = 1 in x.shape[2:] or known.may_be_nan or not known.may_be_infinite
    require(is_safe, f"{x.name} may be infinite, and a product with 0 would spread that")
    kernel, channels = [3, 1] if x.shape[2] == 1 else [1, 3], x.shape[1]
    weights = np.tile(np.reshape([0.0, 1.0, 0.0], kernel), [channels, 1, 1, 1])
    return op.Conv(x, weights, group=channels, kernel_shape=kernel, pads=[side // 2 for side in kernel] * 2)


def is_fence(node: Node | None) -> bool:
    if node is None or node.kind != "Conv" or len(node.reads) > 2 or not node.inputs[1].is_constant:
        return False
    weights = node.inputs[1]
    is_window = weights.shape[1:] in ((1, 1, 3), (1, 3, 1)) and node.inputs[0].known_shape == node.output.known_shape
    return is_window and bool((weights.values.reshape(-1, 3) == [0, 1, 0]).all()) and max(node.arg("pads", [0])) == 1


def fenced_view(op: Builder, x: Value, shape: Sequence[int]) -> Value:
    """A Reshape to four axes that a compiler does not undo."""
    is_fenced = tuple(shape) == x.shape and x.producer is not None and x.producer.op == "Conv"
    return x if is_fenced else fenced(op, reshape(op, x, shape))


def fenced_in_place(op: Builder, x: Value) -> Value:
    """x in its own shape, fenced in the four axes that a compiler gives it."""
    require(2 <= x.rank <= 4, "a Conv cannot pass on so few or so many axes")
    image = x.shape if x.rank == 4 else [math.prod(x.shape[:-2]), x.shape[-2], 1, x.shape[-1]]
    return reshape(op, fenced(op, reshape(op, x, image)), x.shape)


def stretches(length: int, longest: int = LONGEST_PART) -> list[tuple[int, int]]:
    """The start and stop of as few parts as will do, of nearly one length."""
    require(longest > 0, "one element's share is already too long")
    count = math.ceil(length / longest)
    require(count <= MAX_PARTS, f"it would take more than {MAX_PARTS} parts")
    step = math.ceil(length / count)
    step = min(step + -step % ALIGNMENT, longest) if step > ALIGNMENT < longest // 8 else step
    return list(itertools.pairwise([*range(0, length, step), length]))


def cut_up(op: Builder, x: Value, axis: int, longest: int = LONGEST_PART) -> list[Value]:
    sizes = [stop - start for start, stop in stretches(x.shape[axis], longest)]
    return [x] if len(sizes) == 1 else op.Split(x, sizes, axis=axis)
