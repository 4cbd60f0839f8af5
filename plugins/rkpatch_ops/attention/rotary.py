"""Rotary position embeddings."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Node, Value, rule
from rkpatch_ops.helpers.layout import narrow, reshape


@rule("RotaryEmbedding")
def rotary_embedding(op: Builder, node: Node) -> Value:
    """(a, b) -> (a cos - b sin, a sin + b cos), on each pair of a head's features."""
    x, cos, sin = node.inputs[:3]
    if positions := node.input("position_ids"):
        cos, sin = op.Gather(cos, positions), op.Gather(sin, positions)
    width = x.shape[3] if x.rank == 4 else x.shape[2] // node.arg("num_heads")
    half = (node.arg("rotary_embedding_dim") or width) // 2
    return rotate(op, x, narrow(op, cos, -1, 0, half), narrow(op, sin, -1, 0, half), width, node.arg("interleaved"))


def rotate(op: Builder, x: Value, cos: Value, sin: Value, width: int, interleaved: bool) -> Value:
    """Rotate heads of this width, packed or not, by angles of the shape [batch, length, pairs]."""
    heads = x if x.rank == 4 else reshape(op, x, [*x.shape[:2], x.shape[2] // width, width])
    cos, sin = (op.Unsqueeze(table, [1 if x.rank == 4 else 2]) for table in (cos, sin))
    rotated = _rotate_interleaved(heads, cos, sin) if interleaved else _rotate_halves(op, heads, cos, sin)
    return reshape(op, rotated, x.shape)


def _rotate_halves(op: Builder, x: Value, cos: Value, sin: Value) -> Value:
    half, width = cos.shape[3], x.shape[3]
    a, b = narrow(op, x, 3, 0, half), narrow(op, x, 3, half, 2 * half)
    rest = [narrow(op, x, 3, 2 * half, width)] if 2 * half < width else []
    return op.Concat(a * cos - b * sin, a * sin + b * cos, *rest, axis=3)


def _rotate_interleaved(x: Value, cos: Value, sin: Value) -> Value:
    """Small matrices swap the neighbours and spread the angles, which needs no strided slice and no fifth axis."""
    half, width = cos.shape[3], x.shape[3]
    spread = np.pad(np.eye(half).repeat(2, 1), [(0, 0), (0, width - 2 * half)])
    quarter_turn = np.pad(np.kron(np.eye(half), [[0, 1], [-1, 0]]), (0, width - 2 * half))
    cos = cos @ spread + (1 - spread.sum(0)) if 2 * half < width else cos @ spread
    return x * cos + (x * (sin @ spread)) @ quarter_turn
