"""Round each layer's weights so that its results change least, and let its bias take up the mean of what is left.

This is GPTQ (Frantar and others, 2022): the error of each rounded column is passed on to the columns whose inputs
are correlated with its own. The compiler finds the weights already on its grid, and keeps them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rkpatch import Sample
from rkpatch_quantize.rewrites.patches import has_patches, patches
from rkpatch_quantize.simulation.arithmetic import Arithmetic
from rkpatch_quantize.simulation.quantized import Quantized
from rkpatch_quantize.simulation.simulator import Arrays
from rkpatch_quantize.simulation.weights import Weights

BLOCK = 288  # columns whose correlations are kept together; time and memory then grow only as the weights do
DAMPING = 0.01
CANCELLATION = 1e-4  # what float32 sums may lose where the mean is far larger than the spread


@dataclass
class Moments:
    """Of what a layer multiplies by its weights."""

    count: int
    sums: np.ndarray  # [groups, columns]
    products: list[np.ndarray]  # for each block of columns: [groups, columns, columns]

    @classmethod
    def of(cls, columns: np.ndarray) -> Moments:
        """`columns` is [groups, columns, places]."""
        blocks = (columns[:, span] for span in _blocks(columns.shape[1]))
        return cls(columns.shape[2], columns.sum(2), [block @ block.swapaxes(1, 2) for block in blocks])

    def add(self, other: Moments) -> None:
        self.count += other.count
        for mine, theirs in zip((self.sums, *self.products), (other.sums, *other.products)):
            mine += theirs


def round_weights(model: Quantized) -> Quantized | None:
    simulator = model.simulator
    layers = [x.weights for x in simulator.layers if x.weights and has_patches(x.weights)]

    def measure(numbered: tuple[int, Sample]) -> list[Moments]:
        random, trace = np.random.default_rng(numbered[0]), simulator.trace(numbered[1])
        return [Moments.of(patches(weights, trace[weights.node.inputs[0]], random)) for weights in layers]

    by_sample = simulator.map(measure, enumerate(model.samples.fitting))
    moments = next(by_sample)
    for more in by_sample:
        for total, one in zip(moments, more):
            total.add(one)
    usable = [pair for pair in zip(layers, moments) if all(np.isfinite(x).all() for x in pair[1].products)]
    tuned: Arrays = {}
    offsets = dict(model.offsets)
    for (weights, _), (rows, offset) in zip(
        usable, simulator.map(lambda pair: _tuned(*pair, model.arithmetic), usable)
    ):
        tuned[weights.constant] = weights.from_rows(rows)
        if weights.bias is not None:
            offsets[weights.constant] = {weights.bias: offset.reshape(weights.bias.shape)}
    return model.replace(tuned=tuned, offsets=offsets) if tuned else None


def _tuned(weights: Weights, moments: Moments, arithmetic: Arithmetic) -> tuple[np.ndarray, np.ndarray]:
    """The rounded rows, and what their biases must gain."""
    rows = weights.rows()
    grid, shape = arithmetic.weight_grid(rows), (weights.groups, len(rows) // weights.groups, -1)
    step, first, last = (np.broadcast_to(x, (len(rows), 1)).reshape(shape) for x in (grid.step, grid.first, grid.last))
    exact, mean = rows.reshape(shape) / step, moments.sums[..., None] / moments.count
    # The extremes decide the compiler's grid, so they go to its ends whatever the errors.
    axis = 2 if arithmetic.scales_per_channel else None
    ends = [exact.min(axis, keepdims=True), exact.max(axis, keepdims=True)]
    rounded = np.empty_like(exact)
    for span, products in zip(_blocks(exact.shape[2]), moments.products):
        block, offset = exact[..., span], mean[:, span].astype(float) * (weights.bias is not None)
        floor = np.where((block == ends[1]) & (block > last - 1), last, first)
        ceiling = np.where((block == ends[0]) & (block < first + 1), first, last)
        squares = products / moments.count * (1 + CANCELLATION * np.eye(products.shape[1]))
        covariance = squares - offset * offset.swapaxes(1, 2)
        rounded[..., span] = _compensated(block, floor, ceiling, covariance, moments.count)
    return (rounded * step).reshape(rows.shape), ((exact - rounded) * step) @ mean


def _compensated(
    exact: np.ndarray, floor: np.ndarray, ceiling: np.ndarray, covariance: np.ndarray, count: int
) -> np.ndarray:
    """Round [groups, rows, columns] to whole numbers, column by column."""
    size = exact.shape[2]
    variances = np.maximum(np.einsum("gii->gi", covariance), 0)
    doubt = DAMPING + size / count  # correlations that few places show are not to be trusted
    damping = doubt * variances + DAMPING * variances.mean(1, keepdims=True) + 1e-30
    factor = np.linalg.cholesky(covariance + damping[..., None] * np.eye(size))
    feedback = (factor / np.einsum("gii->gi", factor)[:, None]).astype(np.float32)
    exact, floor, ceiling = (np.ascontiguousarray(x.swapaxes(1, 2)) for x in (exact, floor, ceiling))
    errors = np.zeros_like(exact)
    for column in reversed(range(size)):
        owed = feedback[:, None, column + 1 :, column] @ errors[:, column + 1 :]
        rounded = np.rint(exact[:, column] + owed[:, 0]).clip(floor[:, column], ceiling[:, column])
        errors[:, column] = exact[:, column] - rounded
    return np.rint(exact - errors).swapaxes(1, 2)


def _blocks(columns: int) -> Iterator[slice]:
    size = math.ceil(columns / math.ceil(columns / BLOCK))
    return (slice(start, start + size) for start in range(0, columns, size))
