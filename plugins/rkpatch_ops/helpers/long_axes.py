"""Views and parts of a tensor that has an axis longer than an NPU's registers hold."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from rkpatch import Builder, Node, Value, require
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS

MAX_PARTS = 64
ALIGNMENT = 16  # channels that an NPU keeps together
LONGEST_PART = LONG_AXIS - ALIGNMENT  # some layers hold a little less than their registers


def fenced(op: Builder, node: Node, x: Value) -> Value:
    """x, through a depthwise Conv that changes nothing. A compiler moves no Reshape or Transpose across its window."""
    require(x.dtype == np.float32, f"a Conv cannot pass on {x.dtype}")
    if x.is_constant:
        return x
    if 1 not in x.shape[2:]:  # else the other taps read only pads
        require_finite(node, x)
    kernel, channels = [3, 1] if x.shape[2] == 1 else [1, 3], x.shape[1]
    weights = np.tile(np.reshape([0.0, 1.0, 0.0], kernel), [channels, 1, 1, 1])
    return op.Conv(x, weights, group=channels, kernel_shape=kernel, pads=[side // 2 for side in kernel] * 2)


def fenced_view(op: Builder, node: Node, x: Value, shape: Sequence[int]) -> Value:
    """A Reshape to four axes that a compiler does not undo."""
    return x if tuple(shape) == x.shape else fenced(op, node, reshape(op, x, shape))


def stretches(length: int, longest: int = LONGEST_PART) -> list[tuple[int, int]]:
    """The start and stop of as few parts as will do, of nearly one length."""
    count = math.ceil(length / longest)
    require(count <= MAX_PARTS, f"it would take more than {MAX_PARTS} parts")
    step = math.ceil(length / count)
    step = min(step + -step % ALIGNMENT, longest) if step > ALIGNMENT < longest // 8 else step
    return list(itertools.pairwise([*range(0, length, step), length]))


def cut_up(op: Builder, x: Value, axis: int, longest: int = LONGEST_PART) -> list[Value]:
    sizes = [stop - start for start, stop in stretches(x.shape[axis], longest)]
    return [x] if len(sizes) == 1 else op.Split(x, sizes, axis=axis)
