"""Changes to the scales that calibration finds, by the names of tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rkpatch import RESHAPES, WEIGHTED, Graph, Value

KEEP_SCALE = RESHAPES | {"MaxPool", "Transpose"}

Edit = dict[str, Any]


def scale_edits(graph: Graph, clipping: Mapping[str, tuple[float, float]], states: Mapping[str, str]) -> list[Edit]:
    """Each takes the range of the tensors `sources`, keeps `shares` of its ends, and gives that to `tensors`."""
    edits = []
    for node in graph.nodes:
        y, x = node.output, next(iter(node.inputs), node.output)
        # What a Clip cuts off needs no steps, but the toolkit knows that only of a Relu.
        is_clamp = node.op in ("Relu", "Clip") and x.producer and x.readers == [node] and not x.is_output
        is_clamp = is_clamp and x.node.op not in KEEP_SCALE
        if y.name in clipping or (is_clamp and node.op == "Clip"):
            edits.append(_edit([y], [*_with_same_scale(y), *([x] if is_clamp else [])], clipping.get(y.name, (1, 1))))
    ends = {value.name: value for value in (*graph.inputs, *graph.outputs)}
    for name, fed in states.items():
        y = ends[name]
        while y.producer and y.node.op in KEEP_SCALE:
            y = y.node.inputs[0]
        edits.append(_edit([y, ends[fed]], [*_with_same_scale(y), *_with_same_scale(ends[fed])], (1, 1)))
    return edits


def _edit(sources: list[Value], tensors: list[Value], shares: tuple[float, float]) -> Edit:
    readers = (r for value in tensors for r in value.readers if r.inputs[0] is value and r.op in WEIGHTED)
    return {
        "sources": [value.name for value in sources],
        "shares": shares,
        "tensors": [value.name for value in tensors],
        "weighted": [reader.output.name for reader in readers],
    }


def _with_same_scale(value: Value) -> Iterator[Value]:
    yield value
    for reader in value.readers:
        if reader.op in KEEP_SCALE and reader.inputs[0] is value:
            yield from _with_same_scale(reader.output)
