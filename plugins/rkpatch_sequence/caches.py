"""Recognise a cache: an input to which the model appends, and which it returns."""

from __future__ import annotations

from typing import NamedTuple

import onnx

from rkpatch import Graph, Value


class Cache(NamedTuple):
    past: Value
    axis: int
    new: Value


def source_of(y: Value) -> Value:
    """The tensor that an output is a copy of. Exporters leave Casts to the same type."""
    kind = y.known_dtype is not None and onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
    while (node := y.producer) and (node.op == "Identity" or (node.op == "Cast" and node.arg("to") == kind)):
        y = node.inputs[0]
    return y


def cache_behind(y: Value, graph: Graph) -> Cache | None:
    node = source_of(y).producer
    if node is None or node.op != "Concat" or len(node.inputs) != 2 or node.inputs[1].is_constant:
        return None
    past, new = node.inputs
    is_input = past in graph.inputs and past.known_shape is not None and past.known_dtype == y.known_dtype
    return Cache(past, node.arg("axis") % past.rank, new) if is_input else None
