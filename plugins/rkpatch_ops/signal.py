"""Fourier transforms, as products with their bases."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.layout import reshape, transpose


@rule("STFT")
def stft_as_convolution(op: Builder, node: Node) -> Value:
    """A strided convolution whose kernels are the windowed cosines and sines."""
    signal, hop = node.inputs[0], np.ravel(node.arg("frame_step")).item()
    window = node.arg("window") or np.ones(np.ravel(node.arg("frame_length", signal.shape[1])).item())
    require(signal.shape[2:] in ((), (1,)), "the signal is complex")
    length, batch = len(window), signal.shape[0]
    bins = length // 2 + 1 if node.arg("onesided") else length
    basis = np.exp(-2j * np.pi * np.outer(range(bins), range(length)) / length) * window
    kernels = np.stack([basis.real, basis.imag], 1).reshape(2 * bins, length)

    # One hop becomes the channels of one step, so that neither the stride nor the kernel is long.
    frames, steps = (signal.shape[1] - length) // hop + 1, -(-length // hop)
    by_hop = np.pad(kernels, [(0, 0), (0, steps * hop - length)]).reshape(2 * bins, 1, steps, hop)
    x = reshape(op, signal, signal.shape[:2])
    if surplus := x.shape[1] - (frames + steps - 1) * hop:
        x = op.Slice(x, [0], [-surplus], [1]) if surplus > 0 else op.Pad(x, [0, 0, 0, -surplus])
    x = transpose(op, reshape(op, x, [batch, 1, frames + steps - 1, hop]), [0, 3, 1, 2])
    spectrum = op.Conv(x, by_hop.transpose(0, 3, 1, 2), kernel_shape=[1, steps])
    return reshape(op, transpose(op, spectrum, [0, 2, 3, 1]), [batch, frames, bins, 2])
