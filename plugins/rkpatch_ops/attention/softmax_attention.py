"""Softmax attention."""

from __future__ import annotations

import functools
import operator

import numpy as np

from rkpatch import Builder, Node, Value, rule
from rkpatch_ops.helpers.attention_heads import (
    MASK_BIAS,
    append_to_cache,
    capped,
    merge_heads,
    repeat_heads,
    similarity,
    split_heads,
)
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.numeric import as_numbers


@rule("Attention")
def attention(op: Builder, node: Node) -> list[Value]:
    """softmax(Q K^T * scale + mask) V, and 0 for a query that may see no key.

    A mask of -30,000 or less counts as minus infinity.
    """
    q, k, v = node.inputs[:3]
    if is_packed := q.rank == 3:
        q = split_heads(op, q, node.arg("q_num_heads"))
        k, v = (split_heads(op, x, node.arg("kv_num_heads")) for x in (k, v))
    new_keys = k.shape[2]
    k, v = append_to_cache(op, node.input("past_key"), k), append_to_cache(op, node.input("past_value"), v)

    raw = similarity(op, q, k, node.arg("scale"))
    scores = capped(op, raw, node.arg("softcap"))
    added, visible = _masks(op, node, scores, past=k.shape[2] - new_keys)
    bias = _bias(op, added, visible)
    weights = op.Softmax(scores + bias if bias else scores, axis=-1)
    y = weights @ repeat_heads(op, v, q.shape[1])
    if bias and (sees := _sees_a_key(op, bias)):
        y, weights = y * sees, weights * sees

    mode = node.arg("qk_matmul_output_mode")
    shown = _masked(op, scores, added, visible) if mode == 2 else {0: raw, 1: scores, 3: weights}[mode]
    return [merge_heads(op, y) if is_packed else y, k, v, shown]


def _masks(op: Builder, node: Node, scores: Value, past: int) -> tuple[Value | None, Value | None]:
    """What is added to the scores, and a 0/1 mask of the keys that each query may see."""
    added, (queries, keys) = None, scores.shape[2:]
    factors = [as_numbers(op, condition, scores) for condition in _in_reach(op, node, queries, keys, past)]
    if mask := node.input("attn_mask"):
        mask = reshape(op, mask, [1] * (4 - mask.rank) + [*mask.shape])
        numbers = mask if mask.dtype == scores.dtype else op.Cast(mask, to=scores.dtype)
        if missing := keys - mask.shape[3]:
            numbers = op.Pad(numbers, [0] * 7 + [missing])
        if mask.dtype == bool:
            factors.append(numbers)
        else:
            added = numbers
            factors += [op.constant([[[np.arange(keys) < mask.shape[3]]]], scores.dtype)] if missing else []
    factors.sort(key=lambda factor: not factor.is_constant)  # so that the constants fold into one
    return added, functools.reduce(operator.mul, factors) if factors else None


def _in_reach(op: Builder, node: Node, queries: int, keys: int, past: int) -> list[Value]:
    """The conditions that padding, causality and the window set on a key's place."""
    places = np.arange(keys).reshape(1, 1, 1, keys)
    ahead = places - np.arange(queries)[:, None]
    conditions, offset = [], op.constant(past)
    if lengths := node.input("nonpad_kv_seqlen"):
        offset, ahead = reshape(op, lengths, [lengths.size, 1, 1, 1]), ahead + queries
        conditions.append(op.Less(places, offset))
    if (right := 0 if node.arg("is_causal") else node.arg("right_window_size", -1)) >= 0:
        conditions.append(op.Less(ahead - right - 1, offset))
    if (left := node.arg("left_window_size", -1)) >= 0:
        conditions.append(op.Greater(ahead + left + 1, offset))
    return conditions


def _bias(op: Builder, added: Value | None, visible: Value | None) -> Value | None:
    """Both masks as one term, which is never below MASK_BIAS."""
    added = added and op.Clip(added, MASK_BIAS)
    if not visible or (visible.is_constant and visible.values.all()):
        return added
    hidden_bias = (visible - 1) * -MASK_BIAS
    return added * visible + hidden_bias if added else hidden_bias


def _sees_a_key(op: Builder, bias: Value) -> Value | None:
    """1 for each query that sees a key, and else 0. None if every query is known to see one."""
    sees = op.Clip(op.ReduceSum(op.Clip(bias - MASK_BIAS, 0.0, 1.0), [3]), 0.0, 1.0)
    return None if sees.is_constant and sees.values.all() else sees


def _masked(op: Builder, scores: Value, added: Value | None, visible: Value | None) -> Value:
    scores = scores + added if added else scores
    return op.Where(op.Greater(visible, 0.0), scores, np.finfo(np.float32).min) if visible else scores


@rule("MatMul(weights := Softmax(_), v)")
def unfused_attention(op: Builder, node: Node, weights: Value, v: Value) -> Value:
    """relu(softmax(s)) V. The Relu changes no value, and keeps a compiler from fusing what it would fail on."""
    return op.Relu(weights) @ v
