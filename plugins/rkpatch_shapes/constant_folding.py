"""Compute all that the static shapes and the weights decide."""

from __future__ import annotations

import contextlib

import rkpatch
from rkpatch import Builder, Decline, Graph, Job, Node, Stage, Value, graph_pass, rule
from rkpatch_shapes.loops import unroll_loop, unroll_scan
from rkpatch_shapes.sequences import without_container

UNROLLERS = {"Loop": unroll_loop, "Scan": unroll_scan}


@graph_pass(Stage.SIMPLIFY)
def fold_constants(job: Job) -> bool:
    """Infer every shape, inline functions, take the branch of each constant If, and fold constants and sequences."""
    job.progress("Folding constants")
    # A function that a rule names stays a node: the rule replaces it, and is verified against its body.
    spared = {(p.domain, op) for found in job.rules for p in found.patterns for op in p.ops if p.domain}
    try:
        return fold_graph(job.graph, spared, job)
    except rkpatch.InvalidNode as error:
        raise rkpatch.misfit(error) from error


def fold_graph(graph: Graph, spared: set[tuple[str, str]], job: Job | None = None) -> bool:
    pending, changed = graph.nodes[::-1], False
    while pending:
        node = pending.pop()
        if not node.is_linked:
            continue
        op = Builder(graph, node)
        results = _replacement(op, node, spared)
        if results is None and job and node.kind in UNROLLERS:
            results = _unrolled_early(op, node, job)
        if results is not None:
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
    if _keeps_everything(node):
        return [node.inputs[0]]
    if (contents := without_container(op, node)) is not None:
        return list(contents)
    if (arrays := rkpatch.fold(node)) is None:
        return None
    constants = dict(zip(node.writes, arrays))
    return [op.constant(constants[value], constants[value].dtype) if value else None for value in node.outputs]


def _keeps_everything(node: Node) -> bool:
    """Exporters write a Slice for x[:, :n] even where n is all there is. A backward step would keep the shape too."""
    if node.kind != "Slice" or not node.output.is_static or node.output.is_output:
        return False
    steps = node.input("steps")
    is_forward = steps is None or (steps.is_constant and bool((steps.values > 0).all()))
    return is_forward and node.output.shape == node.inputs[0].known_shape


def _unrolled_early(op: Builder, loop: Node, job: Job) -> list[Value | None] | None:
    """Unroll a loop that leaves what only passes can fix: a sequence, or a constant among the model's outputs."""
    unroll, has_sequence = UNROLLERS[loop.kind], any(value.known_dtype is None for value in loop.reads)
    is_unsupported = any(job.target.findings(loop)) or (has_sequence and job.graph.opset < 13)
    is_allowed = any(found.name == unroll.name for found in job.rules)
    if is_unsupported and is_allowed and (has_sequence or any(value.is_output for value in loop.outputs)):
        with contextlib.suppress(Decline), op.active():
            results = unroll(op, loop)
            if has_sequence or any(old.is_output and new.is_constant for old, new in zip(loop.outputs, results)):
                return results
            op.discard()
    return None


@rule("*")
def inline_function(op: Builder, node: Node) -> list[Value] | None:
    """A call of one of the model's own functions becomes its body."""
    return op.inline(node, node.function, *node.inputs) if node.function else None
