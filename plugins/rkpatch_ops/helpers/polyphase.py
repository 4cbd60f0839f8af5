"""Polyphase decomposition: the positions within one stride (its phases) become channels, and back again."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rkpatch import Builder, Value
from rkpatch_ops.helpers.layout import reshape, resized, transpose


def strided_tap(op: Builder, x: Value, tap: Sequence[int], kernel: Sequence[int], strides: Sequence[int]) -> Value:
    """One tap of each window, by a depthwise Conv."""
    one_hot = np.zeros(kernel)
    one_hot[tuple(tap)] = 1
    return op.Conv(
        x, np.tile(one_hot, [x.shape[1], 1] + [1] * len(kernel)), group=x.shape[1], kernel_shape=kernel, strides=strides
    )


def in_blocks(op: Builder, x: Value, axis: int, block: int) -> tuple[Value, int]:
    """Split a spatial axis into blocks, in four dimensions. Also returns the axis that runs through a block."""
    blocks, inner = math.prod(x.shape[2 : axis + 1]) // block, math.prod(x.shape[axis + 1 :])
    if inner == 1:
        return reshape(op, x, [*x.shape[:2], blocks, block]), 3
    return reshape(op, x, [math.prod(x.shape[:2]), blocks, block, inner]), 2


def phases_to_channels(op: Builder, x: Value, axis: int, period: int) -> Value:
    """y[c * period + phase, i] = x[c, i * period + phase] along a spatial axis."""
    blocks, phase = in_blocks(op, x, axis, period)
    batch, channels, *sizes = resized(x, axis, x.shape[axis] // period)
    return reshape(op, _swap(op, blocks, phase - 1), [batch, channels * period, *sizes])


def channels_to_phases(op: Builder, x: Value, axis: int, period: int) -> Value:
    """The inverse of `phases_to_channels`."""
    batch, channels, *sizes = resized(x, axis, x.shape[axis] * period)
    channels, blocks, inner = channels // period, math.prod(x.shape[2 : axis + 1]), math.prod(x.shape[axis + 1 :])
    shape, phase = (
        ([batch, channels, period, blocks], 2) if inner == 1 else ([batch * channels, period, blocks, inner], 1)
    )
    return reshape(op, _swap(op, reshape(op, x, shape), phase), [batch, channels, *sizes])


def _swap(op: Builder, x: Value, axis: int) -> Value:
    return transpose(op, x, [*range(axis), axis + 1, axis, *range(axis + 2, x.rank)])
