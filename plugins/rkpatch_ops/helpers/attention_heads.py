"""The steps that all attention operators share. Heads are laid out as [batch, heads, length, width]."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Value
from rkpatch_ops.helpers.layout import reshape, transpose

MASK_BIAS = -3e4  # hides a key: its exponential is 0, and its sum with a score still fits in float16


def split_heads(op: Builder, x: Value, heads: int) -> Value:
    batch, length, hidden = x.shape
    return transpose(op, reshape(op, x, [batch, length, heads, hidden // heads]), [0, 2, 1, 3])


def merge_heads(op: Builder, x: Value) -> Value:
    batch, heads, length, width = x.shape
    return reshape(op, transpose(op, x, [0, 2, 1, 3]), [batch, length, heads * width])


def repeat_heads(op: Builder, x: Value, heads: int) -> Value:
    """Give each head of a group its own copy, without a fifth axis."""
    batch, groups, length, width = x.shape
    if groups == heads:
        return x
    return reshape(op, op.Concat(*[x] * (heads // groups), axis=2), [batch, heads, length, width])


def append_to_cache(op: Builder, past: Value | None, x: Value) -> Value:
    """The keys or values of a cache, and then the new ones."""
    return op.Concat(past, x, axis=2) if past and past.size else x


def similarity(op: Builder, q: Value, k: Value, scale: float | None, softcap: float | None = None) -> Value:
    """Q K^T * scale, scaled before the product so that float16 holds it, and capped if there is a cap."""
    scale = 1 / math.sqrt(q.shape[3]) if scale is None else scale
    if scale != 1:
        q, k = (q, k * scale) if k.is_constant else (q * scale, k)
    return capped(op, q @ transpose(op, repeat_heads(op, k, q.shape[1]), [0, 1, 3, 2]), softcap)


def capped(op: Builder, scores: Value, softcap: float | None) -> Value:
    return op.Tanh(scores * (1 / softcap)) * softcap if softcap and softcap > 0 else scores


def distances(queries: int, keys: int) -> np.ndarray:
    """How far each key lies ahead of each query, where the last of both stand at the same place."""
    return np.arange(keys) - np.arange(keys - queries, keys)[:, None]
