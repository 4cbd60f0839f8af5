"""Fourier transforms, as products with their bases."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.layout import narrow, reshape, transpose

MAX_BASIS = 1 << 25  # elements


@rule("DFT")
def dft_as_matmul(op: Builder, node: Node) -> Value:
    """A product with the matrix of cosines and sines, which takes real and imaginary parts side by side."""
    x = node.inputs[0]
    axis, inverse, onesided = _number(node, "axis", -2) % x.rank, node.arg("inverse"), node.arg("onesided")
    given, parts = x.shape[axis], x.shape[-1]
    length = _number(node, "dft_length", 2 * (given - 1) if inverse and onesided else given)
    require(
        not (inverse and onesided) or given <= length // 2 + 1, "runtimes disagree about its surplus frequency bins"
    )
    used = min(given, length)
    basis = _basis(used, parts, length, inverse, onesided)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 : -1])
    rows = transpose(op, reshape(op, narrow(op, x, axis, 0, used), [outer, used, inner, parts]), [0, 2, 1, 3])
    y = reshape(op, rows, [outer, inner, used * parts] if inner > 1 else [outer, used * parts])
    y = reshape(op, y @ basis.reshape(used * parts, -1), [outer, inner, *basis.shape[1:]])
    shape = [*x.shape[:axis], basis.shape[1], *x.shape[axis + 1 : -1], basis.shape[2]]
    return reshape(op, transpose(op, y, [0, 2, 1, 3]), shape)


@rule("STFT")
def stft_as_convolution(op: Builder, node: Node) -> Value:
    """A strided convolution whose kernels are the windowed cosines and sines.

    A window that is computed is applied between a convolution that only cuts the frames, and the basis.
    """
    signal, hop, window = node.inputs[0], _number(node, "frame_step", 1), node.input("window")
    (batch, samples), parts = signal.shape[:2], math.prod(signal.shape[2:])
    length = window.size if window else _number(node, "frame_length", samples)
    require(length == _number(node, "frame_length", length), "its window is not as long as its frames")
    basis = _basis(length, parts, length, False, node.arg("onesided")).reshape(length * parts, -1)
    x, frames = reshape(op, signal, [batch, samples * parts]), (samples - length) // hop + 1
    if window and not window.is_constant:
        weights = reshape(op, op.Concat(*[reshape(op, window, [length, 1])] * parts, axis=1), [length * parts])
        spectrum = (_slide(op, x, np.eye(length * parts), hop * parts, frames) * weights) @ basis
    else:
        kernels = basis.T * window.values.repeat(parts) if window else basis.T
        spectrum = _slide(op, x, kernels, hop * parts, frames)
    return reshape(op, spectrum, [batch, frames, basis.shape[1] // 2, 2])


def _slide(op: Builder, x: Value, kernels: np.ndarray, hop: int, frames: int) -> Value:
    """The product of each frame with each kernel, as [batch, 1, frames, kernels].

    One hop becomes the channels of one step, so that neither the stride nor the kernel is long.
    """
    count, length = kernels.shape
    steps = -(-length // hop)
    by_hop = np.pad(kernels, [(0, 0), (0, steps * hop - length)]).reshape(count, 1, steps, hop)
    # NPUs cannot cut a long last axis, so fill the last hop up, and cut whole hops once they lie side by side.
    (batch, samples), needed = x.shape, frames + steps - 1
    hops = max(needed, -(-samples // hop))
    x = op.Pad(x, [0, 0, 0, hops * hop - samples]) if hops * hop > samples else x
    x = narrow(op, transpose(op, reshape(op, x, [batch, 1, hops, hop]), [0, 3, 1, 2]), 3, 0, needed)
    return transpose(op, op.Conv(x, by_hop.transpose(0, 3, 1, 2), kernel_shape=[1, steps]), [0, 2, 3, 1])


def _basis(samples: int, parts: int, length: int, inverse: bool, onesided: bool) -> np.ndarray:
    """The transform of each unit impulse, real and imaginary, as [samples * parts, bins, parts of a bin]."""
    size = samples * parts * length * (1 if onesided else 2)
    require(size <= MAX_BASIS, f"its basis would have more than {MAX_BASIS:,} elements")
    impulses = np.kron(np.eye(samples), np.array([[1], [1j]])[:parts])
    if inverse and onesided:
        return np.fft.irfft(impulses, length)[..., None]
    spectra = (np.fft.ifft if inverse else np.fft.fft)(impulses, length)[:, : length // 2 + 1 if onesided else length]
    return np.stack([spectra.real, spectra.imag], -1)


def _number(node: Node, name: str, default: int) -> int:
    """A scalar argument, which some exporters write as a list of one."""
    return int(np.ravel(node.arg(name, default)).item())
