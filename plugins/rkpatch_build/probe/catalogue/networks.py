"""Faults of whole networks: more than four axes, graph inputs and outputs, and neighbours that crash an optimiser."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rkpatch_build.probe.definitions import Example, Probe, example, form

CLIP = "float[1,8,6,8,10]"
CUTS = {
    "Split": "a, b = Split<axis=1, num_outputs=2>(d)",
    "Slice": "a = Slice(d, zero, two, one) b = Slice(d, two, four, one)",
}
ENDS = {"zero": [0], "one": [1], "two": [2], "four": [4]}
# Transposes of at most four runs of axes are as good as 4-D ones, and so is one that separates Q, K and V.
RUNS = "1 + sum(b != a + 1 for a, b in zip(perm, perm[1:]))"


def probes() -> Iterator[Probe]:
    yield from _detector_heads()
    window = "kernel_shape=[1,3,3], strides=[1,2,2], pads=[0,1,1,0,1,1]"
    yield form("MaxPool", "x.rank > 4", "over three dimensions", example(f"MaxPool<{window}>(x)", x=CLIP))
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        yield form(op, "x.rank > 4", "over three dimensions", example(f"{op}(x)", x="float[1,3,32,32,32]"))
    yield form(
        "Transpose",
        f"sum(size > 1 for size in x.shape) > 4 and {RUNS} - (x.shape[0] == 1 and perm[0] == 0 != perm[1] - 1) > 4"
        " and not any(op in ('Split', 'Slice', 'Gather') for op in y.readers)",
        "of more than four runs of axes",
        example("Transpose<perm=[0,2,1,4,3]>(x)", x="float[2,4,6,8,10]"),
    )
    yield form(
        "Transpose",
        "perm[-2:] == [x.rank - 1, x.rank - 2] and x.rank == 4 and x.shape[2] > 8192",
        "that makes a height above 8192 the last axis",
        example("Transpose<perm=[0,1,3,2]>(x)", x="float[1,16,12010,4]"),
    )
    yield form(
        "Gemm",
        "any(m.constant and m.size > 1 and m.shape[-1] == 1 for scaled in [x] + x.sources[: x.producer == 'Reshape']"
        " if scaled.producer == 'Mul' for m in scaled.sources)",
        "whose rows are scaled by a constant",
        example("u = Mul(x, m) y = Gemm<transB=1>(u, w, b)", x="float[40,16]", m=(40, 1), w=(16, 16), b=(16,)),
    )
    yield form(
        "Identity", "x.constant", "of a constant, as an output", example("y = Relu(x) y1 = Identity(k)", k=(2, 3))
    )


def _detector_heads() -> Iterator[Probe]:
    def decoded(cut: str, source: str = "_") -> str:
        bins = f"Softmax(Transpose(Reshape({source}, _)))"
        formulas = (f"'{cut}(Reshape(Conv({inner}, ...), _), ...)'" for inner in (bins, f"Transpose({bins})"))
        return f"inside({', '.join(formulas)})"

    def head(cut: str, side: int, with_scores: bool) -> Example:
        """YOLOv8's, which some exporters write with the boxes and the scores joined first."""
        body = (
            "c0 = Conv(x, v) f0 = Reshape(c0, flat) c1 = Conv(z, v) f1 = Reshape(c1, flat) j = Concat<axis=2>(f0, f1)"
        )
        body += " k, y1 = Split<axis=1>(j, parts) r = Reshape(k, bins)" if with_scores else " r = Reshape(j, bins)"
        body += " t = Transpose<perm=[0,2,1,3]>(r) p = Softmax<axis=1>(t) e = Conv(p, w) d = Reshape(e, sides)"
        channels = 64 + 8 * with_scores
        shapes = {"flat": [1, channels, -1], "parts": [64, 8], "bins": [1, 4, 16, -1], "sides": [1, 4, -1]}
        inputs = {"x": f"float[1,8,{side},{side}]", "z": f"float[1,8,{side // 2},{side // 2}]"}
        tensors: dict[str, Any] = {"v": (channels, 8, 1, 1), "w": (1, 16, 1, 1), **inputs, **shapes, **ENDS}
        return example(f"{body} {CUTS[cut]} y = Sub(a, b)", **tensors)

    for cut in CUTS:
        ends_head = "x.producer == 'Reshape' and "
        yield form(cut, ends_head + decoded(cut, "Concat(...)"), "of a YOLO head's boxes", head(cut, 8, False))
        many = f"{ends_head}x.shape[-1] > 8192 and {decoded(cut)}"
        yield form(cut, many, "of a YOLO head's boxes, with over 8192 anchors", head(cut, 88, True))
        tensors: dict[str, Any] = {"x": "float[4,16,1,64]", "w": (1, 16, 1, 1), "sides": [1, 4, 64], **ENDS}
        yield form(
            cut,
            f"inside('{cut}(Reshape(Conv(...), _), ...)') and x.shape[0] == 1 < x.sources[0].shape[0]"
            " and x.shape[1] > y.shape[1]",
            "of a convolution's batch, reshaped into channels",
            example(f"e = Conv(x, w) d = Reshape(e, sides) {CUTS[cut]} y = Sub(a, b)", **tensors),
        )
    sides = {"x": 80, "z": 40, "u": 20}
    levels = " ".join(f"m{name} = Mul({name}, g{name}) r{name} = Reshape(m{name}, rows)" for name in sides)
    tensors = {name: f"float[1,3,{side},{side},2]" for name, side in sides.items()}
    tensors |= {f"g{name}": (1, 3, side, side, 2) for name, side in sides.items()}
    yield form(
        "Concat",
        "len(inputs) > 2 and y.shape[1] > 16360"
        " and all(z.producer == 'Reshape' and z.sources[0].rank == 5 for z in inputs)",
        "of the levels of a YOLOv5 head",
        example(f"{levels} y = Concat<axis=1>(rx, rz, ru)", rows=[1, -1, 2], **tensors),
    )
    turned = "Transpose<perm=[0,1,3,2]>"
    yield form(
        "MatMul",
        "x.rank == 4 and inputs[1].producer == 'Transpose' and inside('MatMul(_, Transpose(Softmax(MatMul(_, _))))')",
        "that ends an unscaled attention with its weights transposed",
        example(
            f"c = Conv(x, w) r = Reshape(c, s) q, k, v = Split<axis=2>(r, parts) m = Mul(q, scale) t = {turned}(m)"
            f" a = MatMul(t, k) p = Softmax<axis=-1>(a) e = {turned}(p) o = MatMul(v, e) y = Reshape(o, back)",
            w=(256, 16, 1, 1), s=[1, 2, 128, 64], parts=[32, 32, 64], back=[1, 128, 8, 8], scale=0.2,
        ),
    )  # fmt: skip
