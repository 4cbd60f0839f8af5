"""Outputs that no input reaches."""

from __future__ import annotations

import numpy as np

import rkpatch
from rkpatch import Builder, Job, Stage, graph_pass
from rkpatch_ops.layout import reshape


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
            first = reshape(
                op, op.Slice(x, [0] * x.rank, [1] * x.rank) if x.size > 1 else x, [1] * max(constant.rank, 1)
            )
            zero = op.Relu(op.Sigmoid(first if first.dtype == np.float32 else op.Cast(first, to=np.float32)) - 2)
            if constant.dtype.kind == "f":
                tied = (zero if zero.dtype == constant.dtype else op.Cast(zero, to=constant.dtype)) + constant
            else:
                tied = op.Cast(zero + op.Cast(constant, to=np.float32), to=constant.dtype)
            rkpatch.replace(node, reshape(op, tied, constant.shape), op)
    return bool(nodes)
