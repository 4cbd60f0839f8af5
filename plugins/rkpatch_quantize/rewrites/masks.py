"""Attention masks add the lowest float, which leaves no steps for the scores. A far smaller number hides as well."""

from __future__ import annotations

import numpy as np

import rkpatch
from rkpatch import LAYOUT, Constant, Graph, Node, Sample, Value, downstream
from rkpatch_quantize.simulation.quantized import Quantized

HUGE = 1000
MARGIN = 12  # below the lowest score. Less than a hundred-thousandth of the attention is then left
CARRIERS = LAYOUT | {"Add", "Cast", "Max", "Min", "Sub", "Where"}


def shrink_masks(model: Quantized) -> Quantized | None:
    """The depth comes from the spread of the scores, so it also holds for padding that no sample has."""
    if not (masks := _masks(model.graph)):
        return None
    graph = model.graph
    reached = downstream(graph.nodes, masks)
    scores = [node.inputs[0] for node in reached if node.kind == "Softmax"]

    def spread(sample: Sample) -> float:
        known = {value: sample[value.name] for value in graph.inputs}
        widest = 0.0
        for _, array in rkpatch.stream(scores, known):
            seen = np.ma.masked_less(array, array.max() - HUGE / 2)
            widest = max(widest, float(np.ma.filled(seen.max(-1) - seen.min(-1), 0).max()))
        return widest

    depth = max(map(spread, model.samples.fitting)) + MARGIN
    return model.with_graph(_with_depth(graph, {mask.name for mask in masks}, depth)) if depth < HUGE / 4 else None


def _masks(graph: Graph) -> list[Value]:
    """Constants with huge values that reach a Softmax at their full size, and nothing else."""
    masking: dict[Value, None] = {}
    for node in reversed(graph.nodes):
        for value in node.reads:
            ends = (r.kind == "Softmax" or (_carries(r, value) and r.output in masking) for r in value.readers)
            if not value.is_output and all(ends):
                masking[value] = None
    floats = (value for value in masking if value.is_constant and value.dtype.kind == "f")
    return [value for value in floats if np.abs(value.values).max(initial=0) >= HUGE]


def _carries(node: Node, value: Value) -> bool:
    """A Mul must be the one that switches the mask on, as in (1 - seen) * lowest."""
    return len(node.writes) == 1 and (node.kind in CARRIERS or (node.kind == "Mul" and value.is_constant))


def _with_depth(graph: Graph, masks: set[str], depth: float) -> Graph:
    graph = graph.copy()
    for value in graph.values():
        if isinstance(value, Constant) and value.name in masks:
            array = value.values
            value.values = np.where(np.abs(array) >= HUGE, np.sign(array) * depth, array).astype(array.dtype)
    return graph
