"""Reading the nodes of contrib operators, for which ONNX has no schema."""

from __future__ import annotations

from rkpatch import Node, Value, Variable

MICROSOFT = "com.microsoft"


def operands(node: Node, count: int) -> list[Value]:
    """A node's first inputs, for an operator that may have no schema here. A missing input is a false value."""
    return [*node.inputs, *(Variable() for _ in range(count))][:count]


def any_used(*values: Value) -> bool:
    return any(value.is_used for value in values)
