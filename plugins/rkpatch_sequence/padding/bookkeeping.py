"""The small tensors that tell the static graph where its padding is. Each is built once, from the lengths."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping

import numpy as np

from rkpatch import Builder, Graph, Node, Value, Variable
from rkpatch_sequence.sizes import Layout, Lengths, Size

INDEX = np.dtype(np.int64)


class Bookkeeping:
    def __init__(self, graph: Graph, most: Lengths, stated: Mapping[str, Value]) -> None:
        """`stated` has the model's own inputs that hold a length."""
        self._graph, self._most, self._stated = graph, most, stated
        self._op = Builder(
            graph, Node("Identity", [], [], {}, name="lengths", opset=graph.opset, library=graph.library)
        )
        self.added: dict[str, Value] = {}  # new inputs, by length
        for name in ("length", "row", "valid", "mask", "bias", "size", "positions"):
            setattr(self, name, functools.cache(getattr(self, name)))

    def length(self, name: str) -> Value:
        """As int64[1]."""
        if (own := self._stated.get(name)) is None:
            stem = re.sub(r"\W+", "_", name).strip("_")
            self.added[name] = Variable(
                self._graph.names.fresh(stem if "length" in stem else f"{stem}_length"), INDEX, (1,)
            )
            return self.added[name]
        own = own if own.dtype == INDEX else self._op.Cast(own, to=INDEX)
        own = own if own.size == 1 else self._op.ReduceMax(own)
        return own if own.shape == (1,) else self._op.Reshape(own, [1])

    def row(self, layout: Layout) -> Value:
        """True outside the padding. Each element is valid above some length, so this is one comparison with a table.

        It is the last of four axes, or a compiler would make channels of it, of which it takes far fewer.
        """
        op, found = self._op, None
        for name in dict.fromkeys(size.length for size in layout if size.length):
            tables = [self._thresholds(x) if x.length == name else np.full(x.at(self._most), -1) for x in layout]
            is_valid = op.Less(op.constant(np.concatenate(tables).reshape(1, 1, 1, -1), INDEX), self.length(name))
            found = is_valid if found is None else op.And(found, is_valid)
        assert found is not None
        return found

    def valid(self, layout: Layout, rank: int, axis: int) -> Value:
        """That row along one axis of a tensor."""
        return self._along(self.row(layout), rank, axis)

    def _along(self, row: Value, rank: int, axis: int) -> Value:
        shape = tuple(row.size if index == axis else 1 for index in range(rank))
        return row if row.shape == shape else self._op.Reshape(row, shape)

    def _thresholds(self, size: Size) -> np.ndarray:
        assert size.length
        sizes = size.at({size.length: np.arange(self._most[size.length] + 1)})
        return np.searchsorted(sizes, np.arange(sizes[-1]), "right") - 1

    def mask(self, layout: Layout, rank: int, axis: int, dtype: np.dtype) -> Value:
        """1 outside the padding, and 0 in it."""
        return self._along(self._op.Cast(self.row(layout), to=dtype), rank, axis)

    def bias(self, layout: Layout, rank: int, axis: int, dtype: np.dtype, fill: float) -> Value:
        """0 outside the padding, and `fill` in it."""
        return self._op.Mul(self._op.Sub(1, self.mask(layout, rank, axis, dtype)), fill)

    def size(self, layout: Layout) -> Value:
        """The original's size of an axis, as int64[1]."""
        op, found = self._op, self._op.constant([0], INDEX)
        for size in layout:
            part = self.length(size.length) if size.length else op.constant([0], INDEX)
            for step in size.steps:
                for name, number, neutral in zip(("Mul", "Add", "Div"), step, (1, 0, 1)):
                    part = part if number == neutral else op.call(name, part, number)
            found = part if found.is_constant and not found.values.any() else op.Add(found, part)
        return found

    def positions(self, layout: Layout) -> Value:
        """For each element of a padded axis, its place in the original's."""
        op, rooms = self._op, [size.at(self._most) for size in layout]
        found = op.constant(np.concatenate([np.arange(room) for room in rooms]), INDEX)
        for index, size in enumerate(layout[:-1]):
            is_later = np.arange(sum(rooms)) >= sum(rooms[: index + 1])
            found = op.Add(found, op.Mul(op.constant(is_later, INDEX), self.size((size,))))
        return found

    def slots(self, layout: Layout, indices: Value) -> Value:
        """The inverse of `positions`."""
        op, found = self._op, indices
        for index, size in enumerate(layout[:-1]):
            end, used = (op.Reshape(self.size(part), [1] * indices.rank) for part in (layout[: index + 1], (size,)))
            is_later = op.Cast(op.Less(op.Sub(end, 1), indices), to=INDEX)
            found = op.Add(found, op.Mul(is_later, op.Sub(size.at(self._most), used)))
        return found

    def clipped(self, indices: Value, size: int) -> Value:
        return self._op.Clip(indices, 0, size - 1)
