"""Between ONNX's protobuf messages and the graph.

graphsurgeon's own importer and exporter drop metadata, merge constants of one name and trust stale shapes,
so this module makes and reads its objects itself.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from google.protobuf.message import Message

from rkpatch.errors import UsageError
from rkpatch.ir import schemas
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Constant, Library, Names, Node, Value, Variable
from rkpatch.ir.tensors import FIRST_IR_WITH_PLAIN_WEIGHTS, Extent, Stored, densify, read_type

M = TypeVar("M", bound=Message)
DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")


def to_graph(model: onnx.ModelProto, left_out: Mapping[str, Extent | Stored | np.ndarray] | None = None) -> Graph:
    """Read a model. `left_out` has the data of the weights that were left out of it."""
    body, left_out = model.graph, left_out or {}
    versions = {("" if item.domain in schemas.DOMAINS else item.domain): item.version for item in model.opset_import}
    opset = versions.pop("", schemas.NEWEST)
    library = Library(versions, {(item.domain, item.name, item.overload): item for item in model.functions})

    scope: dict[str, Value] = {}
    for tensor in weights(body):
        found = left_out.get(tensor.name)
        data = found if isinstance(found, (Stored, np.ndarray)) else Stored(tensor, found)
        scope[tensor.name] = Constant(tensor.name, data)
    for info in body.input if model.ir_version >= FIRST_IR_WITH_PLAIN_WEIGHTS else ():
        if info.name in scope:  # an input with a default value
            scope[info.name].info = info
    inputs = [declare(Variable(info.name), info) for info in body.input if info.name not in scope]
    scope |= {value.name: value for value in inputs}

    names = Names(node.name for node in body.node)
    declared = {info.name: info for info in (*body.value_info, *body.output)}
    output_names = {info.name for info in body.output}
    for proto in body.node:
        for name in filter(None, proto.output):
            if name in scope:
                raise UsageError(f"The tensor {name} is defined twice, so the model is not valid. Export it again.")
            is_weight = (held := constant_of(proto)) is not None and name not in output_names
            scope[name] = Constant(name, Stored(held, node=proto.name)) if held and is_weight else Variable(name)
            if name in declared and not is_weight:
                declare(scope[name], declared[name])

    nodes, seen = [], set()
    for proto in body.node:
        if any(name and not scope[name].is_constant for name in proto.output):
            name = proto.name if proto.name and proto.name not in seen else names.fresh(proto.name or proto.op_type)
            seen.add(name)
            nodes.append(to_node(proto, scope, name=name, opset=opset, library=library))
    outputs = [_lookup(scope, info.name, "The model's output list") for info in body.output]
    shell = without(model, "graph", "functions")
    shell.graph.CopyFrom(without(body, "node", "initializer", "sparse_initializer", "input", "output", "value_info"))
    graph = Graph(nodes, inputs, outputs, opset=opset, library=library, shell=shell)
    graph._compute_constant_outputs()
    graph.sort()
    return graph


def to_node(
    proto: onnx.NodeProto, scope: Mapping[str, Value], *, name: str, opset: int, library: Library, origin: str = ""
) -> Node:
    def values(names: Sequence[str]) -> list[Value]:
        return [_lookup(scope, item, f"The node {name}") if item else Variable() for item in names]

    captures = list(dict.fromkeys(item for body in subgraphs(proto) for item in _free_names(body)))
    return Node(
        proto.op_type,
        values(proto.input),
        values(proto.output),
        {attribute.name: schemas.decode(attribute) for attribute in proto.attribute},
        name=name,
        opset=opset,
        library=library,
        domain="" if proto.domain in schemas.DOMAINS else proto.domain,
        captures=dict(zip(captures, values(captures))),
        source=proto,
        origin=origin,
    )


def _lookup(scope: Mapping[str, Value], name: str, reader: str) -> Value:
    if name not in scope:
        raise UsageError(f"{reader} names the tensor {name}, which nothing computes or feeds. Export the model again.")
    return scope[name]


def weights(body: onnx.GraphProto) -> list[onnx.TensorProto]:
    return [*body.initializer, *map(densify, body.sparse_initializer)]


def constant_of(proto: onnx.NodeProto) -> onnx.TensorProto | None:
    """The tensor that a Constant node holds, in whichever attribute."""
    if proto.op_type != "Constant" or proto.domain not in schemas.DOMAINS or len(proto.attribute) != 1:
        return None
    value = onnx.helper.get_attribute_value(proto.attribute[0])
    if isinstance(value, onnx.SparseTensorProto):
        return densify(value)
    if isinstance(value, onnx.TensorProto):
        return value
    kind = proto.attribute[0].name
    dtype = np.float32 if "float" in kind else np.int64 if "int" in kind else object
    return onnx.numpy_helper.from_array(np.array(value, dtype))


def subgraphs(proto: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in proto.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Those nodes, and the nodes of their subgraphs."""
    for node in nodes:
        yield node
        for body in subgraphs(node):
            yield from all_nodes(body.node)


def _own_names(body: onnx.GraphProto) -> set[str]:
    listed = {item.name for item in (*body.input, *body.initializer)}
    return listed | {item.values.name for item in body.sparse_initializer} | {n for p in body.node for n in p.output}


