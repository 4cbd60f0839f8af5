"""Changes to the scales that calibration finds, by the names of tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rkpatch import RESHAPES, WEIGHTED, Graph, Value

KEEP_SCALE = RESHAPES | {"MaxPool", "Transpose"}


def scale_edits(graph: Graph, clipping: Mapping[str, tuple[float, float]]) -> list[dict[str, Any]]:
    """Each takes the range of the tensor `source`, keeps `shares` of its ends, and gives that to `tensors`."""
    edits = []
    for node in graph.nodes:
        y, x = node.output, next(iter(node.inputs), node.output)
        # What a Clip cuts off needs no steps, but the toolkit knows that only of a Relu.
        is_clamp = node.op in ("Relu", "Clip") and x.producer and x.readers == [node] and not x.is_output
        is_clamp = is_clamp and x.node.op not in KEEP_SCALE
        if y.name in clipping or (is_clamp and node.op == "Clip"):
            tensors = [*_with_same_scale(y), *([x] if is_clamp else [])]
            readers = (r for value in tensors for r in value.readers if r.inputs[0] is value and r.op in WEIGHTED)
            edits.append(
                {
                    "source": y.name,
                    "shares": clipping.get(y.name, (1, 1)),
                    "tensors": [value.name for value in tensors],
                    "weighted": [reader.output.name for reader in readers],
                }
            )
    return edits


def _with_same_scale(value: Value) -> Iterator[Value]:
    yield value
    for reader in value.readers:
        if reader.op in KEEP_SCALE and reader.inputs[0] is value:
            yield from _with_same_scale(reader.output)
