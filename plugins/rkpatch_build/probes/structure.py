"""Operators that move, pick and convert elements."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rkpatch_build.probes.model import MAP, Probe, example, operator


def probes() -> Iterator[Probe]:
    yield from (operator(op, example(f"t = {op}(x) y = Relu(t)")) for op in ("Identity", "Dropout"))
    yield operator("Reshape", example("Reshape(x, s)", s=[1, 16, 4, 16]))
    yield operator("Flatten", example("Flatten(x)", x="float[1,16,1,1]"))
    yield operator("Squeeze", example("Squeeze(x, a)", x="float[1,16,1,8]", a=[2]))
    yield operator("Unsqueeze", example("Unsqueeze(x, a)", x="float[1,16,8]", a=[2]))
    yield operator("Transpose", example("Transpose<perm=[0,2,3,1]>(x)"))
    yield operator("Concat", example("Concat<axis=1>(x, z)", z=MAP))
    yield operator("Split", example("y, y1 = Split<axis=1>(x, s)", s=[8, 8]))
    yield operator("Slice", example("Slice(x, s, e, a)", s=[1], e=[5], a=[2]))
    yield operator("Expand", example("Expand(x, s)", x="float[1,16,1,1]", s=[1, 16, 8, 8]))
    yield operator("Tile", example("Tile(x, r)", r=[1, 1, 2, 2]))
    yield operator("Gather", example("Gather(w, x)", x="int64[1,16]", w=(32, 16)))
    yield operator("GatherElements", example("GatherElements<axis=3>(x, i)", i="int64[1,16,8,8]"))
    yield operator("GatherND", example("GatherND(x, i)", i=[[0, 3], [0, 1]]))
    yield operator("ScatterND", example("ScatterND(x, i, u)", i=[[0, 3]], u="float[1,8,8]"))
    indices = np.zeros((1, 16, 8, 1), np.int64)
    yield operator("ScatterElements", example("ScatterElements<axis=3>(x, i, u)", i=indices, u="float[1,16,8,1]"))
    for op in ("QuantizeLinear", "DequantizeLinear"):
        body = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Relu(d)"
        yield operator(op, example(body, s=0.01, z=np.int8(0)))
