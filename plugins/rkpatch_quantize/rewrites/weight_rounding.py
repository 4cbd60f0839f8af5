"""Round each layer's weights so that its results change least, and let its bias take up the mean of what is left.

This is GPTQ (Frantar and others, 2022): the error of each rounded column is passed on to the columns whose inputs
are correlated with its own. The compiler finds the weights already on its grid, and keeps them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rkpatch import Sample, Value
from rkpatch_quantize.simulation.arithmetic import Arithmetic
from rkpatch_quantize.simulation.quantized import Quantized
from rkpatch_quantize.simulation.weights import Weights

BLOCK = 288  # columns whose correlations are kept together; time and memory then grow only as the weights do
PLACES = 256  # that are taken from one sample
DAMPING = 0.01


@dataclass
class Moments:
    """Of what a layer multiplies by its weights."""

    count: int
    sums: np.ndarray  # [groups, columns]
    products: list[np.ndarray]  # for each block of columns: [groups, columns, columns]

    @classmethod
    def of(cls, patches: np.ndarray) -> Moments:
        """`patches` is [groups, columns, places]."""
        blocks = (patches[:, span] for span in _blocks(patches.shape[1]))
        return cls(patches.shape[2], patches.sum(2), [block @ block.swapaxes(1, 2) for block in blocks])

    def add(self, other: Moments) -> None:
        self.count += other.count
        for mine, theirs in zip((self.sums, *self.products), (other.sums, *other.products)):
            mine += theirs


def round_weights(model: Quantized) -> Quantized | None:
    simulator = model.simulator
    layers = [x.weights for x in simulator.layers if x.weights and _has_patches(x.weights)]

    def measure(numbered: tuple[int, Sample]) -> list[Moments]:
        random, trace = np.random.default_rng(numbered[0]), simulator.trace(numbered[1])
        return [Moments.of(_patches(weights, trace[weights.node.inputs[0]], random)) for weights in layers]

    by_sample = simulator.map(measure, enumerate(model.samples.fitting))
    moments = next(by_sample)
    for more in by_sample:
        for total, one in zip(moments, more):
            total.add(one)
    tuned = simulator.map(lambda pair: _tuned(*pair, model.arithmetic), zip(layers, moments))
    return (
        model.replace(tuned={value: array for arrays in tuned for value, array in arrays.items()}) if layers else None
    )


def _tuned(weights: Weights, moments: Moments, arithmetic: Arithmetic) -> dict[Value, np.ndarray]:
    rows, bias = weights.rows(), weights.bias
    if not all(np.isfinite(array).all() for array in (rows, *moments.products)):
        return {}
    grid, shape = arithmetic.weight_grid(rows), (weights.groups, len(rows) // weights.groups, -1)
    step, first, last = (np.broadcast_to(x, (len(rows), 1)).reshape(shape) for x in (grid.step, grid.first, grid.last))
    exact = rows.reshape(shape) / step
    # The extremes decide the compiler's grid, so they go to its ends whatever the errors.
    axes = 2 if arithmetic.scales_per_channel else None
    lowest, highest = exact.min(axes, keepdims=True), exact.max(axes, keepdims=True)
    floor = np.where((exact == highest) & (highest > 0), np.minimum(np.rint(exact + 1e-3), last), first)
    ceiling = np.where((exact == lowest) & (lowest < 0), np.maximum(np.rint(exact - 1e-3), first), last)
    if not arithmetic.is_fixed_point:
        floor, ceiling = np.where(floor > first, last, first), np.where(ceiling < last, first, last)
    mean, rounded = moments.sums / moments.count, np.empty_like(exact)
    for span, products in zip(_blocks(exact.shape[2]), moments.products):
        offset = mean[:, span, None] * (bias is not None)
        covariance = products / moments.count - offset * offset.swapaxes(1, 2).astype(float)
        rounded[..., span] = _compensated(
            exact[..., span], floor[..., span], ceiling[..., span], covariance, moments.count
        )
    tuned: dict[Value, np.ndarray] = {weights.constant: weights.from_rows((rounded * step).reshape(rows.shape))}
    if bias is not None:
        tuned[bias] = bias.values + (((exact - rounded) * step) @ mean[..., None]).reshape(bias.shape)
    return tuned


def _compensated(
    exact: np.ndarray, floor: np.ndarray, ceiling: np.ndarray, covariance: np.ndarray, count: int
) -> np.ndarray:
    """Round [groups, rows, columns] to whole numbers, column by column."""
    size = exact.shape[2]
    variances = np.maximum(np.einsum("gii->gi", covariance), 0)
    doubt = DAMPING + size / count  # correlations that few places show are not to be trusted
    damping = doubt * variances + DAMPING * variances.mean(1, keepdims=True) + 1e-12 + 1e-5 * np.abs(covariance).max()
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


def _has_patches(weights: Weights) -> bool:
    return weights.node.op != "ConvTranspose" and weights.node.arg("auto_pad", "NOTSET") in ("NOTSET", "VALID")


def _patches(weights: Weights, x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """What the weights are multiplied by at some places: [groups, columns, places]."""
    node = weights.node
    if not weights.is_conv:
        rows = x.reshape(-1, x.shape[-1])
        return rows[random.permutation(len(rows))[:PLACES]].T[None]
    kernel, places = weights.constant.shape[2:], (len(x), *node.output.shape[2:])
    rank = len(kernel)
    strides, dilations, pads = (
        node.arg("strides", [1] * rank),
        node.arg("dilations", [1] * rank),
        node.arg("pads", [0] * 2 * rank),
    )
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:])]) if any(pads) else x
    batch, *corners = np.unravel_index(random.permutation(math.prod(places))[:PLACES], places)
    taps = np.indices(kernel).reshape(rank, -1, 1)
    where = (
        tap * dilation + corner * stride for tap, dilation, corner, stride in zip(taps, dilations, corners, strides)
    )
    index: tuple[Any, ...] = (slice(None), batch, *where)
    return padded.swapaxes(0, 1)[index].reshape(weights.groups, -1, len(batch))
