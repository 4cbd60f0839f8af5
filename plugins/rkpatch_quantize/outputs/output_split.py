"""Split an output whose channels cannot share a scale, back to where those channels were still separate tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Sequence

import rkpatch
from rkpatch import ELEMENTWISE, RESHAPES, Builder, Job, Node, Stage, Value, graph_pass
from rkpatch_ops.helpers.parts import fenced, is_fence
from rkpatch_quantize.outputs.channel_ranges import measuring_samples, mixed_tensors

MAX_PARTS = 64

Span = tuple[int, int]


@graph_pass(Stage.FINISH)
def split_mixed_outputs(job: Job) -> bool:
    """For a quantized model, give values of very different range outputs of their own."""
    if job.options.precision is None or not job.is_quantized:  # graph outputs change only if the user asks to quantize
        return False
    job.progress("Measuring ranges")
    graph = job.graph
    try:
        mixed = mixed_tensors(graph, measuring_samples(job))
    except rkpatch.CannotRun:
        return False
    parts: dict[Value, list[Value]] = {}
    for output in dict.fromkeys(graph.outputs):
        if output.producer and (gap := mixed.get(output)) and len(gap.bounds) <= MAX_PARTS + 1:
            op, spans = Builder(graph, output.producer), list(itertools.pairwise(gap.bounds))
            # Each part gets a node of its own, so that its name can say which channels it has.
            parts[output] = [_named(op, _part(op, output, gap.axis, span, mixed), output, span) for span in spans]
            names = [part.name for part in parts[output]]
            job.report.split_outputs[output.name] = rkpatch.SplitOutput(gap.axis, names)
            listed = ", ".join(f"{part.name} {rkpatch.spell_shape(part.shape)}" for part in parts[output])
            job.report.interface.append(
                f"output {output.name} is split along axis {gap.axis} into {listed}, since values up to "
                f"{gap.large_peak:.3g} and up to {gap.small_peak:.3g} cannot share one scale"
            )
    graph.set_outputs([part for output in graph.outputs for part in parts.get(output, [output])])
    return bool(parts)


def _named(op: Builder, part: Value, output: Value, span: Span) -> Value:
    part = op.identity(part) if part.is_output or not part.producer else part
    part.name = op.graph.names.fresh(f"{output.name}_{span[0]}_{span[1]}")
    part.is_output = True
    return part


def _part(op: Builder, value: Value, axis: int, span: Span, mixed: Container[Value]) -> Value:
    """`value[start:stop]` along an axis, computed without passing through a mixed tensor where that can be done."""
    (start, stop), node = span, value.producer
    if (start, stop) == (0, value.shape[axis]):
        return value

    def part(operand: Value, axis: int = axis, span: Span = span) -> Value:
        return _part(op, operand, axis, span, mixed)

    def broadcast_part(operand: Value) -> Value:
        own = axis - value.rank + operand.rank if operand else -1
        return part(operand, own) if own >= 0 and operand.shape[own] > 1 else operand

    if node is None or (value not in mixed and node.op != "Concat"):
        pass
    elif node.op == "Concat" and node.arg("axis") % value.rank == axis:
        offsets = [0, *itertools.accumulate(operand.shape[axis] for operand in node.inputs)]
        pieces = [
            part(operand, span=(max(start, low) - low, min(stop, high) - low))
            for operand, (low, high) in zip(node.inputs, itertools.pairwise(offsets))
            if max(start, low) < min(stop, high)
        ]
        return pieces[0] if len(pieces) == 1 else op.Concat(*pieces, axis=axis)
    elif node.op == "Concat":
        return op.like(node, *map(part, node.inputs))
    elif node.op == "Transpose":
        return op.like(node, part(node.inputs[0], node.arg("perm", range(value.rank)[::-1])[axis]))
    elif node.op in ELEMENTWISE:
        return op.like(node, *map(broadcast_part, node.inputs))
    elif node.op in RESHAPES and (source := _same_axis(node.inputs[0].shape, value.shape, axis)) is not None:
        return op.Reshape(part(node.inputs[0], source), [*value.shape[:axis], stop - start, *value.shape[axis + 1 :]])
    elif is_fence(node):
        return fenced(op, part(node.inputs[0]))
    elif (weights_axis := _weights_axis(node, axis)) is not None:
        bias = [part(b, 0) if node.op == "Conv" else broadcast_part(b) for b in node.inputs[2:] if b]
        return op.like(node, node.inputs[0], part(node.inputs[1], weights_axis), *bias)
    elif node.op == "GatherElements" and node.arg("axis") % value.rank != axis:
        return op.like(node, *map(part, node.inputs))
    elif node.op == "Gather" and node.inputs[1].rank == 1 and node.arg("axis") % value.rank != axis:
        return op.like(node, part(node.inputs[0]))
    return op.Slice(value, [start], [stop], [axis])


def _same_axis(before: Sequence[int], after: Sequence[int], axis: int) -> int | None:
    """The axis that a Reshape turns into this one, if it leaves that whole."""
    key = (math.prod(after[:axis]), after[axis])
    return next((index for index, size in enumerate(before) if (math.prod(before[:index]), size) == key), None)


def _weights_axis(node: Node, axis: int) -> int | None:
    """The axis of a layer's weights that makes this axis of its output."""
    if node.op == "Conv" and axis == 1 and node.arg("group") == 1:
        return 0
    if node.op in ("MatMul", "Gemm") and axis == node.output.rank - 1 and node.inputs[1].rank == 2:
        return 1 - node.arg("transB", 0)
    return None
