"""A Conv that reads a Concat can do more of the work before it."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_speed.layers import Convolution, again

OF_A_CONCAT = "Conv(joined := Concat(...), ...)"


def _weights_by_part(conv: Convolution, concat: Node) -> list[np.ndarray]:
    require(
        conv.groups == 1 and concat.arg("axis") % conv.x.rank == 1, "it has groups, or the Concat is not of channels"
    )
    return np.split(conv.weights, list(itertools.accumulate(x.shape[1] for x in concat.inputs[:-1])), 1)


@rule(OF_A_CONCAT, for_speed=True)
def residual_into_conv(op: Builder, node: Node, joined: Value) -> Value | None:
    """V x + W (x + f) = (V + W) x + W f, where the Concat holds both x and the sum."""
    parts = list(joined.node.inputs)
    sums = (
        (place, x, f)
        for place, part in enumerate(parts)
        if (add := part.producer) and add.kind == "Add" and part.readers == [joined.node]
        for x, f in (add.inputs, add.inputs[::-1])
        if x in parts and x.shape == f.shape
    )
    if not (found := next(sums, None)) or not (conv := Convolution.of(node)):
        return None
    (place, x, f), weights = found, _weights_by_part(conv, joined.node)
    weights[parts.index(x)] = weights[parts.index(x)] + weights[place]
    parts[place] = f
    return conv._replace(x=again(op, joined.node, *parts), weights=np.concatenate(weights, 1)).build(op)


@rule(OF_A_CONCAT, for_speed=True, needs_float=True)
def concat_as_sum_of_convs(op: Builder, node: Node, joined: Value) -> Value | None:
    """(V W) (a, b) = V a + W b for a 1 x 1 Conv. An enlarged part is convolved while it is still small.

    In int8 each partial sum would be rounded.
    """
    if joined.readers != [node] or not (conv := Convolution.of(node)) or not conv.is_pointwise:
        return None
    parts = sorted(zip(joined.node.inputs, _weights_by_part(conv, joined.node)), key=lambda p: not _is_enlarged(p[0]))
    require(not any(x.is_constant for x, _ in parts), "a part is a constant")
    terms = []
    for number, (x, weights) in enumerate(parts, 1):
        own = conv._replace(x=x, weights=weights, bias=conv.bias * (number == len(parts)))
        terms.append(
            again(op, x.node, own._replace(x=x.node.inputs[0]).build(op)) if _is_enlarged(x) else own.build(op)
        )
    return functools.reduce(op.Add, terms)


def _is_enlarged(x: Value) -> bool:
    """By a Resize that names no number of channels, and only copies pixels."""
    node = x.producer
    is_copy = node and node.kind == "Resize" and node.arg("mode") == "nearest" and not node.input("sizes")
    return bool(is_copy and not x.node.attrs.get("extrapolation_value") and x.node.inputs[0].shape[:2] == x.shape[:2])
