"""Take the mean of each tensor's rounding error out again, in the biases of the next weighted layers.

A channel that is small beside the tensor's step, or that dwells on one value, is rounded mostly in one direction.
"""

from __future__ import annotations

import numpy as np

from rkpatch import LAYOUT, Sample, Value
from rkpatch_quantize.rewrites.patches import has_patches, patches
from rkpatch_quantize.simulation.quantized import Quantized
from rkpatch_quantize.simulation.simulator import Arrays, Simulator

# The mean of an error passes through these.
LINEAR = LAYOUT | {"Add", "AveragePool", "GlobalAveragePool", "Mul", "ReduceMean", "Resize", "Sub"}


def correct_biases(model: Quantized) -> Quantized | None:
    simulator, samples, rounders = model.simulator, model.samples.fitting, model.rounders

    def measure(sample: Sample) -> tuple[Arrays, Arrays]:
        trace = simulator.trace(sample)
        return trace, {value: rounder(trace[value]) - trace[value] for value, rounder in rounders.items()}

    typical: Arrays = {}
    errors: Arrays = {}
    for trace, found in simulator.map(measure, samples):
        typical = {v: typical.get(v, 0) + x / len(samples) if x.dtype.kind == "f" else x for v, x in trace.items()}
        errors = {value: errors.get(value, 0) + error / len(samples) for value, error in found.items()}
    offsets = {value: _offsets(simulator, typical, value, error) for value, error in errors.items()}
    return model.replace(offsets={**model.offsets, **offsets}) if any(offsets.values()) else None


def _offsets(simulator: Simulator, typical: Arrays, value: Value, error: np.ndarray) -> Arrays:
    """What each bias must gain to undo this error of one tensor."""
    errors, offsets = {value: error}, {}
    for layer in simulator.layers:
        if errors.keys().isdisjoint(layer.inputs):
            continue
        if (weights := layer.weights) and weights.bias is not None and has_patches(weights):
            mean = patches(weights, errors[weights.node.inputs[0]], np.random.default_rng(0)).mean(2, keepdims=True)
            rows = weights.rows().reshape(weights.groups, -1, mean.shape[1])
            offsets[weights.bias] = np.nan_to_num(-(rows @ mean), posinf=0, neginf=0).reshape(weights.bias.shape)
        elif all(node.kind in LINEAR for node in layer.nodes):
            shifted = {x: typical[x] + errors[x] for x in layer.inputs if x in errors}
            before, after = simulator.run_layer(layer, typical), simulator.run_layer(layer, typical | shifted)
            errors |= {y: after[y] - before[y] for y in layer.outputs}
    return offsets
