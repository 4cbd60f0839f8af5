"""Store a quantized model's values under other zero points, for a compiler that takes only some."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rkpatch import Constant, Graph, Node


def move_zero_points(graph: Graph, moved: Callable[[np.ndarray], np.ndarray]) -> Graph:
    """A copy in which each 8-bit zero point of QuantizeLinear and DequantizeLinear is `moved(zero_point)`.

    Weights move with it, so values stay as they are unless they then lie outside the type.
    """
    graph = graph.copy()
    for node in graph.nodes:
        if node.op not in ("QuantizeLinear", "DequantizeLinear") or not _is_free(node):
            continue
        data, scale = node.inputs[:2]
        stored = node.output if node.op == "QuantizeLinear" else data
        old = node.inputs[2].values if len(node.reads) > 2 else np.zeros(scale.shape, stored.dtype)
        new = np.asarray(moved(old))
        if stored.is_constant:
            along = [-1 if axis == node.arg("axis", 1) % data.rank else 1 for axis in range(data.rank)]
            step, limits = new.astype(np.int16) - old, np.iinfo(new.dtype)
            shifted = np.clip(data.values + step.reshape(along if step.size > 1 else ()), limits.min, limits.max)
            data = Constant(graph.names.fresh(data.name), np.asarray(shifted, new.dtype))
        zero = Constant(graph.names.fresh(f"{node.name}_zero_point"), new)
        node.inputs.clear()
        node.inputs.extend([data, scale, zero])
    for node in graph.nodes:
        if node.op == "QuantizeLinear" and len(node.reads) > 2:
            node.output.known_dtype = node.inputs[2].known_dtype
    return graph


def _is_free(node: Node) -> bool:
    """Whether the integers have 8 bits, and only the two halves of a pair see them."""
    stored = node.output if node.op == "QuantizeLinear" else node.inputs[0]
    pair = [*filter(None, [stored.producer]), *stored.readers]
    is_made_here = stored.is_constant or (stored.producer is not None and stored.producer.op == "QuantizeLinear")
    is_hidden = not stored.is_output and all(reader.op == "DequantizeLinear" for reader in stored.readers)
    is_fixed = all(value.is_constant for half in pair for value in half.reads[1:])
    is_plain = not any(half.attrs.get("block_size") or half.attrs.get("output_dtype") for half in pair)
    return stored.known_dtype in (np.int8, np.uint8) and is_made_here and is_hidden and is_fixed and is_plain
