"""First layers: an NPU multiplies 32 input channels at a time, and a picture has three."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, rule
from rkpatch_ops.helpers.sliding_window import Span, attributes
from rkpatch_speed.layers import Convolution

FEW_CHANNELS = 16


@rule("Conv", for_speed=True)
def stem_by_space_to_depth(op: Builder, node: Node) -> Value | None:
    """A one-hot Conv makes channels of each small block of pixels. The kernel then has fewer, fuller taps."""
    if node.inputs[0].rank != 4 or node.inputs[0].shape[1] > FEW_CHANNELS or not (conv := Convolution.of(node)):
        return None
    window, (outputs, channels, *_) = conv.window, conv.weights.shape
    stride = math.gcd(*(span.stride for span in window))
    if stride == 1 or conv.groups > 1 or any(span.dilation > 1 or span.kernel < span.stride for span in window):
        return None
    block = next(factor for factor in range(2, stride + 1) if stride % factor == 0)
    taps, spare = zip(*((math.ceil(span.kernel / block), -span.kernel % block) for span in window))
    blocks = [span._replace(kernel=block, stride=block, after=span.after + more) for span, more in zip(window, spare)]
    picker = np.eye(channels * block**2).reshape(-1, channels, block, block)
    deep = op.Conv(conv.x, picker, **attributes(blocks))

    padded = np.pad(conv.weights, [(0, 0), (0, 0), *((0, more) for more in spare)])
    by_block = padded.reshape(outputs, channels, taps[0], block, taps[1], block).transpose(0, 1, 3, 5, 2, 4)
    shorter = [Span(size, count, span.stride // block) for size, count, span in zip(deep.shape[2:], taps, window)]
    return conv._replace(x=deep, weights=by_block.reshape(outputs, -1, *taps)).build(op, shorter)
