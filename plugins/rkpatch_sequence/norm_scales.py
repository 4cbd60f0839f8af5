"""Keep a decoder's normalisations from losing digits in float16."""

from __future__ import annotations

import numpy as np

import rkpatch
from rkpatch import RESHAPES, Builder, Job, Node, Stage, Value, graph_pass
from rkpatch_sequence.sequence import has_cache


@graph_pass(Stage.FINISH)
def round_norm_scales(job: Job) -> bool:
    """Round each scale to float16 here, and make up for that in the weights that follow, where rounding averages out.

    A language model has a few very large channels. The error of their scale is the same for every token in the cache.
    """
    if not has_cache(job) or job.is_quantized or not job.target.toolchain:
        return False
    return sum(_round_scale(job, node) for node in job.graph.nodes if node.op == "LayerNormalization") > 0


def _round_scale(job: Job, norm: Node) -> bool:
    y, scale = norm.outputs[0], norm.inputs[1]
    layers = _linear_readers(y)
    if not layers or not all(x.is_constant and x.shape == y.shape[-1:] for x in filter(None, norm.inputs[1:])):
        return False
    rounded = scale.values.astype(np.float16).astype(scale.dtype)
    if np.array_equal(rounded, scale.values) or not np.allclose(rounded, scale.values, rtol=1e-3, atol=0):
        return False
    lost = np.divide(scale.values, rounded, out=np.ones_like(rounded), where=rounded != 0)
    _set(job, norm, 1, rounded)
    if shift := norm.input("B"):
        _set(job, norm, 2, shift.values / lost)
    for layer in layers:
        _set(job, layer, 1, layer.inputs[1].values * (lost if layer.arg("transB", 0) else lost[:, None]))
    return True


def _linear_readers(x: Value) -> list[Node] | None:
    """None unless nothing else sees the tensor."""
    found: list[Node] = []
    for node in x.readers:
        if node.op in RESHAPES and node.output.shape[-1:] == x.shape[-1:] and (more := _linear_readers(node.output)):
            found += more
        elif node.op in ("Gemm", "MatMul") and _is_weighted(node, x):
            found.append(node)
        else:
            return None
    return None if x.is_output else found


def _is_weighted(node: Node, x: Value) -> bool:
    return (
        x not in node.inputs[1:]
        and not node.arg("transA", 0)
        and node.inputs[1].is_constant
        and node.inputs[1].rank == 2
    )


def _set(job: Job, node: Node, index: int, array: np.ndarray) -> None:
    rkpatch.redirect(node.inputs[index], Builder(job.graph, node).constant(array, array.dtype), [node])
