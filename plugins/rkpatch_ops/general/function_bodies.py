"""The definitions that ONNX itself gives for some operators."""

from __future__ import annotations

from rkpatch import Builder, Node, Value, definition, rule
from rkpatch_ops.helpers.numeric import cast


@rule("CastLike")
def cast_like(op: Builder, node: Node) -> Value:
    """A Cast to the other input's type."""
    x, like = node.inputs
    return cast(op, x, like.dtype)


@rule("*")
def function_body(op: Builder, node: Node) -> list[Value] | None:
    """The body that the operator's schema defines it by."""
    if node.op == "DynamicQuantizeLinear" and any("Integer" in reader.op for reader in node.output.readers):
        return None  # once decomposed, it would no longer match the rules that dequantize the product
    body = definition(node)
    return None if body is None else op.inline(node, body, *node.inputs)
