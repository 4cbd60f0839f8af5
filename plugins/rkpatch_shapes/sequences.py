"""Remove sequences of a fixed length and optional values, whose contents are known before the model runs."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Decline, Node, Value, require


def without_container(op: Builder, node: Node) -> list[Value] | None:
    """What takes the place of a node whose sequence or optional is known, or None.

    A sequence becomes a SequenceConstruct of its elements, which is gone once its last reader is.
    """
    if node.domain or not ("Sequence" in node.op or "Optional" in node.op):
        return None
    try:
        with op.active():
            return _optional(op, node) if "Optional" in node.op else _sequence(op, node)
    except Decline:
        return None


def _optional(op: Builder, node: Node) -> list[Value] | None:
    if node.op == "Optional":
        return None
    held = node.reads
    if held and (maker := held[0].producer) and maker.kind == "Optional":
        held = maker.reads
    elif held:
        require(held[0].known_dtype is not None, "it may be empty")
    return [op.constant(bool(held))] if node.op == "OptionalHasElement" else held or None


def _sequence(op: Builder, node: Node) -> list[Value] | None:
    def position(default: int) -> int:
        index = int(np.ravel(node.arg("position", default))[0])
        require(-len(items) <= index < len(items) + (node.op == "SequenceInsert"), "the position is out of range")
        return index

    if node.op == "SplitToSequence":
        return [_construct(op, _split(op, node))]
    if node.op in ("SequenceConstruct", "SequenceEmpty", "ReverseSequence"):
        return None
    items = _elements(node.inputs[0])
    match node.op:
        case "SequenceLength":
            return [op.constant(len(items), np.int64)]
        case "SequenceAt":
            return [items[position(0)]]
        case "SequenceInsert":
            items.insert(position(len(items)), node.inputs[1])
        case "SequenceErase":
            del items[position(-1)]
            return [_construct(op, items) if items else op.SequenceEmpty(dtype=_elements(node.inputs[0])[0].dtype)]
        case "ConcatFromSequence":
            require(items, "it is empty")
            axis = node.arg("axis")
            return [op.Concat(*(op.Unsqueeze(x, [axis]) if node.arg("new_axis") else x for x in items), axis=axis)]
        case "SequenceMap":
            columns = [_elements(x) if x.known_dtype is None else [x] * len(items) for x in node.inputs]
            results = [op.inline(node, node.arg("body"), *row) for row in zip(*columns)]
            return [_construct(op, list(column)) for column in zip(*results)] or None
    return [_construct(op, items)]


def _construct(op: Builder, items: list[Value]) -> Value:
    require(items, "it is empty")
    return op.SequenceConstruct(*items)


def _elements(sequence: Value) -> list[Value]:
    maker = sequence.producer
    if maker is None or maker.kind not in ("SequenceConstruct", "SequenceEmpty"):
        raise Decline("its length is not known")
    return list(maker.inputs)


def _split(op: Builder, node: Node) -> list[Value]:
    x, axis, sizes = node.inputs[0], node.arg("axis"), node.arg("split", 1)
    require(not node.output.is_output and x.size, "the sequence stays")
    if isinstance(sizes, int):
        sizes = [min(sizes, x.shape[axis] - start) for start in range(0, x.shape[axis], sizes)]
    parts = op.Split(x, sizes, axis=axis)
    return parts if node.input("split") or node.arg("keepdims") else [op.Squeeze(part, [axis]) for part in parts]
