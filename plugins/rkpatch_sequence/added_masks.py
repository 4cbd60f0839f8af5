"""Add a mask to the attention scores, where the model chooses between the two."""

from __future__ import annotations

import rkpatch
from rkpatch import Builder, Job, Node, Stage, graph_pass
from rkpatch_sequence.sequence import has_cache

ABSORBING = -1e30  # added to a score, it stays what it is


@graph_pass(Stage.SIMPLIFY)
def add_masks(job: Job) -> bool:
    """Rockchip's compiler fuses the Where with its Softmax into a layer for the CPU, which gets a small mask wrong."""
    choices = [node for node in job.graph.nodes if node.op == "Where" and _is_mask(node)] if has_cache(job) else []
    for node in choices:
        op, (hidden, low, scores) = Builder(job.graph, node), node.inputs
        rkpatch.replace(node, [op.Add(scores, op.Where(hidden, low, op.constant(0, low.dtype)))], op)
    return bool(choices)


def _is_mask(node: Node) -> bool:
    _, low, scores = node.inputs
    is_lowest = low.is_constant and bool((low.values <= ABSORBING).all()) and not scores.is_constant
    return is_lowest and any(reader.op == "Softmax" for reader in node.output.readers)
