"""Scales and shifts by constants. Each is a pass over the whole tensor, unless it is in a Conv's weights."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_speed.layers import Affine, Convolution, again, is_convolution
from rkpatch_timing.fusion import is_folded

SCALES = ("Mul", "Div", "Add", "Sub", "BatchNormalization")
HOMOGENEOUS = {"Relu", "LeakyRelu", "PRelu", "MaxPool"}  # f(a x) = a f(x) for a above 0
MOST_SPREAD = 8  # between the gains of channels whose weights share a scale in int8
EPSILON = 1e-5


@rule("Conv", for_speed=True)
def scale_into_next_conv(op: Builder, node: Node) -> Value | None:
    """W (a x + b) = (W a) x + W b, unless b would have to reach the pads too."""
    y = node.inputs[0]
    if not is_convolution(node) or not (affine := Affine.ending_in(y)).steps or not (conv := Convolution.of(node)):
        return None
    require(not y.is_output and all(map(is_convolution, y.readers)), "other layers need the scaled tensor")
    is_padded = any(span.before or span.after for span in conv.window)
    require(not (is_padded and affine.shift.any()), "its pads would be shifted too")
    outputs, depth, *kernel = conv.weights.shape
    gain, shift = (k.reshape(conv.groups, 1, depth, 1) for k in (affine.gain, affine.shift))
    is_even = np.abs(gain).max(2) <= MOST_SPREAD * np.abs(gain).min(2)
    require(is_even.all(), "its gains differ so much that weights would be lost in int8")
    grouped = conv.weights.reshape(conv.groups, outputs // conv.groups, depth, -1)
    weights, bias = (grouped * gain).reshape(outputs, depth, *kernel), (grouped * shift).sum((2, 3)).ravel()
    return conv._replace(x=affine.x, weights=weights, bias=conv.bias + bias).build(op)


@rule("Mul", "Div", for_speed=True)
def scale_into_previous_conv(op: Builder, node: Node) -> Value | None:
    """a f(W x) = f((a W) x), for one number a above 0, and Relus or a MaxPool as f."""
    affine, between = Affine.ending_in(node.output), []
    x = affine.x
    while x.producer and x.producer.kind in HOMOGENEOUS and len(x.producer.writes) == 1:
        between.append(x.producer)
        x = x.producer.inputs[0]
    if not (affine.steps and between and (conv := Convolution.of(x.producer))):
        return None
    require(0 < affine.gain.min() == affine.gain.max() and not affine.shift.any(), "it is not one factor above 0")
    y = conv.then(affine).build(op)
    for layer in reversed(between):
        y = again(op, layer, y)
    return y


@rule(*SCALES, for_speed=True)
def scales_as_batch_norm(op: Builder, node: Node) -> Value | None:
    """Several scales and shifts in a row are one BatchNormalization."""
    if node.output.rank != 4 or is_folded(node) or (affine := Affine.ending_in(node.output)).steps < 2:
        return None
    ones = np.ones_like(affine.gain)
    return op.BatchNormalization(affine.x, affine.gain, affine.shift, 0 * ones, ones - EPSILON, epsilon=EPSILON)
