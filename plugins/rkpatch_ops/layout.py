"""Moves that several families need. Each makes no node where none is needed."""

from __future__ import annotations

from collections.abc import Sequence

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
