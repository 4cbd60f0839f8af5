"""Layers that carry a state or a cache from one call of a model to the next."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.attention_heads import merge_heads, repeat_heads, split_heads
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.layout import join, narrow, pieces, reshape, transpose
from rkpatch_ops.helpers.numeric import as_numbers, cast
from rkpatch_ops.helpers.unrolling import check_steps


@rule("LinearAttention")
def linear_attention(op: Builder, node: Node) -> list[Value | None]:
    """Token by token: S = exp(decay) S, then S += k (beta (v - S^T k))^T, and the output is scale q^T S."""
    query, key, value = node.inputs[:3]
    batch, steps, _ = query.shape
    check_steps(steps)
    key_heads = node.arg("kv_num_heads")
    heads = node.arg("v_num_heads") or key_heads
    q, k = (repeat_heads(op, split_heads(op, x, key_heads), heads) for x in (query, key))
    v, width = split_heads(op, value, heads), k.shape[3]
    q = reshape(op, q * (node.arg("scale") or 1 / math.sqrt(width)), [batch, heads, q.size // k.size * steps, width])

    def columns(x: Value) -> list[Value]:
        return pieces(op, transpose(op, x, [0, 1, 3, 2]), 3, steps)

    decay, beta, past = node.input("decay"), node.input("beta"), node.input("past_state")
    decays = columns(op.Exp(split_heads(op, decay, heads))) if decay else None
    rates = pieces(op, split_heads(op, beta, beta.shape[2]), 2, steps) if beta else None
    start = past and cast(op, past, query.dtype)
    k_rows, k_columns, v_rows = pieces(op, k, 2, steps), columns(k), pieces(op, v, 2, steps)

    def step(state: Value | None, t: int) -> Value:
        """The state after token t. None stands for zeros."""
        if state and decays:
            state = state * decays[t]
        update = v_rows[t]
        if rates:
            update = (update - k_rows[t] @ state if state else update) * rates[t]
        return state + k_columns[t] * update if state else k_columns[t] * update

    states = [step(start, 0)]
    for t in range(1, steps):
        states.append(step(states[-1], t))

    y = join(op, [rows @ state for rows, state in zip(pieces(op, q, 2, steps), states)], 2)
    y = merge_heads(op, reshape(op, y, [batch, heads, steps, y.size // (batch * heads * steps)]))
    dtype = (past or query).dtype
    trail = reshape(op, join(op, states, 1), [batch, steps, *states[0].shape[1:]]) if any(node.outputs[2:]) else None
    return [y, cast(op, states[-1], dtype), trail and cast(op, trail, dtype)]


@rule("CausalConvWithState")
def causal_convolution(op: Builder, node: Node) -> list[Value]:
    """A depthwise convolution over the past samples and the new ones, the last of which are the next state."""
    x, weight = node.inputs[:2]
    (_, channels, length), kernel, dilation = x.shape, weight.shape[2], node.arg("dilation", 1)
    history = (kernel - 1) * dilation
    if history:
        past = node.input("past_state")
        x = op.Concat(past, x, axis=2) if past else op.Pad(x, [0, 0, history, 0, 0, 0])
    y = op.Conv(x, weight, node.input("bias"), group=channels, kernel_shape=[kernel], dilations=[dilation])
    return [y if node.arg("activation") == "none" else y * op.Sigmoid(y), narrow(op, x, 2, length, length + history)]


@rule("TensorScatter")
def tensor_scatter_as_concat(op: Builder, node: Node) -> Value:
    """The cache before the place that is written, the update, and the cache after it."""
    cache, update = node.inputs[:2]
    axis = node.arg("axis") % cache.rank
    room, length = cache.shape[axis], update.shape[axis]
    starts = [start % room for start in node.arg("write_indices", [0])]

    def write(old: Value, new: Value, start: int) -> Value:
        wrapped = max(start + length - room, 0)
        fits = length - wrapped
        spans = [(new, fits, length), (old, wrapped, start), (new, 0, fits), (old, start + fits, room)]
        return join(op, [narrow(op, x, axis, first, stop) for x, first, stop in spans if first < stop], axis)

    if len(set(starts)) == 1:
        return write(cache, update, starts[0])
    check_steps(len(starts))
    return join(op, list(map(write, pieces(op, cache, 0, len(starts)), pieces(op, update, 0, len(starts)), starts)), 0)


@rule("TensorScatter")
def tensor_scatter_as_product(op: Builder, node: Node) -> Value | None:
    """cache * (1 - sum(P)) + P update, where P has a 1 for each row's new place."""
    cache, update = node.inputs[:2]
    if not (starts := node.input("write_indices")):
        return None
    require(cache.dtype.kind == "f", "the cache does not hold floats")
    require_finite(node, cache, update)
    axis = node.arg("axis") % cache.rank
    batch, room, length = cache.shape[0], cache.shape[axis], update.shape[axis]
    start_for = np.arange(room)[:, None] - np.arange(length)  # the start at which a row lands in a place
    if node.arg("mode") == "circular":
        starts, start_for = op.Mod(starts, room), start_for % room
    places = as_numbers(op, op.Equal(reshape(op, starts, [batch, 1, 1, 1]), start_for[None, None]), cache)
    outer, inner = math.prod(cache.shape[1:axis]), math.prod(cache.shape[axis + 1 :])
    old, new = (reshape(op, x, [batch, outer, x.shape[axis], inner]) for x in (cache, update))
    return reshape(op, old * (1 - op.ReduceSum(places, [3])) + places @ new, cache.shape)
