"""Take the bodies of If, Loop and Scan along to the output opset."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx

import rkpatch
from rkpatch import Builder, Decline, Graph, InvalidNode, Job, Node, Rule, Stage, Value, graph_pass, require

SETTING_SIZE = 1024  # elements up to which an outer constant may be an argument, such as axes
MAX_DEPTH = 8  # of rules that mend each other's nodes
SCAN_AXES = ("scan_input_axes", "scan_output_axes")


@dataclass
class Rulebook:
    """The rules to try in a body, and what went wrong with any of them, by name."""

    rules: Sequence[Rule]
    faults: dict[str, str] = field(default_factory=dict)

    def first_offer(self, graph: Graph, node: Node) -> tuple[Builder, Sequence[Value | None]]:
        if (arrays := rkpatch.fold(node)) is not None and len(arrays) == len(node.outputs):
            op = Builder(graph, node)
            return op, [op.constant(array, array.dtype) for array in arrays]
        offers = [(found, match) for found in self.rules for pattern in found.patterns if (match := pattern.at(node))]
        for found, match in offers:
            op = Builder(graph, node)
            try:
                results = rkpatch.attempt(found, match, op)
            except Decline:
                continue
            except rkpatch.Faulty as fault:
                self.faults[found.name] = str(fault)
                continue
            except rkpatch.Endless:
                self.faults[found.name] = "it loops"
                self.rules = [other for other in self.rules if other is not found]
                continue
            if not any(made.op == node.op and op.needs_respelling(made) for made in op.nodes):
                return op, results
            op.discard()
        raise Decline(f"opset {graph.opset} has no {node.kind} of this form")


@graph_pass(Stage.SIMPLIFY)
def respell_subgraphs(job: Job) -> bool:
    """Rewrite the bodies of each node that the target takes as it is. The others are unrolled, or stay in the way."""
    rules, changed = Rulebook([found for found in job.rules if not found.tolerance]), False
    for node in job.graph.nodes:
        if node.bodies and job.graph.opset not in node.opsets and not any(job.target.findings(node)):
            with contextlib.suppress(Decline, InvalidNode):
                _move(job.graph, node, rules)
                changed = True
    for name, fault in rules.faults.items():
        if (warning := f"The rule {name} was dropped inside a subgraph: {fault}") not in job.report.warnings:
            job.report.warnings.append(warning)
    return changed


def _move(graph: Graph, node: Node, rules: Rulebook) -> None:
    opset = graph.opset
    require(node.op != "Scan" or min(node.opset, opset) >= 9, "Scan changed its meaning in opset 9")
    require(node.op != "SequenceMap" or opset >= 17, "SequenceMap came in opset 17")
    require(opset >= 11 or all(axis >= 0 for name in SCAN_AXES for axis in node.attrs.get(name, ())), "negative axes")
    for value in (*node.inputs, *node.outputs):
        kind = value.info.type.WhichOneof("value") if value.info and value.known_dtype is None else None
        since = {"sequence_type": 13, "optional_type": 16}.get(kind or "", 1)
        require(opset >= min(since, node.opset), f"before opset {since}, {node.op} takes no {kind}")
    bodies = {name: body for name, body in node.attrs.items() if isinstance(body, onnx.GraphProto)}
    node.attrs |= {name: _moved_body(graph, node, body, rules) for name, body in bodies.items()}
    node.opset = opset


def _moved_body(outer: Graph, node: Node, body: onnx.GraphProto, rules: Rulebook) -> onnx.GraphProto:
    graph = _open(node, body)
    graph.opset = outer.opset
    for name in [value.name for value in graph.values()]:
        outer.names.fresh(name)
    graph.names = outer.names  # a body may not reuse a name from around it
    for inner in list(graph.nodes):
        _lower(graph, inner, rules, MAX_DEPTH)
    graph.sort()
    moved = rkpatch.to_model(graph).graph
    own = [tensor for tensor in moved.initializer if tensor.name not in node.capture_names]
    return onnx.helper.make_graph(moved.node, body.name, body.input, body.output, own, body.doc_string)


def _open(node: Node, body: onnx.GraphProto) -> Graph:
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


def _lower(graph: Graph, node: Node, rules: Rulebook, depth: int) -> None:
    """Bring one node into the graph's opset. A body has no samples, so only the whole model is verified."""
    if not node.is_linked:
        return
    rkpatch.infer(node)
    if graph.opset in node.opsets:
        return
    if node.bodies:
        _move(graph, node, rules)
        return
    require(depth, f"no chain of rules ends for {node}")
    op, results = rules.first_offer(graph, node)
    rkpatch.replace(node, results, op)
    for made in list(op.nodes):
        _lower(graph, made, rules, depth - 1)
