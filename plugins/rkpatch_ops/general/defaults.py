"""The same node, written in another way. Some importers fail if a default is written, and others if it is not."""

from __future__ import annotations

from typing import Any

import numpy as np

from rkpatch import Builder, Decline, InvalidNode, Node, Value, rule


def _is_plain(op: Builder, node: Node) -> bool:
    return not op.needs_respelling(node) and not node.bodies


@rule("*")
def write_defaults(op: Builder, node: Node) -> list[Value] | Value | None:
    """The same node, with every default attribute written out."""
    missing = {name: value for name, value in node.defaults.items() if name not in node.attrs}
    return _like_if_valid(op, node, missing) if missing and _is_plain(op, node) else None


@rule("*")
def drop_defaults(op: Builder, node: Node) -> list[Value] | Value | None:
    """The same node, without the attributes that only repeat their defaults."""
    redundant = [name for name, value in node.defaults.items() if node.attrs.get(name) == value]
    return _like_if_valid(op, node, dict.fromkeys(redundant)) if redundant and _is_plain(op, node) else None


@rule("Softmax", "LogSoftmax", "Concat", "Split", "Gather")
def axis_from_zero(op: Builder, node: Node) -> list[Value] | Value | None:
    """The same node, with a negative axis counted from the start."""
    axis = node.arg("axis")
    return op.like(node, axis=axis % node.inputs[0].rank) if axis < 0 and _is_plain(op, node) else None


@rule("*")
def distinct_operands(op: Builder, node: Node) -> list[Value] | Value | None:
    """The same node, with a copy of each tensor that it reads twice."""
    if len(set(node.reads)) == len(node.reads) or not _is_plain(op, node):
        return None
    if node.op == "Where" and node.inputs[1] is node.inputs[2]:
        return None  # a compiler would fold the copy away, and there is nothing to choose

    def copy(x: Value) -> Value:
        return op.constant(x.values, x.dtype) if x.is_constant else x * 1 if x.dtype.kind == "f" else x

    return op.like(node, *(copy(x) if x and x in node.inputs[:index] else x for index, x in enumerate(node.inputs)))


@rule("Conv", "ConvTranspose", "LayerNormalization")
def write_bias(op: Builder, node: Node) -> list[Value] | Value | None:
    """The same node, with a bias of zeros."""
    x, w = node.inputs[:2]
    shape = w.shape if node.op == "LayerNormalization" else node.output.shape[1]
    return None if node.input("B") else op.like(node, x, w, op.constant(np.zeros(shape), w.dtype))


def _like_if_valid(op: Builder, node: Node, changes: dict[str, Any]) -> list[Value] | Value:
    try:
        return op.like(node, **changes)
    except InvalidNode as error:  # exporters write some forms that only ONNX Runtime takes
        raise Decline(str(error)) from error
