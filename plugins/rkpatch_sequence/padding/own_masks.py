"""Find the tensors that the model's own mask or length may have cleared already."""

from __future__ import annotations

from rkpatch import ELEMENTWISE, Graph, Value
from rkpatch_sequence.open_axes import OpenAxes
from rkpatch_sequence.probes import dependents, is_mask

KEEP_A_MASK = ELEMENTWISE | {"Expand", "Reshape", "Slice", "Softmax", "Squeeze", "Transpose", "Unsqueeze"}


def masked_by_the_model(graph: Graph, axes: OpenAxes) -> set[Value]:
    """Noise alone cannot tell: padding that leaks into a maximum, say, changes nothing on most inputs."""
    found = {value for value in graph.inputs if is_mask(value) or value.name in axes.counters}
    data = dependents(graph, [value for value in graph.inputs if value not in found])
    for node in graph.nodes:
        if not found.isdisjoint(node.reads) and (node.op in KEEP_A_MASK or data.isdisjoint(node.reads)):
            found.update(node.writes)
    return found
