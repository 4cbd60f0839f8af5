"""onnxsim's time grows faster than the graph, so a long one is shown to it a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx

from rkpatch import Graph, Node

NODES = 8000

Simplify = Callable[[onnx.ModelProto], onnx.ModelProto]


def simplify_in_chunks(model: onnx.ModelProto, graph: Graph, simplify: Simplify) -> onnx.ModelProto:
    """`model` is `graph` as a message. One with subgraphs, or with tensors of unknown type, is simplified whole."""
    body = model.graph
    types = {info.name: info for info in (*body.input, *body.value_info, *body.output)}
    is_plain = all(not node.bodies and all(value.name in types for value in node.writes) for node in graph.nodes)
    if len(graph.nodes) <= NODES or not is_plain:
        return simplify(model)
    weights = {tensor.name: tensor for tensor in body.initializer}
    nodes, kept = [], {}
    for start in range(0, len(graph.nodes), NODES):
        read, written = _boundary(graph.nodes[start : start + NODES])
        chunk = onnx.helper.make_graph(
            body.node[start : start + NODES],
            body.name,
            [types[name] for name in read if name not in weights],
            [types[name] for name in written],
            [weights[name] for name in read if name in weights],
        )
        whole = {"ir_version": model.ir_version, "opset_imports": model.opset_import, "functions": model.functions}
        simpler = simplify(onnx.helper.make_model(chunk, **whole)).graph
        # The names that it makes up are new only within the chunk, and it may change a weight under its old name.
        made = [name for node in simpler.node for name in node.output if name and name not in types]
        made += [t.name for t in simpler.initializer if t != weights.get(t.name) and t.name not in written]
        renames = {name: graph.names.fresh(name) for name in made}
        for node in simpler.node:
            for side in (node.input, node.output):
                side[:] = [renames.get(name, name) for name in side]
        for tensor in simpler.initializer:
            tensor.name = renames.get(tensor.name, tensor.name)
            kept[tensor.name] = tensor
        nodes += simpler.node
    joined = onnx.helper.make_graph(nodes, body.name, body.input, body.output, list(kept.values()))
    return onnx.helper.make_model(joined, **whole)


def _boundary(nodes: Sequence[Node]) -> tuple[list[str], list[str]]:
    """The tensors that these nodes read from elsewhere, and those that they write for elsewhere."""
    inside = set(nodes)
    read = dict.fromkeys(value.name for node in nodes for value in node.reads if value.producer not in inside)
    written = [v.name for node in nodes for v in node.writes if v.is_output or not inside.issuperset(v.readers)]
    return list(read), written
