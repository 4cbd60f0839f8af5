"""Comparisons and logic."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Node, Value, require, rule

# These give no infinity for finite inputs of a sane size.
KEEP_FINITE = {"Add", "Sub", "Mul", "Where", "Cast", "Expand", "Reshape", "Transpose", "Unsqueeze", "Slice", "Concat"}
SCORES = {"MatMul", "Gemm", "Conv", "Einsum"}


@rule("Where(IsNaN(p := Softmax(scores)), _, p)")
def softmax_without_nan_guard(op: Builder, node: Node, p: Value, scores: Value) -> Value:
    """PyTorch guards attention against rows that are masked whole. Where none can be, the guard does nothing."""
    softmax = p.producer
    assert softmax is not None
    require(softmax.arg("axis") % p.rank == p.rank - 1 and _has_finite_rows(scores), "a whole row may be masked")
    return p


def _has_finite_rows(scores: Value) -> bool:
    """Whether the scores are finite, but for a constant mask that leaves something in each row."""
    node = scores.producer
    terms = node.inputs if node and node.op == "Add" else [scores]
    return all(np.isfinite(np.atleast_1d(x.values)).any(-1).all() if x.is_constant else _is_finite(x) for x in terms)


def _is_finite(x: Value) -> bool:
    if x.is_constant:
        return bool(np.isfinite(x.values).all())
    if (node := x.producer) is None or x.dtype.kind != "f" or node.op in SCORES:
        return True
    keeps_finite = node.op in KEEP_FINITE or (node.op == "Div" and node.inputs[1].is_constant)
    return keeps_finite and all(map(_is_finite, node.reads))


@rule("IsNaN")
def is_nan(op: Builder, node: Node) -> Value:
    """not (x == x)"""
    (x,) = node.inputs
    return op.Not(op.Equal(x, x))
