"""Roots, powers and logarithms for an NPU that has only sigmoids, as sums of those with slopes in geometric steps.

Each is an integral over the logarithm of the slope, by the trapezoid rule. Its relative error is the same at every
scale of x, and falls as exp(-pi^2 / step).
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from rkpatch import Builder, Value, require
from rkpatch_ops.helpers.axes import rectangle
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.parts import fenced_in_place


class Grid(NamedTuple):
    """The slopes of a sum."""

    step: float  # between their logarithms
    flat: float  # below this argument a sigmoid counts as a straight line, and above the next as a constant
    saturated: float
    band: int  # terms that share a Conv; in int8, its slopes and weights must not lie far apart

    def slopes(self, low: float, high: float) -> np.ndarray:
        return np.exp(np.arange(math.log(self.flat / high), math.log(self.saturated / low) + self.step, self.step))

    def period(self, low: float, high: float) -> np.ndarray:
        """Values of x over one ripple of the error, on which an integral's constant is fitted."""
        return math.sqrt(low * high) * np.exp(np.linspace(0, self.step, 16, endpoint=False))


FINE, ROUGH = Grid(0.9, 3e-3, 10, 9), Grid(2.4, 0.5, 2, 3)  # for errors of about 1e-4 and of about 30%
FINEST = Grid(0.7, 1e-5, 14, 11)  # a logarithm's error does not shrink where the logarithm does


def inverse_power(op: Builder, x: Value, q: float, low: float, high: float, grid: Grid = FINE) -> Value:
    """x^-q = c * integral of a^q sigmoid(-a x) d(log a), for x from `low` to `high`."""
    slopes, probes = grid.slopes(low, high), grid.period(low, high)
    weights = slopes**q
    tail = weights[0] / math.expm1(q * grid.step) / 2  # the flatter sigmoids, which are all a half
    gain = np.mean(probes**-q / (_sigmoid(-np.outer(probes, slopes)) @ weights + tail))
    return _sum(op, x, "Sigmoid", -slopes, gain * weights, gain * tail, grid)


def fractional_power(op: Builder, x: Value, p: float, low: float, high: float) -> Value:
    """x^p = c * integral of a^-p tanh(a x) d(log a), for p between 0 and 1. Below `low` it goes straight to 0."""
    slopes, probes = FINE.slopes(low, high), FINE.period(low, high)
    weights = slopes**-p
    weights[0] /= -math.expm1((p - 1) * FINE.step)  # the first stands for all flatter ones, the last for all steeper
    weights[-1] /= -math.expm1(-p * FINE.step)
    gain = np.mean(probes**p / (np.tanh(np.outer(probes, slopes)) @ weights))
    return _sum(op, x, "Tanh", slopes, gain * weights, 0, FINE)


def logarithm(op: Builder, x: Value, low: float, high: float) -> Value:
    """log(x) = c - 2 * integral of sigmoid(-a x) d(log a), which is Frullani's."""
    slopes, probes = FINEST.slopes(low, high), FINEST.period(low, high)
    weights = np.full(len(slopes), -2 * FINEST.step)
    offset = np.mean(np.log(probes) - _sigmoid(-np.outer(probes, slopes)) @ weights)
    return _sum(op, x, "Sigmoid", -slopes, weights, offset, FINEST)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


def _sum(op: Builder, x: Value, kind: str, slopes: np.ndarray, weights: np.ndarray, bias: float, grid: Grid) -> Value:
    """For each band, one Conv makes a channel for each term, and another adds them up."""
    require(x.dtype == np.float32 and x.size > 0, "its input is empty, or not of float32, whose range the slopes need")
    # A compiler would merge the Reshapes of a large tensor into Transposes. One line needs none of them.
    is_large = x.size > max([LONG_AXIS, *x.shape]) and x.rank <= 4
    x = fenced_in_place(op, x) if is_large else x
    image = reshape(op, x, [1, 1, *((1, x.size) if x.size <= max([LONG_AXIS, *x.shape]) else rectangle(x.size))])
    bands = []
    for first in range(0, len(slopes), grid.band):
        band = slice(first, first + grid.band)
        terms = op.call(kind, op.Conv(image, slopes[band].reshape(-1, 1, 1, 1), kernel_shape=[1, 1]))
        bands.append(op.Conv(terms, weights[band].reshape(1, -1, 1, 1), kernel_shape=[1, 1]))
    total = functools.reduce(op.Add, bands)
    y = reshape(op, total + float(bias) if bias else total, x.shape)
    return fenced_in_place(op, y) if is_large else y
