"""Changes to a graph's links that can be taken back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from rkpatch.ir.nodes import Node, Value
from rkpatch.rewrite.builder import Builder


class Journal:
    """Makes edits, and remembers how to undo each."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], Any]] = []

    def mark(self) -> int:
        return len(self._undo)

    def rollback(self, mark: int = 0) -> None:
        while len(self._undo) > mark:
            self._undo.pop()()

    def commit(self) -> None:
        self._undo.clear()

    def replace(self, node: Node, results: Sequence[Value | None], op: Builder) -> None:
        """Put `results`, built with `op`, in the place of the node's outputs, and unlink what is then unused.

        The old values live on where they can, so tensors keep the names that users know.
        """
        self._undo.append(op.discard)
        old_outputs, orphans = list(node.outputs), list(node.reads)
        self._unlink(node)
        adopted: dict[Value, Value] = {}
        for old, new in zip(old_outputs, results):
            if not new or not old.is_used:
                continue
            is_fresh = new.producer in op.nodes and new not in adopted
            new = adopted.get(new, new)
            if not is_fresh and not old.is_output:
                self.redirect(old, new)
                continue
            new = new if is_fresh else op.identity(new)
            maker = new.producer
            assert maker is not None
            self._assign(maker.outputs, maker.outputs.index(new), old)
            self.redirect(new, old)
            adopted[new] = old
            if new.is_static or not old.is_static:
                self._retype(old, new)
        self._prune([*orphans, *(value for made in op.nodes for value in made.writes)])
        if (heir := old_outputs[0].producer) in op.nodes and len(op.nodes) == 1 and heir.op == node.op:
            heir.name, heir.source = node.name, node.source  # the same node in another form

    def redirect(self, old: Value, new: Value, readers: Sequence[Node] | None = None) -> None:
        for reader in old.readers if readers is None else readers:
            for side in (reader.inputs, reader.captured):
                for index in [index for index, value in enumerate(side) if value is old]:
                    self._assign(side, index, new)

    def _assign(self, side: list[Value], index: int, value: Value) -> None:
        self._undo.append(functools.partial(side.__setitem__, index, side[index]))
        side[index] = value

    def _retype(self, value: Value, like: Value) -> None:
        dtype = value.known_dtype if like.known_dtype is None else like.known_dtype
        for name, new in (("known_dtype", dtype), ("known_shape", like.known_shape)):
            self._undo.append(functools.partial(setattr, value, name, getattr(value, name)))
            setattr(value, name, new)

    def _unlink(self, node: Node) -> None:
        for side in (node.inputs, node.captured, node.outputs):
            self._undo.append(functools.partial(side.extend, list(side)))
        node.unlink()

    def _prune(self, values: list[Value]) -> None:
        while values:
            node = values.pop().producer
            if node and not any(value.is_used for value in node.writes):
                values += node.reads
                self._unlink(node)


def replace(node: Node, results: Value | Sequence[Value | None], op: Builder) -> None:
    """For passes: put `results`, built with `op`, in the place of the node's outputs. Call `graph.sort()` after."""
    Journal().replace(node, [results] if isinstance(results, Value) else results, op)


def redirect(old: Value, new: Value, readers: Sequence[Node] | None = None) -> None:
    """For passes: let these nodes, or all that read `old`, read `new` instead."""
    Journal().redirect(old, new, readers)
