"""Graph outputs that are constants, because they depend on no graph input."""

from __future__ import annotations

import numpy as np

import rkpatch
from rkpatch import Builder, Job, Stage, Value, graph_pass
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.numeric import cast


@graph_pass(Stage.SIMPLIFY)
def tie_constant_outputs(job: Job) -> bool:
    """Where a compiler would drop a constant output, add relu(sigmoid(x) - 2) to it: a zero that it cannot fold."""
    graph = job.graph
    nodes = [n for n in graph.nodes if n.kind == "Identity" and n.inputs[0].is_constant and any(job.target.findings(n))]
    x = min((value for value in graph.inputs if value.size), key=lambda v: (v.dtype.kind != "f", v.size), default=None)
    if x is None:
        return False
    for node in nodes:
        (constant,) = node.inputs
        with Builder(graph, node).active() as op:
            first = op.Slice(x, [0] * x.rank, [1] * x.rank) if x.size > 1 else x
            first = cast(op, reshape(op, first, [1] * max(constant.rank, 1)), np.float32)
            zero = op.Relu(op.Sigmoid(first) - 2)
            if constant.dtype.kind == "f" or _is_rounded_in_float16(constant):
                tied = cast(op, zero, constant.dtype) + constant
            else:
                tied = op.Cast(zero + op.Cast(constant, to=np.float32), to=constant.dtype)
            rkpatch.replace(node, reshape(op, tied, constant.shape), op)
    return bool(nodes)


def _is_rounded_in_float16(constant: Value) -> bool:
    """Whether it holds integers that would not survive a sum of floats on an NPU."""
    with np.errstate(over="ignore"):
        return constant.dtype.kind in "iu" and bool((constant.values.astype(np.float16) != constant.values).any())