def _free_names(body: onnx.GraphProto) -> list[str]:
    """The names that a subgraph reads from the graphs around it."""
    read = [name for node in body.node for name in node.input] + [info.name for info in body.output]
    read += [name for node in body.node for inner in subgraphs(node) for name in _free_names(inner)]
    own = _own_names(body)
    return [name for name in read if name and name not in own]


def _rename_free(body: onnx.GraphProto, renames: MutableMapping[str, str]) -> None:
    renames = ChainMap({name: name for name in _own_names(body)}, renames)
    for info in body.output:
        info.name = renames.get(info.name, info.name)
    for node in body.node:
        node.input[:] = [renames.get(name, name) for name in node.input]
        for inner in subgraphs(node):
            _rename_free(inner, renames)


def declare(value: Value, info: onnx.ValueInfoProto) -> Value:
    """Give a value the type that `info` states."""
    value.info = info
    value.known_dtype, value.known_shape = read_type(info.type)
    return value


def type_of(value: Value) -> onnx.TypeProto:
    if value.known_dtype is None:
        return value.info.type if value.info else onnx.TypeProto()
    if value.info and read_type(value.info.type) == (value.known_dtype, value.known_shape):
        return value.info.type  # with its denotations
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.known_shape)


def from_value(value: Value) -> onnx.ValueInfoProto:
    info = without(value.info, "type") if value.info else onnx.ValueInfoProto()
    info.name = value.name
    info.type.CopyFrom(type_of(value))
    return info


def from_constant(constant: Value, with_data: bool = True) -> onnx.TensorProto:
    assert isinstance(constant, Constant)
    if isinstance(constant.data, Stored):
        tensor = constant.data.whole() if with_data else without(constant.data.tensor, *DATA_FIELDS)
    elif with_data:
        tensor = onnx.numpy_helper.from_array(constant.data)
    else:
        tensor = onnx.TensorProto(dims=constant.shape, data_type=onnx.helper.np_dtype_to_tensor_dtype(constant.dtype))
    tensor.name = constant.name
    return tensor


def from_node(node: Node) -> onnx.NodeProto:
    proto = without(node.source, "input", "output", "attribute") if node.source else onnx.NodeProto()
    proto.op_type, proto.name = node.op, node.name
    proto.ClearField("domain")
    if node.domain:
        proto.domain = node.domain
    proto.input.extend(value.name for value in node.inputs)
    proto.output.extend(value.name for value in node.outputs)
    as_read = {attribute.name: attribute for attribute in node.source.attribute} if node.source else {}
    formal = schemas.attributes(node.schema) if node.schema else {}
    for name, value in node.attrs.items():
        if name in as_read and schemas.decode(as_read[name]) == value:
            proto.attribute.append(as_read[name])
        else:
            proto.attribute.append(schemas.encode(name, value, int(formal[name].type) if name in formal else None))
    for body in subgraphs(proto):
        _rename_free(body, {name: value.name for name, value in zip(node.capture_names, node.captured)})
    return proto


def definition(node: Node) -> onnx.FunctionProto | None:
    """The function by which ONNX defines a standard operator, for this node's attributes and types, if it has one."""
    schema: Any = node.schema
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        return None
    if schema.has_function:
        body = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    else:
        types = [type_of(value).SerializeToString() for value in node.inputs]
        opset = min(schema.context_dependent_function_opset_versions)
        body = schema.get_context_dependent_function_with_opset_version(
            opset, from_node(node).SerializeToString(), types
        )
    return onnx.FunctionProto.FromString(body) if body else None


def add_imports(model: onnx.ModelProto, opset: int, library: Library) -> None:
    """State the opsets, and add the functions, that the model's nodes use."""
    del model.opset_import[:]
    domains, functions = {""}, {}
    pending = list(model.graph.node)
    while pending:
        for node in all_nodes([pending.pop()]):
            domains.add(node.domain)
            key = (node.domain, node.op_type, node.overload)
            if key in library.functions and key not in functions:
                functions[key] = library.functions[key]
                pending += library.functions[key].node
    model.functions.extend(function for key, function in library.functions.items() if key in functions)
    for domain in sorted(domains - {"ai.onnx"}):
        model.opset_import.add(domain=domain, version=library.versions.get(domain, 1) if domain else opset)


def to_model(graph: Graph, leave_out: Callable[[Value], bool] = lambda _: False, opset: int = 0) -> onnx.ModelProto:
    """Write a model. Weights for which `leave_out` holds get their name, type and shape, but no data."""
    model = onnx.ModelProto()
    model.CopyFrom(graph.shell)
    model.ir_version = max(model.ir_version, FIRST_IR_WITH_PLAIN_WEIGHTS)
    body = model.graph
    body.name = body.name or "main"
    body.node.extend(from_node(node) for node in graph.nodes)
    body.input.extend(map(from_value, graph.inputs))
    body.output.extend(map(from_value, graph.outputs))
    for value in graph.values():
        if value.is_constant:
            body.initializer.append(from_constant(value, with_data=not leave_out(value)))
        elif value.producer and not value.is_output and value.known_dtype is not None:
            body.value_info.append(from_value(value))
    add_imports(model, opset or graph.opset, graph.library)
    return model


def without(message: M, *fields: str) -> M:
    """A copy of a message that lacks some fields, made without copying those."""
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name not in fields})
