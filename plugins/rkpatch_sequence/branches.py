"""Inline what would hide the open axes: functions, and each If that takes the same branch at every length."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx

import rkpatch
from rkpatch import Builder, Graph, Node, Value

Decision = Callable[[Value], "np.ndarray | None"]  # a condition's value, if it is always the same


def inline(graph: Graph, decision: Decision) -> bool:
    """Returns whether there was any. Shapes are hidden meanwhile, or the builder would fold them into constants."""
    shapes, is_changed = {value: value.known_shape for value in graph.inputs}, False
    pending = [node for node in reversed(graph.nodes) if node.function or node.kind == "If"]
    while pending:
        if (body := _body(node := pending.pop(), decision)) is None:
            continue
        if not is_changed:
            forget_shapes(graph)
            for value in graph.inputs:
                value.known_shape = value.known_shape and (None,) * value.rank
        op, is_changed = Builder(graph, node), True
        rkpatch.replace(node, op.inline(node, body, *(node.inputs if node.function else ())), op)
        for made in op.nodes:
            made.origin = made.name  # in messages, the If would stand for the whole model
        pending += [made for made in reversed(op.nodes) if made.function or made.kind == "If"]
    for value, shape in shapes.items():
        value.known_shape = shape
    graph.sort()
    return is_changed


def _body(node: Node, decision: Decision) -> onnx.GraphProto | onnx.FunctionProto | None:
    if not node.is_linked or node.function:
        return node.function if node.is_linked else None
    condition = node.inputs[0].values if node.inputs[0].is_constant else decision(node.inputs[0])
    return None if condition is None else node.arg("then_branch" if np.ravel(condition)[0] else "else_branch")


def forget_shapes(graph: Graph) -> None:
    for value in (value for node in graph.nodes for value in node.writes):
        value.known_shape = value.known_shape and (None,) * value.rank
