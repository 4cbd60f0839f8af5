"""Importers trip over attributes that are left at their defaults: some when they are written, some when not."""

from __future__ import annotations

from typing import Any

from rkpatch import Builder, Decline, InvalidNode, Node, Value, rule


def _is_plain(op: Builder, node: Node) -> bool:
    return op.opset in node.opsets and not node.bodies  # one from another opset is respelled first


@rule("*")
def write_defaults(op: Builder, node: Node) -> list[Value] | Value | None:
    """The same node, with every default attribute written out."""
    missing = {name: value for name, value in node.defaults.items() if name not in node.attrs}
    return _restated(op, node, missing) if missing and _is_plain(op, node) else None


@rule("*")
def drop_defaults(op: Builder, node: Node) -> list[Value] | Value | None:
    """The same node, without the attributes that only repeat their defaults."""
    idle = [name for name, value in node.defaults.items() if node.attrs.get(name) == value]
    return _restated(op, node, dict.fromkeys(idle)) if idle and _is_plain(op, node) else None


def _restated(op: Builder, node: Node, changes: dict[str, Any]) -> list[Value] | Value:
    try:
        return op.like(node, **changes)
    except InvalidNode as error:  # exporters write some forms that only ONNX Runtime takes
        raise Decline(str(error)) from error
