"""The rule that converts any operator to the output opset."""

from __future__ import annotations

from rkpatch import Builder, Node, Value, rule


@rule("*")
def respell(op: Builder, node: Node) -> list[Value] | None:
    """The same operator converted to the output opset: attributes become inputs, or inputs attributes."""
    return op.respell(node) if op.needs_respelling(node) and not node.bodies else None
