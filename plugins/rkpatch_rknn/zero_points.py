"""The toolkit takes a zero point of 0 for symmetric quantization, and changes the scale by 128/127."""

from __future__ import annotations

import numpy as np

from rkpatch import Constant, Graph, Node

MIDDLE = {np.dtype(np.int8): 0, np.dtype(np.uint8): 128}  # the toolkit moves uint8 to int8


def off_centre(graph: Graph) -> Graph:
    """A copy in which such zero points, and the weights with them, are one step off.

    The values stay, except that the lowest of the 256 becomes the next one.
    """
    graph = graph.copy()
    for node in graph.nodes:
        if node.op not in ("QuantizeLinear", "DequantizeLinear") or len(node.reads) < 3:
            continue
        data, zero = node.inputs[0], node.inputs[2]
        if not zero.is_constant or zero.dtype not in MIDDLE or _meets_integers(node):
            continue
        if not (step := (zero.values == MIDDLE[zero.dtype]).astype(np.int16)).any():
            continue
        if data.is_constant and node.op == "DequantizeLinear":
            along = [-1 if axis == node.arg("axis", 1) % data.rank else 1 for axis in range(data.rank)]
            _lower(graph, node, 0, step.reshape(along) if step.size > 1 else step.item())
        _lower(graph, node, 2, step)
    return graph


def _meets_integers(node: Node) -> bool:
    """Whether anything but the other half of a pair sees the integers, so that they must stay."""
    q = node.output if node.op == "QuantizeLinear" else node.inputs[0]
    is_made = q.is_constant or (q.producer is not None and q.producer.op == "QuantizeLinear")
    return not is_made or q.is_output or any(reader.op != "DequantizeLinear" for reader in q.readers)


def _lower(graph: Graph, node: Node, index: int, step: np.ndarray | int) -> None:
    old = node.inputs[index]
    lowered = np.maximum(old.values.astype(np.int16) - step, np.iinfo(old.dtype).min)
    node.inputs[index] = Constant(graph.names.fresh(old.name), np.asarray(lowered, old.dtype))
