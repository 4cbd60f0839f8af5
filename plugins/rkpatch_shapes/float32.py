"""Compute in float32 where another float type is not supported."""

from __future__ import annotations

from typing import Any

import numpy as np

import rkpatch
from rkpatch import Builder, Job, Node, Stage, Value, graph_pass

FLOAT = np.dtype(np.float32)
OTHER_FLOATS = {"float16", "bfloat16", "float64"}
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def is_other_float(value: Value) -> bool:
    return value.known_dtype is not None and value.dtype.name in OTHER_FLOATS


@graph_pass(Stage.SIMPLIFY)
def compute_in_float32(job: Job) -> bool:
    """Where the target does not support a node in float16, bfloat16 or float64, put the whole model into float32.

    Rules are then exact in it, and the NPU rounds to its own precision in any case.
    The graph inputs and outputs keep their types.
    """
    nodes = [node for node in job.graph.nodes if _can_widen(node)]
    if not any(any(job.target.findings(node)) for node in nodes):
        return False
    wide: dict[Value, Value] = {}
    for node in nodes:
        op = Builder(job.graph, node)
        for x in node.inputs:
            if is_other_float(x) and x not in wide:
                wide[x] = op.constant(x.values, FLOAT) if x.is_constant else op.Cast(x, to=FLOAT)
        results = _in_float32(op, node, [wide.get(x, x) for x in node.inputs])
        pairs = [(old, new) for old, new in zip(node.outputs, results) if is_other_float(old)]
        wide |= dict(pairs)
        narrow = {old: op.Cast(new, to=old.dtype) for old, new in pairs}
        # Until its readers are done, the Cast back keeps the wide value in the graph.
        rkpatch.replace(node, [narrow.get(old, new) for old, new in zip(node.outputs, results)], op)
    return True


def _can_widen(node: Node) -> bool:
    if node.schema is None or node.bodies or node.op == "BitCast":
        return False
    values = [*node.reads, *node.writes]
    if any(value.known_dtype is None for value in values):
        return False
    if node.op == "Cast" and FLOAT in (value.dtype for value in values):  # keep those at inputs and outputs
        x, y = values
        return (is_other_float(x) and bool(x.producer)) or (is_other_float(y) and not y.is_output)
    return any(map(is_other_float, values))


def _in_float32(op: Builder, node: Node, inputs: list[Value]) -> list[Value]:
    changes: dict[str, Any] = {}
    if is_other_float(node.output):
        changes = {name: FLOAT for name in TYPE_ATTRIBUTES if name in node.attrs}
        if node.op in ("Constant", "ConstantOfShape") and "value" in node.attrs:
            changes["value"] = node.arg("value").astype(FLOAT)
    return op.like_all(node, *inputs, **changes)
