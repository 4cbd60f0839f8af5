"""Cancel the Reshapes and Transposes that neighbouring rewrites leave, so that a chain keeps one layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import rkpatch
from rkpatch import ELEMENTWISE, Builder, Job, Node, Stage, Value, graph_pass
from rkpatch_ops.helpers.views import LAYOUT_OPS, View


class Chain(NamedTuple):
    source: Value
    view: View
    nodes: list[Node]


@graph_pass(Stage.SIMPLIFY)
def merge_moves(job: Job) -> bool:
    """Merge each chain of layout operators, and do elementwise work of rank 5 or more before such a chain.

    The original model's own chains are kept unless their Transposes cancel, because compilers recognize them as
    exporters write them.
    """
    graph, changed = job.graph, False
    if any(_is_new_layout_op(node) and node.output.rank > 4 for node in graph.nodes):
        for node in graph.nodes:
            changed |= (
                node.kind in ELEMENTWISE
                and len(node.outputs) == 1
                and _is_plain(node)
                and node.output.rank > 4
                and _move_before_chain(job, node)
            )
        graph.sort()
    for node in graph.nodes:
        is_last = (
            node.is_linked
            and _is_layout_op(node)
            and (node.output.is_output or not all(map(_is_layout_op, node.output.readers)))
        )
        changed |= is_last and _shorten(job, node)
    return changed


def _move_before_chain(job: Job, node: Node) -> bool:
    chains = [_chain(value) for value in node.inputs if value and value.shape == node.output.shape]
    chain = next((chain for chain in chains if chain.source.rank <= 4), None)
    if chain is None:
        return False
    back = chain.view.inverse()
    views = [back.of_broadcast(value.shape) if value and value.rank else None for value in node.inputs]
    if any(view is None and value and value.rank for view, value in zip(views, node.inputs)):
        return False
    op = Builder(job.graph, node)
    operands = [view.build(op, value) if view else value for view, value in zip(views, node.inputs)]
    rkpatch.replace(node, chain.view.build(op, op.like(node, *operands)), op)
    return True


def _shorten(job: Job, node: Node) -> bool:
    source, view, nodes = _chain(node.output)
    if len(nodes) < 2 or not (view.is_reshape or any(map(_is_new_layout_op, nodes))):
        return False
    op = Builder(job.graph, node)
    result = view.build(op, source)
    if _cost(job, op.nodes) >= _cost(job, nodes):
        op.discard()
        return False
    rkpatch.replace(node, result, op)
    return True


def _cost(job: Job, nodes: Sequence[Node]) -> tuple[object, ...]:
    transposes = [node for node in nodes if node.op == "Transpose"]
    return job.judge.cost(nodes), len(transposes), sum(node.output.rank > 4 for node in nodes[:-1]), len(nodes)


def _chain(value: Value) -> Chain:
    """The longest chain of layout operators that ends in `value` and makes one view."""
    nodes: list[Node] = []
    while value.producer and _is_layout_op(value.producer):
        nodes.insert(0, value.producer)
        value = value.producer.inputs[0]
    chain = Chain(value, View.of(value.shape), [])
    for node in nodes:
        if (view := chain.view.then(node)) is None:
            source = node.inputs[0]
            chain, view = Chain(source, chain.view, []), View.of(source.shape).then(node)
        assert view is not None
        chain = Chain(chain.source, view, [*chain.nodes, node])
    return chain


def _is_plain(node: Node) -> bool:
    return node.is_linked and all(value.is_static and value.size for value in (*node.reads, *node.writes))


def _is_layout_op(node: Node) -> bool:
    return node.kind in LAYOUT_OPS and _is_plain(node)


def _is_new_layout_op(node: Node) -> bool:
    return node.name != node.origin and _is_layout_op(node)
