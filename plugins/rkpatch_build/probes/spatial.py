"""Convolutions, pools, resizing and sampling."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rkpatch_build.probes.model import Probe, example, operator


def probes() -> Iterator[Probe]:
    yield from (operator(op, example(f"{op}(x, w)", w=(16, 16, 3, 3))) for op in ("Conv", "ConvTranspose"))
    for kind in ("Max", "Average", "Lp"):
        yield operator(f"{kind}Pool", example(f"{kind}Pool<kernel_shape=[2,2], strides=[2,2]>(x)"))
        yield operator(f"Global{kind}Pool", example(f"Global{kind}Pool(x)"))
    yield operator("Resize", example('Resize(x, "", s)', s=[1.0, 1.0, 2.0, 2.0]))
    yield operator("Upsample", example('Upsample<mode="nearest">(x, s)', opset=9, s=[1.0, 1.0, 2.0, 2.0]))
    yield operator("Pad", example("Pad(x, p)", p=[0, 0, 1, 1, 0, 0, 1, 1]))
    yield from (operator(op, example(f"{op}<blocksize=2>(x)")) for op in ("SpaceToDepth", "DepthToSpace"))
    yield operator("GridSample", example("GridSample(x, g)", g="float[1,8,8,2]"))
    yield operator("RoiAlign", example("RoiAlign(x, r, i)", r=np.array([[1.0, 1, 5, 6]]), i=[0]))
