"""Importers trip over attributes that are left at their defaults: some when they are written, some when not."""

from __future__ import annotations

from rkpatch import Builder, Node, Value, rule


def _is_plain(op: Builder, node: Node) -> bool:
    return op.opset in node.opsets and not node.bodies  # one from another opset is respelled first


@rule("*")
def write_defaults(op: Builder, node: Node) -> list[Value] | Value | None:
    """The same node, with every default attribute written out."""
    missing = {name: value for name, value in node.defaults.items() if name not in node.attrs}
    return op.like(node, **missing) if missing and _is_plain(op, node) else None


@rule("*")
def drop_defaults(op: Builder, node: Node) -> list[Value] | Value | None:
    """The same node, without the attributes that only repeat their defaults."""
    idle = [name for name, value in node.defaults.items() if node.attrs.get(name) == value]
    return op.like(node, **dict.fromkeys(idle)) if idle and _is_plain(op, node) else None
