"""Faults of whole networks: more than four axes, a model's ends, and neighbours that upset an optimiser."""

from __future__ import annotations

from collections.abc import Iterator

from rkpatch_build.probes.model import Probe, example, form

CLIP = "float[1,8,6,8,10]"
# Transposes of at most four runs of axes are as good as 4-D ones.
RUNS = "1 + sum(b != a + 1 for a, b in zip(perm, perm[1:]))"


def probes() -> Iterator[Probe]:
    window = "kernel_shape=[1,3,3], strides=[1,2,2], pads=[0,1,1,0,1,1]"
    yield form("MaxPool", "x.rank > 4", "over three dimensions", example(f"MaxPool<{window}>(x)", x=CLIP))
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        yield form(op, "x.rank > 4", "over three dimensions", example(f"{op}(x)", x=CLIP))
    yield form(
        "Transpose",
        f"x.rank > 4 and {RUNS} - (x.shape[0] == 1 and perm[:2] != [0, 1] and perm[0] == 0) > 4",
        "of more than four runs of axes",
        example("Transpose<perm=[0,2,1,4,3]>(x)", x="float[2,4,6,8,10]"),
    )
    yield form(
        "Identity", "x.constant", "of a constant, as an output", example("y = Relu(x) y1 = Identity(k)", k=(2, 3))
    )
