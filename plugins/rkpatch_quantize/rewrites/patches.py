"""The inputs of a weighted layer, as columns for its weights' rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rkpatch_quantize.simulation.weights import Weights

PLACES = 256  # that are taken from one tensor


def has_patches(weights: Weights) -> bool:
    return weights.node.op != "ConvTranspose" and weights.node.arg("auto_pad", "NOTSET") in ("NOTSET", "VALID")


def patches(weights: Weights, x: np.ndarray, random: np.random.Generator) -> np.ndarray:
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
