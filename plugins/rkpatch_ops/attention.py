"""Attention and rotary embeddings."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.layout import narrow, reshape, transpose

MASKED = -1e4  # its exponential is 0, and it is far from float16's limit


@rule("Attention")
def attention(op: Builder, node: Node) -> list[Value]:
    """softmax(Q K^T * scale + mask) V"""
    q, k, v = node.inputs[:3]
    plain = not (node.input("nonpad_kv_seqlen") or any(node.outputs[3:]) or node.arg("softcap"))
    require(plain and node.arg("left_window_size", -1) == node.arg("right_window_size", -1) == -1, "it has extras")
    if is_packed := q.rank == 3:
        q = _split_heads(op, q, node.arg("q_num_heads"))
        k, v = (_split_heads(op, x, node.arg("kv_num_heads")) for x in (k, v))
    new_keys = k.shape[2]
    if past_key := node.input("past_key"):
        k, v = op.Concat(past_key, k, axis=2), op.Concat(node.input("past_value"), v, axis=2)
    batch, heads, queries, width = q.shape
    keys = k.shape[2]

    scores = (q * node.arg("scale", 1 / math.sqrt(width))) @ op.Transpose(
        _repeat_heads(op, k, heads), perm=[0, 1, 3, 2]
    )
    if mask := node.input("attn_mask"):
        scores += op.Where(mask, 0.0, op.constant(MASKED, q.dtype)) if mask.dtype == bool else mask
    if node.arg("is_causal"):
        scores += np.triu(np.full((queries, keys), MASKED), 1 + keys - new_keys)
    y = op.Softmax(scores, axis=-1) @ _repeat_heads(op, v, heads)
    return [reshape(op, transpose(op, y, [0, 2, 1, 3]), [batch, queries, heads * y.shape[3]]) if is_packed else y, k, v]


def _split_heads(op: Builder, x: Value, heads: int) -> Value:
    batch, length, hidden = x.shape
    return transpose(op, reshape(op, x, [batch, length, heads, hidden // heads]), [0, 2, 1, 3])


def _repeat_heads(op: Builder, x: Value, heads: int) -> Value:
    """Give each head of a group its own copy, without a fifth axis."""
    batch, groups, length, width = x.shape
    if groups == heads:
        return x
    return reshape(op, op.Concat(*[x] * (heads // groups), axis=2), [batch, heads, length, width])


@rule("RotaryEmbedding")
def rotary_embedding(op: Builder, node: Node) -> Value:
    """(a, b) -> (a cos - b sin, a sin + b cos), on each pair of a head's features."""
    x, cos, sin = node.inputs[:3]
    if positions := node.input("position_ids"):
        cos, sin = op.Gather(cos, positions), op.Gather(sin, positions)
    heads_axis = 2 if x.rank == 3 else 1
    heads = (
        x if x.rank == 4 else reshape(op, x, [*x.shape[:2], node.arg("num_heads"), x.shape[2] // node.arg("num_heads")])
    )
    width = heads.shape[3]
    half = (node.arg("rotary_embedding_dim") or width) // 2
    cos, sin = (op.Unsqueeze(narrow(op, table, -1, 0, half), [heads_axis]) for table in (cos, sin))
    require(not node.arg("interleaved"), "its pairs are interleaved")
    a, b = narrow(op, heads, 3, 0, half), narrow(op, heads, 3, half, 2 * half)
    rest = [narrow(op, heads, 3, 2 * half, width)] if 2 * half < width else []
    return reshape(op, op.Concat(a * cos - b * sin, a * sin + b * cos, *rest, axis=3), x.shape)
