"""Keep a compiler's optimiser from fusing a node with those before it."""

from __future__ import annotations

import numpy as np

from rkpatch import RESHAPES, Builder, InvalidNode, Node, Value, rule
from rkpatch_ops.helpers.parts import fenced_in_place, is_fence


@rule("*", last_resort=True)
def fenced_operand(op: Builder, node: Node) -> list[Value] | Value | None:
    """The same node, with its first operand, or a Concat's smallest, through a Conv that changes nothing."""
    place = min(range(len(node.inputs)), key=lambda index: node.inputs[index].size) if node.op == "Concat" else 0
    x = node.inputs[place] if node.inputs else None
    if not x or x.is_constant or not x.is_static or x.known_dtype != np.float32 or not 2 <= x.rank <= 4:
        return None
    if node.schema is None or node.bodies or op.needs_respelling(node) or _is_fenced(x):
        return None
    try:
        return op.like(node, *node.inputs[:place], fenced_in_place(op, x))
    except InvalidNode:  # exporters write some forms that only ONNX Runtime takes
        return None


def _is_fenced(x: Value) -> bool:
    source = x.producer.inputs[0] if x.producer and x.producer.op in RESHAPES else x
    return is_fence(source.producer)
