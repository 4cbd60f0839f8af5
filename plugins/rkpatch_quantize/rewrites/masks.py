"""Attention masks add the lowest float, which leaves no steps for the scores. A far smaller number hides as well."""

from __future__ import annotations

import numpy as np

from rkpatch import LAYOUT, Constant, Graph, Value
from rkpatch_quantize.simulation.quantized import Quantized
from rkpatch_quantize.simulation.simulator import Rounding, Simulator

DEPTHS = (16, 32, 64, 128, 256)
HUGE = 1000
CARRIERS = LAYOUT | {"Add", "Cast", "Clip", "Div", "Max", "Min", "Mul", "Sub", "Where"}
TOLERANCE = 1e-3  # of each output's norm


def shrink_masks(model: Quantized) -> Quantized | None:
    """To the least depth at which the float model's outputs stay as they are, and half as much again."""
    if not (masks := _masks(model.graph)):
        return None
    samples = model.samples.fitting
    wanted = [model.simulator.run(sample, Rounding()) for sample in samples]
    for depth in DEPTHS:
        simulator = Simulator(_with_depth(model.graph, masks, depth), model.arithmetic.fuses_activations)
        pairs = (pair for x, right in zip(samples, wanted) for pair in zip(simulator.run(x, Rounding()), right))
        if all(
            np.linalg.norm(np.subtract(got, right, dtype=float)) <= TOLERANCE * np.linalg.norm(right)
            for got, right in pairs
        ):
            return model.with_graph(_with_depth(model.graph, masks, 1.5 * depth))
    return None


def _masks(graph: Graph) -> set[str]:
    """The names of constants with huge values that end in a Softmax and nowhere else."""
    masking: set[Value] = set()
    for node in reversed(graph.nodes):
        for value in node.reads:
            ends = (r.kind == "Softmax" or (r.kind in CARRIERS and masking.issuperset(r.writes)) for r in value.readers)
            if not value.is_output and all(ends):
                masking.add(value)
    floats = (value for value in masking if value.is_constant and value.dtype.kind == "f")
    return {value.name for value in floats if np.abs(value.values).max(initial=0) >= HUGE}


def _with_depth(graph: Graph, masks: set[str], depth: float) -> Graph:
    graph = graph.copy()
    for value in graph.values():
        if isinstance(value, Constant) and value.name in masks:
            array = value.values
            value.values = np.where(np.abs(array) >= HUGE, np.sign(array) * depth, array).astype(array.dtype)
    return graph
