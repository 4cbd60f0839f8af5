"""Forms from before opset 7. No runtime computes them as they were meant, so there is nothing to verify against."""

from __future__ import annotations

import onnx

import rkpatch
from rkpatch import Builder, Draft, Node, Obstacle, Severity, Stage, Value, graph_pass

FIRST_RUNNABLE = 7


@graph_pass(Stage.INTERFACE)
def read_legacy_forms(job: Draft) -> bool:
    """Convert the oldest operators to opset 7, mainly those that broadcast along an axis."""
    graph = job.graph
    if graph.opset >= FIRST_RUNNABLE:
        return False
    for node in list(graph.nodes):
        if node.kind == "Cast" and isinstance(name := node.attrs.get("to"), str):
            node.attrs["to"], node.opset = onnx.TensorProto.DataType.Value(name.upper()), 6  # which numbers the types
        elif node.kind == "Concat":
            node.attrs.setdefault("axis", 1)
        op = Builder(graph, node)
        op.opset = FIRST_RUNNABLE
        if (result := _converted(op, node)) is None:
            rkpatch.infer(node)
            continue
        why = f"{node.op}-{node.opsets[0]} is not in opset {job.judge.opset}"
        job.report.obstacles.append(Obstacle(node.origin, node.op, Severity.BLOCKER, why, mended_by=["opset"]))
        rkpatch.replace(node, result, op)
    graph.sort()
    return True


def _converted(op: Builder, node: Node) -> Value | None:
    if node.domain or not all(value.is_static for value in node.reads):
        return None
    if node.op == "Upsample" and "height_scale" in node.attrs:
        scales = [1.0, 1.0, node.arg("height_scale"), node.arg("width_scale")]
        return op.at(FIRST_RUNNABLE).Upsample(node.inputs[0], scales=scales, mode=node.arg("mode").removeprefix("bi"))
    if node.op == "PRelu" and node.inputs[1].rank == 1 < node.inputs[0].rank:  # a slope for each channel
        return op.PRelu(node.inputs[0], _from_axis(op, node, 1))
    if node.attrs.get("broadcast") and "axis" in node.attrs:
        return op.call(node.op, node.inputs[0], _from_axis(op, node, node.attrs["axis"]))
    return None


def _from_axis(op: Builder, node: Node, axis: int) -> Value:
    """The second input, whose axes meet the first's from `axis` on, shaped for NumPy's broadcasting."""
    a, b = node.inputs
    return op.Reshape(b, [*b.shape, *[1] * (a.rank - axis % a.rank - b.rank)]) if b.rank else b
