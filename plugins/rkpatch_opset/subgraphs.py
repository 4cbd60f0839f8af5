"""Convert the subgraphs of If, Loop and Scan to the output opset."""

from __future__ import annotations

import contextlib

import onnx

import rkpatch
from rkpatch import Builder, Decline, Graph, InvalidNode, Job, Node, Stage, graph_pass, require
from rkpatch_opset.subgraph_engine import OpsetRewriter

SETTING_SIZE = 1024  # elements up to which an outer constant may be an argument, such as axes
SCAN_AXES = ("scan_input_axes", "scan_output_axes")


@graph_pass(Stage.SIMPLIFY)
def respell_subgraphs(job: Job) -> bool:
    """Convert the subgraphs of each node that the target supports. Other nodes are unrolled, or stay unsupported."""
    rewriter, changed = OpsetRewriter([found for found in job.rules if not found.tolerance], job.graph.opset), False
    for node in job.graph.nodes:
        if node.bodies and job.graph.opset not in node.opsets and not any(job.target.findings(node)):
            with contextlib.suppress(Decline, InvalidNode):
                _convert(job.graph, node, rewriter)
                changed = True
    for name, fault in rewriter.faults.items():
        if (warning := f"The rule {name} was dropped inside a subgraph: {fault}") not in job.report.warnings:
            job.report.warnings.append(warning)
    return changed


def _convert(graph: Graph, node: Node, rewriter: OpsetRewriter) -> None:
    opset = graph.opset
    require(node.op != "Scan" or min(node.opset, opset) >= 9, "Scan changed its meaning in opset 9")
    require(node.op != "SequenceMap" or opset >= 17, "SequenceMap came in opset 17")
    require(opset >= 11 or all(axis >= 0 for name in SCAN_AXES for axis in node.attrs.get(name, ())), "negative axes")
    for value in (*node.inputs, *node.outputs):
        kind = value.info.type.WhichOneof("value") if value.info and value.known_dtype is None else None
        since = {"sequence_type": 13, "optional_type": 16}.get(kind or "", 1)
        require(opset >= min(since, node.opset), f"before opset {since}, {node.op} takes no {kind}")
    bodies = {name: body for name, body in node.attrs.items() if isinstance(body, onnx.GraphProto)}
    node.attrs |= {name: _converted_body(graph, node, body, rewriter) for name, body in bodies.items()}
    node.opset = opset


def _converted_body(outer: Graph, node: Node, body: onnx.GraphProto, rewriter: OpsetRewriter) -> onnx.GraphProto:
    graph = _as_graph(node, body)
    graph.opset = outer.opset
    for name in [value.name for value in graph.values()]:
        outer.names.fresh(name)
    graph.names = outer.names  # a body may not reuse a name from around it
    _infer_and_fold(graph)
    # The first iteration of a Loop gets the node's inputs, so these show the shapes that the body leaves dynamic.
    rewriter.rewrite(graph, dict(zip(graph.inputs[2:], node.inputs[2:])) if node.op == "Loop" else {})
    for inner in graph.nodes:
        if inner.bodies and graph.opset not in inner.opsets:
            _convert(graph, inner, rewriter)
        require(graph.opset in inner.opsets, f"opset {graph.opset} has no {inner.kind} of this form")
    converted = rkpatch.to_model(graph).graph
    own = [tensor for tensor in converted.initializer if tensor.name not in node.capture_names]
    return onnx.helper.make_graph(converted.node, body.name, body.input, body.output, own, body.doc_string)


def _infer_and_fold(graph: Graph) -> None:
    """A node whose result is constant needs no rule."""
    for node in list(graph.nodes):
        if not node.is_linked:
            continue
        rkpatch.infer(node)
        arrays = None if graph.opset in node.opsets else rkpatch.fold(node)
        if arrays is not None and len(arrays) == len(node.outputs):
            op = Builder(graph, node)
            rkpatch.replace(node, [op.constant(array, array.dtype) for array in arrays], op)
    graph.sort()


def _as_graph(node: Node, body: onnx.GraphProto) -> Graph:
    """A body as a model of its own, whose further inputs are what it reads from around it."""
    versions = {"": node.opset} | node.library.versions
    model = onnx.helper.make_model(body, opset_imports=[onnx.helper.make_opsetid(*item) for item in versions.items()])
    model.functions.extend(node.library.functions.values())
    own = {item.name for item in (*body.input, *body.initializer)} | {name for n in body.node for name in n.output}
    outer = {name: value for name, value in zip(node.capture_names, node.captured) if name not in own}
    for name, value in outer.items():
        if value.is_constant and value.size <= SETTING_SIZE:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value.values, name))
        else:
            model.graph.input.add(name=name)
    graph = rkpatch.to_graph(model)
    for value in graph.inputs[len(body.input) :]:
        like = outer[value.name]
        value.known_dtype, value.known_shape, value.info = like.known_dtype, like.known_shape, like.info
    if node.op != "If":
        for value, like in zip(graph.inputs[::-1][len(graph.inputs) - len(body.input) :], node.inputs[::-1]):
            value.known_dtype = like.known_dtype if value.known_dtype is None else value.known_dtype
    return graph
