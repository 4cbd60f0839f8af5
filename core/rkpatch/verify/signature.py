"""A key that is the same for parts of a graph that compute the same."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Sequence

import numpy as np

from rkpatch.ir.nodes import Value, upstream

SMALL = 4096  # elements of a constant that are quick to read


def signature(outputs: Sequence[Value], leaves: Sequence[Value], largest: float = math.inf) -> Hashable:
    """All that decides how `outputs` depend on `leaves`, but for the values of constants above `largest` elements."""
    numbers: dict[Value, int] = {}

    def describe(value: Value) -> Hashable:
        if not value or value in numbers:
            return numbers.get(value)
        numbers[value] = len(numbers)
        content = _digest(value.values) if value.is_constant and value.size <= largest else value.is_constant
        return value.known_dtype, value.known_shape, content

    nodes = tuple(
        (
            (node.kind, node.opsets[0], hash(repr(sorted(node.attrs.items())))),
            tuple(map(describe, (*node.inputs, *node.captured, *node.outputs))),
        )
        for node in upstream(outputs, set(leaves))
    )
    return nodes, tuple(map(describe, outputs))


def _digest(array: np.ndarray) -> bytes:
    content = repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes()
    return hashlib.sha1(content, usedforsecurity=False).digest()
