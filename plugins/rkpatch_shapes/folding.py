"""Compute all that the static shapes and the weights decide."""

from __future__ import annotations

import rkpatch
from rkpatch import Builder, Graph, Job, Node, Stage, Value, graph_pass, rule


@graph_pass(Stage.SIMPLIFY)
def fold_constants(job: Job) -> bool:
    """Infer every shape, inline functions, take the branch of each constant If, and fold constant nodes."""
    job.progress("Folding constants")
    # A function that a rule names stays a node: the rule replaces it, and is verified against its body.
    spared = {(p.domain, op) for found in job.rules for p in found.patterns for op in p.ops if p.domain}
    try:
        return fold_graph(job.graph, spared)
    except rkpatch.InvalidNode as error:
        raise rkpatch.misfit(error) from error


def fold_graph(graph: Graph, spared: set[tuple[str, str]]) -> bool:
    pending, changed = graph.nodes[::-1], False
    while pending:
        node = pending.pop()
        if not node.is_linked:
            continue
        op = Builder(graph, node)
        if (results := _replacement(op, node, spared)) is not None:
            rkpatch.replace(node, results, op)
            pending += op.nodes[::-1]
            changed = True
    graph.sort()
    return changed


def _replacement(op: Builder, node: Node, spared: set[tuple[str, str]]) -> list[Value | None] | None:
    if node.function and (node.domain, node.op) not in spared:
        return list(op.inline(node, node.function, *node.inputs))
    if node.kind == "If" and node.inputs[0].is_constant:
        return list(op.inline(node, node.arg("then_branch" if node.inputs[0].values.item() else "else_branch")))
    rkpatch.infer(node)
    if node.kind == "Identity":
        return None if node.output.is_output else list(node.inputs)
    if (arrays := rkpatch.fold(node)) is None:
        return None
    constants = dict(zip(node.writes, arrays))
    return [op.constant(constants[value], constants[value].dtype) if value else None for value in node.outputs]


@rule("*")
def inline_function(op: Builder, node: Node) -> list[Value] | None:
    """A call of one of the model's own functions becomes its body."""
    return op.inline(node, node.function, *node.inputs) if node.function else None
