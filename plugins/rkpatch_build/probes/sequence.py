"""Matrix products, recurrent layers and Fourier transforms."""

from __future__ import annotations

from collections.abc import Iterator

from rkpatch_build.probes.model import MAP, Probe, example, form, operator


def probes() -> Iterator[Probe]:
    yield operator("MatMul", example("MatMul(x, w)", w=(8, 8)), example("MatMul(x, z)", z=MAP))
    yield operator("Gemm", example("Gemm<transB=1>(x, w, b)", x="float[1,32]", w=(16, 32), b=(16,)))
    yield operator("Einsum", example('Einsum<equation="bhid, bhjd -> bhij">(x, z)', z=MAP))
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        tensors = {"x": "float[4,1,16]", "w": (1, 16 * gates, 16), "r": (1, 16 * gates, 16), "b": (1, 32 * gates)}
        yield operator(op, example(f"{op}<hidden_size=16>(x, w, r, b)", 19, -1, **tensors))
        written = example(f"{op}<hidden_size=16, layout=0>(x, w, r, b)", 19, -1, **tensors)
        yield form(op, "'layout' in written", "with a layout written out", written)
