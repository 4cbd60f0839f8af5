"""ONNX Runtime's own attention operators."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.attention.rotary import rotate
from rkpatch_ops.helpers.attention_heads import (
    MASK_BIAS,
    append_to_cache,
    distances,
    merge_heads,
    repeat_heads,
    similarity,
    split_heads,
)
from rkpatch_ops.helpers.contrib_nodes import MICROSOFT, any_used, operands
from rkpatch_ops.helpers.layout import narrow, pieces, reshape
from rkpatch_ops.helpers.numeric import as_numbers


@rule("Attention", domain=MICROSOFT)
def projected_attention(op: Builder, node: Node) -> list[Value | None]:
    """Attention among the three projections x W + b."""
    x, weights, bias, mask, past, added, past_length = operands(node, 7)
    require(not past_length and not node.arg("past_present_share_buffer"), "its cache is a shared buffer")
    require(not node.arg("do_rotary"), "it has a rotary embedding built in")
    sizes = node.arg("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
    parts = [x @ weight for weight in op.Split(weights, sizes, axis=1)]
    q, k, v = (split_heads(op, part, node.arg("num_heads")) for part in _biased(op, parts, bias))
    if past:
        k, v = (
            append_to_cache(op, reshape(op, old, old.shape[1:]), new)
            for old, new in zip(pieces(op, past, 0, 2), (k, v))
        )
    y, _ = _attend(op, node, q, k, v, mask, added)
    present = op.Concat(op.Unsqueeze(k, [0]), op.Unsqueeze(v, [0]), axis=0) if any_used(*node.outputs[1:]) else None
    return [y, present]


@rule("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(op: Builder, node: Node) -> list[Value]:
    """softmax(Q K^T * scale + masks) V"""
    q, k, v, bias, mask, added, past_key, past_value, past_length = operands(node, 9)
    require(not past_length, "its cache is a shared buffer")
    require(v and q.rank == 3, "its inputs are packed into five axes")
    if k.rank == 4:  # the keys and values of cross attention come in heads, and have their bias already
        q = split_heads(op, q + narrow(op, bias, 0, 0, q.shape[2]) if bias else q, node.arg("num_heads"))
    else:
        q, k, v = (split_heads(op, part, node.arg("num_heads")) for part in _biased(op, [q, k, v], bias))
    k, v = append_to_cache(op, past_key, k), append_to_cache(op, past_value, v)
    y, scores = _attend(op, node, q, k, v, mask, added)
    return [y, k, v, scores]


@rule("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(op: Builder, node: Node) -> list[Value]:
    """Causal attention with grouped heads, whose new keys and values are written into a cache."""
    q, k, v, past_key, past_value, last, total, cos, sin, positions, added = operands(node, 11)
    extras = any(node.inputs[11:]) or any(node.arg(name, 0) > 0 for name in ("smooth_softmax", "sliding_window_cache"))
    require(not (extras or any_used(*node.outputs[3:])), "it has sinks, norms or a special cache")
    require(node.arg("causal", 1), "it is not causal")
    keys = total.values.item()
    require((last.values == keys - 1).all(), "its sequences differ in length")

    q, k, v = _grouped_heads(op, node, q, k, v)
    _, heads, queries, _ = q.shape
    if node.arg("do_rotary"):
        places = positions or op.constant(np.arange(keys - queries, keys)[None])
        q, k = _rotated(op, node, q, k, cos, sin, places)
    k, v = _after_cache(op, past_key, k, keys), _after_cache(op, past_value, v, keys)

    scores = similarity(op, q, k, node.arg("scale") or None, node.arg("softcap"))
    if added:
        scores += narrow(op, added, 3, 0, keys)
    scores = _hide_keys(scores, _out_of_sight(queries, keys, node.arg("local_window_size", -1)))
    y = merge_heads(op, op.Softmax(scores, axis=-1) @ repeat_heads(op, v, heads))
    return [y, _as_cache(op, k, past_key), _as_cache(op, v, past_key)]


def _grouped_heads(op: Builder, node: Node, q: Value, k: Value, v: Value) -> tuple[Value, Value, Value]:
    """The queries, keys and values in heads. Without k and v, all three are packed into q."""
    heads, groups = node.arg("num_heads"), node.arg("kv_num_heads")
    if not k:
        width = q.shape[2] // (heads + 2 * groups)
        q, k, v = op.Split(q, [heads * width, groups * width, groups * width], axis=2)
    return split_heads(op, q, heads), split_heads(op, k, groups), split_heads(op, v, groups)


def _rotated(op: Builder, node: Node, q: Value, k: Value, cos: Value, sin: Value, places: Value) -> list[Value]:
    batch, _, queries, _ = q.shape
    require(places.shape in ((1, queries), (batch, queries)), "its positions are offsets")
    cos, sin = op.Gather(cos, places), op.Gather(sin, places)
    return [rotate(op, x, cos, sin, x.shape[3], node.arg("rotary_interleaved")) for x in (q, k)]


def _after_cache(op: Builder, cache: Value, new: Value, length: int) -> Value:
    """The filled part of a cache and then the new entries, `length` in all."""
    filled = length - new.shape[2]
    return append_to_cache(op, narrow(op, cache, 2, 0, filled), new) if filled > 0 else new


def _as_cache(op: Builder, x: Value, past: Value) -> Value:
    """x, with zeros up to the length of a past cache that has room to spare."""
    room = past.shape[2] - x.shape[2] if past else 0
    return op.Pad(x, [0] * 6 + [room, 0]) if room > 0 else x


def _out_of_sight(queries: int, keys: int, window: int) -> np.ndarray:
    """The keys that lie ahead of each query, or behind its window if there is one."""
    ahead = distances(queries, keys)
    return (ahead > 0) | ((ahead <= -window) & (window > 0))


@rule("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding_from_offset(op: Builder, node: Node) -> Value:
    """The standard rotary embedding, but a single position is that of the first token."""
    x, positions, cos, sin = node.inputs
    require(not node.arg("is_packed_batching"), "its batch is packed")
    if positions.size == 1:
        positions = reshape(op, positions, [1, 1]) + np.arange(x.shape[-2])
    heads, half = node.arg("num_heads"), node.arg("rotary_embedding_dim", 0) // 2 or cos.shape[1]
    width = x.shape[3] if x.rank == 4 else x.shape[2] // heads if heads else 2 * half
    cos, sin = (op.Gather(narrow(op, table, 1, 0, half), positions) for table in (cos, sin))
    return rotate(op, x, cos, sin, width, node.arg("interleaved"))


def _biased(op: Builder, parts: list[Value], bias: Value) -> list[Value]:
    if not bias:
        return parts
    return [x + own for x, own in zip(parts, op.Split(bias, [x.shape[2] for x in parts], axis=0))]


def _attend(op: Builder, node: Node, q: Value, k: Value, v: Value, mask: Value, added: Value) -> tuple[Value, Value]:
    """The packed result, and the scores."""
    scores = similarity(op, q, k, node.arg("scale") or None)
    if added:
        scores += added
    if mask:
        scores += (1 - _unpadded(op, mask, scores)) * max(node.arg("mask_filter_value", -1e4), MASK_BIAS)
    if node.arg("unidirectional"):
        scores = _hide_keys(scores, distances(*scores.shape[2:]) > 0)
    return merge_heads(op, op.Softmax(scores, axis=-1) @ v), scores


def _unpadded(op: Builder, mask: Value, scores: Value) -> Value:
    """1 for each key that is not padding. The mask holds either that, or each sequence's end and optional start."""
    batch, _, _, keys = scores.shape
    if mask.rank in (2, 3):
        return op.Cast(reshape(op, mask, [mask.shape[0], 1, *(1, *mask.shape[1:])[-2:]]), to=scores.dtype)
    require(mask.shape in ((batch,), (2 * batch,)), "its mask has a layout that only GPUs support")
    bounds = pieces(op, reshape(op, mask, [mask.size, 1, 1, 1]), 0, mask.size // batch)
    before_end, *before_start = (as_numbers(op, op.Less(np.arange(keys), bound), scores) for bound in bounds)
    return before_end * (1 - before_start[0]) if before_start else before_end


def _hide_keys(scores: Value, hidden: np.ndarray) -> Value:
    return scores + hidden * MASK_BIAS if hidden.any() else scores
