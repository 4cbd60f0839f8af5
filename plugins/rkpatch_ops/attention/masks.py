"""Masks before a Softmax, and the guard after it against rows that are masked whole."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rkpatch import (
    LAYOUT,
    Builder,
    Job,
    Node,
    Stage,
    Value,
    absorbs_nan,
    bounds,
    graph_pass,
    reached,
    redirect,
    require,
    rule,
)
from rkpatch_ops.helpers.attention_heads import MASK_BIAS
from rkpatch_ops.helpers.axes import along
from rkpatch_ops.helpers.numeric import uniform

PASS_MASKS = LAYOUT | {"Add", "Where"}


@rule("Where(IsNaN(p), _, p)")
def softmax_without_nan_guard(op: Builder, node: Node, p: Value) -> Value | None:
    """PyTorch guards attention against rows that are masked whole. Where none can be, the guard does nothing."""
    require(not bounds(p).may_be_nan, f"{p.name} may be NaN, as where a whole row is masked")
    return p if p.known_shape == node.output.known_shape else None


@rule("Where(IsNaN(p := Softmax(scores)), filler, p)")
def nan_guard_as_product(op: Builder, node: Node, p: Value, scores: Value, filler: Value) -> Value:
    """The Softmax with -30,000 for minus infinity, and the guard's value in each row whose peak is infinite."""
    return _guarded(op, node, p, scores, filler, _is_infinite)


@rule("Where(IsNaN(p := Softmax(scores)), filler, p)", last_resort=True)
def nan_guard_without_roots(op: Builder, node: Node, p: Value, scores: Value, filler: Value) -> Value:
    """The same product for a chip with no square root and no float16: only infinity exceeds the largest float32."""

    def exceeds(op: Builder, x: Value) -> Value:
        size = op.Abs(x)
        return op.Clip(size - op.Clip(size, 0, np.finfo(x.dtype).max), 0, 1)

    return _guarded(op, node, p, scores, filler, exceeds)


def _guarded(
    op: Builder, node: Node, p: Value, scores: Value, filler: Value, is_infinite: Callable[[Builder, Value], Value]
) -> Value:
    require(bounds(p).may_be_nan, "no row can be masked whole")
    require(not bounds(scores).may_be_nan, "the scores may be NaN")
    require(bounds(filler).is_finite, "the guard's value may be infinite")
    peak = op.ReduceMax(scores, along(p.node))
    is_guarded, shift = is_infinite(op, peak), op.Clip(peak, MASK_BIAS, np.finfo(peak.dtype).max)
    kept = op.like(p.node, op.Clip(scores - shift, MASK_BIAS, 0)) * (1 - is_guarded)
    return kept if uniform(filler) == 0 and p.shape == node.output.shape else kept + is_guarded * filler


def _is_infinite(op: Builder, x: Value) -> Value:
    """1 or 0, with no comparison and no constant beyond float16: the 16th root of any float32 is at most 256."""
    root = op.Sqrt(op.Sqrt(op.Sqrt(op.Sqrt(op.Abs(x)))))
    return op.Clip(root - 257, 0, 1)


@graph_pass(Stage.SIMPLIFY)
def finite_masks(job: Job) -> bool:
    """Where the target has no Where, let it hide keys with a number that float16 holds, so that it can be a blend."""
    graph, changed = job.graph, False
    choices = [node for node in graph.nodes if node.kind == "Where" and any(job.target.findings(node))]
    for node in choices:
        for k in [k for k in node.inputs[1:] if _is_huge_mask(k) and _only_hides_keys(node.output)]:
            redirect(k, Builder(graph, node).constant(np.maximum(k.values, MASK_BIAS), k.dtype), [node])
            changed = True
    # The NaN of a row that a fed mask hides whole would reach the next layer's Where.
    if any(bounds(x).may_be_nan and _only_hides_keys(node.output) for node in choices for x in node.inputs[1:]):
        for mask in [x for x in graph.inputs if x.readers and bounds(x).may_be_infinite and _only_hides_keys(x)]:
            readers = mask.readers
            redirect(mask, Builder(graph, readers[0]).Clip(mask, MASK_BIAS, -MASK_BIAS), readers)
            changed = True
    return changed


def _is_huge_mask(k: Value) -> bool:
    return k.is_constant and k.dtype.kind == "f" and bounds(k).low < MASK_BIAS


def _only_hides_keys(mask: Value) -> bool:
    """Whether only Softmaxes use it, and no guard waits for the NaN that they make of a row of minus infinity."""
    nodes = list(reached([mask], lambda node: node.kind in PASS_MASKS))
    passed = [mask, *(value for node in nodes if node.kind in PASS_MASKS for value in node.writes)]
    return not any(value.is_output for value in passed) and all(
        node.kind == "Softmax" and not (bounds(node.output).may_be_nan and absorbs_nan(node.output))
        for node in nodes
        if node.kind not in PASS_MASKS
    )
