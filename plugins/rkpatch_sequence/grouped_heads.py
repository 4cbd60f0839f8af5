"""Let several heads read one key and value, without a copy of the cache for each."""

from __future__ import annotations

import rkpatch
from rkpatch import Builder, Job, Node, Stage, Value, graph_pass
from rkpatch_sequence.sequence import has_cache


@graph_pass(Stage.SIMPLIFY)
def share_grouped_heads(job: Job) -> bool:
    """The heads of a group become rows of one product. A compiler may leave the copying to the CPU."""
    products = [node for node in job.graph.nodes if node.op == "MatMul"] if has_cache(job) else []
    return sum(_share(Builder(job.graph, node), node) for node in products) > 0


def _share(op: Builder, product: Node) -> bool:
    (rows, copies), between = product.inputs, []
    while (node := copies.producer) and _keeps_heads(node):
        between.append(node)
        copies = node.inputs[0]
    if (shared := _before_copying(copies)) is None or not rows.is_static or rows.shape[:-2] != copies.shape[:2]:
        return False
    groups = shared.shape[:2]
    shared = op.Reshape(shared, [*groups, *copies.shape[2:]])
    if groups[1] == 1:  # with one head, Rockchip's compiler chooses layouts that need the CPU
        shared, groups = op.Concat(*[shared] * copies.shape[1], axis=1), copies.shape[:2]
    for node in reversed(between):
        if node.op == "Mul":
            rows = op.like(node, rows, node.inputs[1])
        else:
            shared = op.like(node, shared)
    result = op.MatMul(op.Reshape(rows, [*groups, -1, rows.shape[-1]]), shared)
    rkpatch.replace(product, [op.Reshape(result, product.output.shape)], op)
    return True


def _keeps_heads(node: Node) -> bool:
    if node.op == "Transpose":
        return node.arg("perm") == [0, 1, 3, 2]
    return node.op == "Mul" and node.inputs[1].is_constant and node.inputs[1].rank <= 1 and node.inputs[1].size == 1


def _before_copying(copies: Value) -> Value | None:
    """Exporters expand [batch, groups, 1, length, size] on its third axis, and merge that into the groups."""
    merge = copies.producer
    expand = merge.inputs[0].producer if merge and merge.op == "Reshape" else None
    if not (expand and expand.op == "Expand" and all(x.is_static for x in (expand.inputs[0], expand.output, copies))):
        return None
    if (shared := expand.inputs[0]).rank != 5 or shared.shape[2] != 1:
        return None
    batch, groups, _, length, size = shared.shape
    heads = groups * expand.output.shape[2]
    return shared if copies.shape == (batch, heads, length, size) and expand.output.size == copies.size else None
