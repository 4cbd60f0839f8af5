"""Layout operators that many rules need. Each function makes a node only if the tensor changes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rkpatch import Builder, Value


def reshape(op: Builder, x: Value, shape: Sequence[int]) -> Value:
    return x if tuple(shape) == x.shape else op.Reshape(x, list(shape))


def transpose(op: Builder, x: Value, perm: Sequence[int]) -> Value:
    """A Transpose, or a Reshape if only axes of size 1 move."""
    moved = [axis for axis in perm if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(op, x, [x.shape[axis] for axis in perm])
    return op.Transpose(x, perm=perm)


def narrow(op: Builder, x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
    """x[start:stop:step] along one axis."""
    if range(x.shape[axis])[start:stop:step] == range(x.shape[axis]):
        return x
    return op.Slice(x, [start], [stop], [axis % x.rank], [step])


def join(op: Builder, parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)


def padded_slice(op: Builder, x: Value, axis: int, start: int, stop: int) -> Value:
    """x[start:stop] along one axis, with zeros where that is before the beginning or past the end."""
    before, after = max(-start, 0), max(stop - x.shape[axis], 0)
    if before or after:
        x = op.Pad(x, [amount if other == axis else 0 for amount in (before, after) for other in range(x.rank)])
    return narrow(op, x, axis, start + before, stop + before)


def resized(x: Value, axis: int, length: int) -> list[int]:
    """The shape of x with another length on one axis."""
    return [*x.shape[:axis], length, *x.shape[axis + 1 :]]


def on_axis(array: ArrayLike, axis: int, rank: int) -> np.ndarray:
    """A vector, shaped to broadcast along one axis."""
    return np.reshape(array, [-1] + [1] * (rank - axis - 1))


def pieces(op: Builder, x: Value, axis: int, count: int) -> list[Value]:
    """`count` equal parts of x along one axis."""
    return [x] if count == 1 else op.Split(x, axis=axis, outputs=count)
