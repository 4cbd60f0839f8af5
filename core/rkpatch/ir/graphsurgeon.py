"""Show a graph to an onnx-graphsurgeon script as `gs.import_onnx` would, and take over what the script changed.

Nodes and tensors change their class in place, so a script's own references stay valid in both directions.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter, dtype_to_onnx
from onnx_graphsurgeon.importers.onnx_importer import OnnxImporter
from onnx_graphsurgeon.ir.tensor import LazyValues, SparseValues
from onnx_graphsurgeon.util.misc import SynchronizedList

from rkpatch.ir import schemas
from rkpatch.ir.nodes import Constant, Library, Node, Value, Variable, make_node, upstream
from rkpatch.ir.tensors import FIRST_IR_WITH_PLAIN_WEIGHTS, LARGE, Stored, densify, read_type

_imports_by_file: dict[str, bool] = {}


def is_script(caller: FrameType) -> bool:
    """Whether this is graphsurgeon, or code whose file imports it. A rule never counts as a script."""
    code, names = caller.f_code, caller.f_globals
    if (imports := _imports_by_file.get(code.co_filename)) is None:
        items = list(names.values())
        modules = [item.__name__ for item in items if isinstance(item, ModuleType)]
        modules += [item.__module__ for item in items if isinstance(item, (type, FunctionType))]
        is_core = names.get("__name__", "").startswith("rkpatch.")
        imports = not is_core and any(str(module).startswith(gs.__name__) for module in modules)
        if not code.co_filename.startswith("<"):  # text given to `exec` has no file name of its own
            _imports_by_file[code.co_filename] = imports
    return (imports or gs.__name__ in code.co_names) and make_node.get(None) is None


def is_rkpatch(caller: FrameType) -> bool:
    """Whether this is the core, or a plugin's package."""
    return (caller.f_globals.get("__package__") or "").startswith("rkpatch")


class _Shape(list[Any]):
    """A list, as in graphsurgeon, that also works where a pass expects rkpatch's tuple."""

    def __eq__(self, other: object) -> bool:
        return list(self) == (list(other) if isinstance(other, (list, tuple)) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __getitem__(self, index: Any) -> Any:
        return _Shape(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    def __add__(self, other: Any) -> _Shape:
        return _Shape([*self, *other])

    def __radd__(self, other: Any) -> _Shape:
        return _Shape([*other, *self])


class _ScriptVariable(Variable):
    shape = dtype = None  # type: ignore[assignment]  # plain attributes in place of the properties


class _ScriptConstant(gs.Constant, Value):
    """graphsurgeon's `values`, `shape` and `dtype` come first."""


class _CopyOnRead(LazyValues):
    """Copies of a graph share their weights, so a script gets its own array, and only when it asks for one."""

    def __init__(self, data: np.ndarray | Stored) -> None:
        self.data, self.shape, self.dtype, self.nbytes = data, _Shape(data.shape), data.dtype, data.nbytes

    @property
    def tensor(self) -> onnx.TensorProto:
        return self.data.whole() if isinstance(self.data, Stored) else onnx.numpy_helper.from_array(self.data)

    def load(self) -> np.ndarray:
        return np.array(self.data.load() if isinstance(self.data, Stored) else self.data)


def to_view(graph: gs.Graph) -> gs.Graph:
    """A plain graphsurgeon graph with the nodes and tensors of `graph`, which is not usable until `from_view`."""
    nodes, shell = list(graph.nodes), graph.shell
    if all(isinstance(node, Node) for node in nodes):
        nodes = list(dict.fromkeys([*nodes, *upstream(graph.outputs)]))  # with those that a Builder has added
    own = [node for node in nodes if isinstance(node, Node)]
    opset = _common_opset(own, [OnnxImporter.get_opset(shell) or graph.opset, graph.opset])
    imports = [onnx.helper.make_opsetid(*item) for item in ({"": opset} | graph.library.versions).items()]
    touched = [value for node in own for value in (*node.inputs, *node.captured, *node.outputs)]
    values = [*graph.inputs, *touched, *graph.outputs]
    holders = [node for value in values if (node := _show_tensor(value, opset, graph.library))]
    for node in own:
        outer = dict(zip(node.capture_names, node.captured))
        node.captured.clear()
        for name, value in node.attrs.items():
            if isinstance(value, onnx.GraphProto):
                node.attrs[name] = OnnxImporter.import_graph(value, outer, node.opset, imports)
            elif isinstance(value, onnx.TensorProto):
                node.attrs[name] = gs.Constant(value.name, _CopyOnRead(Stored(value)))
            elif isinstance(value, list):
                node.attrs[name] = list(value)  # copies of the graph share the list
    return gs.Graph(
        [*holders, *nodes],
        graph.inputs,
        graph.outputs,
        name=shell.graph.name or None,
        doc_string=shell.graph.doc_string,
        opset=opset,
        import_domains=imports,
        producer_name=shell.producer_name,
        producer_version=shell.producer_version,
        functions=[OnnxImporter.import_function(f, opset) for f in graph.library.functions.values() if not f.overload],
        ir_version=max(shell.ir_version, FIRST_IR_WITH_PLAIN_WEIGHTS),
    )


def _common_opset(nodes: list[Node], preferred: list[int]) -> int:
    """graphsurgeon has one opset for all nodes. Take the first one that suits the most."""
    spans = Counter(node.opsets for node in nodes)
    choices = [*preferred, *sorted({node.opset for node in nodes})]
    return max(choices, key=lambda opset: sum(count for span, count in spans.items() if opset in span))


def _show_tensor(value: Any, opset: int, library: Library) -> Node | None:
    """Returns the Constant node that holds this tensor in the model's file, if there is one."""
    holder = None
    if type(value) is Constant:
        value._values, value._export_dtype = _CopyOnRead(value.data), None
        if not isinstance(value.data, Stored) or value.data.node is None:
            value.__class__ = _ScriptConstant
            return None
        attrs = {"value": gs.Constant("", value._values)}
        holder = Node("Constant", [], [value], attrs, name=value.data.node, opset=opset, library=library)
    if holder or type(value) is Variable:
        value.__class__, value.type = _ScriptVariable, "tensor_type"
        value.dtype, value.shape = value.known_dtype, None if value.known_shape is None else _Shape(value.known_shape)
    return holder


def from_view(view: gs.Graph, graph: gs.Graph) -> None:
    """Fill `graph` from `view`. As in `gs.export_onnx`, only the listed nodes count, and names can link tensors."""
    functions = {(f.domain or "", f.name, ""): OnnxExporter.export_function(f) for f in view.functions}
    versions = {item.domain: item.version for item in view.import_domains or () if item.domain not in schemas.DOMAINS}
    library = graph.library
    graph.library = dataclasses.replace(
        library, versions=library.versions | versions, functions=library.functions | functions
    )
    nodes = [node for node in view.nodes if any(value.name for value in node.outputs)]
    nodes = [node for node in nodes if not _becomes_weight(node, view)]
    outer = [*view.inputs, *(value for node in nodes for value in (*node.inputs, *node.outputs)), *view.outputs]
    outer_ids = set(map(id, outer))
    captures = [_take_attributes(node, outer_ids) for node in nodes]
    tensors = {id(value): value for value in (*outer, *(value for found in captures for value in found.values()))}
    for value in tensors.values():
        _take_tensor(value)

    defined = {value.name: value for value in tensors.values() if value.is_constant}
    sources = dict.fromkeys([*view.inputs, *(value for node in nodes for value in node.outputs)])
    defined |= {value.name: value for value in sources}

    def linked(values: Any) -> list[Value]:
        return [v if v.is_constant or v in sources or not v.name else defined.get(v.name, v) for v in values]

    before = {node.name: node for node in graph.nodes if isinstance(node, Node)}
    for node, found in zip(nodes, captures):
        _take_node(node, before.get(node.name), view.opset)
        node.library, node.capture_names = graph.library, list(found)
        vars(node)["inputs"] = SynchronizedList(node, "outputs", linked(node.inputs))
        vars(node)["outputs"] = SynchronizedList(node, "inputs", list(node.outputs))
        node.captured = SynchronizedList(node, "outputs", linked(found.values()))
    graph.nodes, graph.inputs = nodes, view.inputs
    graph.set_outputs(linked(view.outputs))
    _make_names_unique(graph)


def _becomes_weight(node: gs.Node, view: gs.Graph) -> bool:
    """Turn the output of a Constant node into a weight, as reading a file does."""
    if node.op != "Constant" or node.domain or any(node.outputs[0] is value for value in view.outputs):
        return False
    ((kind, held),) = node.attrs.items()
    if not isinstance(held, gs.Constant):
        dtype = np.float32 if "float" in kind else np.int64 if "int" in kind else None
        held = gs.Constant("", Stored(held) if isinstance(held, onnx.TensorProto) else np.array(held, dtype))
    gs.Tensor.to_constant(node.outputs[0], held._values)
    return True


def _take_attributes(node: gs.Node, outer_ids: set[int]) -> dict[str, Any]:
    """Give the attributes the types that they have in a file. Returns the outer tensors that subgraphs read."""
    captures: dict[str, Any] = {}
    for body in node.subgraphs():
        captures |= {name: value for name, value in body._foreign_tensors().items() if name}
    for body in node.subgraphs(recursive=True):
        captures |= {name: value for name, value in body.tensors().items() if id(value) in outer_ids}
    node.attrs = dict(node.attrs)
    for name, value in node.attrs.items():
        if isinstance(value, gs.Graph):
            node.attrs[name] = _without_outer(OnnxExporter.export_graph(value, do_type_check=False), captures)
        elif isinstance(value, gs.Constant):
            node.attrs[name] = OnnxExporter.export_tensor_proto(value)
        elif isinstance(value, (type, np.dtype)):
            node.attrs[name] = dtype_to_onnx(value)
        elif isinstance(value, (bytes, bool, np.generic)) or (isinstance(value, (list, tuple)) and value):
            node.attrs[name] = schemas.decode(schemas.encode(name, value))
        elif isinstance(value, np.ndarray):
            node.attrs[name] = value.tolist()
    return captures


def _without_outer(body: onnx.GraphProto, outer: dict[str, Any]) -> onnx.GraphProto:
    """graphsurgeon copies the outer weights and types that a subgraph uses into it."""
    for listed in (body.initializer, body.value_info):
        for index in reversed([index for index, item in enumerate(listed) if item.name in outer]):
            del listed[index]
    for attribute in (attribute for node in body.node for attribute in node.attribute if attribute.HasField("g")):
        _without_outer(attribute.g, outer)
    return body


def _take_tensor(value: Any) -> None:
    """Make a Variable or a Constant of it, with no links."""
    is_constant, fields = isinstance(value, gs.Constant), vars(value)
    if is_constant:
        data = value.data = value._values = _weight_data(value._values, fields.get("data"))
        value.known_dtype, value.known_shape = data.dtype, tuple(data.shape)
    elif type(value) is not Variable:
        dtype, shape = value.dtype, value.shape
        if fields.get("type", "tensor_type") != "tensor_type":
            value.info, dtype, shape = OnnxExporter.export_value_info_proto(value, False), None, None
        value.known_dtype = None if dtype is None else onnx.helper.tensor_dtype_to_np_dtype(dtype_to_onnx(dtype))
        value.known_shape = None if shape is None else tuple(map(_dimension, shape))
    value.__class__, value.is_output = Constant if is_constant else Variable, False
    list.clear(value.inputs)
    list.clear(value.outputs)


def _dimension(size: Any) -> int | str | None:
    if size is None or isinstance(size, str):
        return size or None
    return int(size) if size >= 0 else None


def _weight_data(values: Any, old: np.ndarray | Stored | None) -> np.ndarray | Stored:
    if isinstance(values, Stored):
        return values
    if isinstance(values, _CopyOnRead):
        return values.data
    if isinstance(values, LazyValues):
        return Stored(densify(values.tensor) if isinstance(values, SparseValues) else values.tensor)
    values = np.asarray(values)
    if isinstance(old, Stored) and (old.dtype, old.shape) == (values.dtype, values.shape):
        return old if old.load().tobytes() == values.tobytes() else values  # one that was only read stays on disk
    return values


def _take_node(node: Any, namesake: Node | None, opset: int) -> None:
    if not isinstance(node, Node):
        node.__class__ = Node
        is_copy = namesake is not None and namesake.op == node.op
        node.source, node.origin = (namesake.source, namesake.origin) if namesake and is_copy else (None, "")
        node.opset = namesake.opset if namesake and is_copy else opset
    node.domain = "" if node.domain in (None, *schemas.DOMAINS) else node.domain
    if node.source and node.source.op_type != node.op:
        node.source = None
    if not node.domain:
        # A script is written for one opset, and the model may be in another by now. Take the nearest that fits.
        nearest = sorted((schema.since_version for schema in schemas.history(node.op)), key=lambda v: abs(v - opset))
        node.opset = next((version for version in (node.opset, opset, *nearest) if _fits(node, version)), node.opset)


def _fits(node: Node, opset: int) -> bool:
    if (schema := schemas.find(node.op, opset)) is None:
        return False
    formal = schemas.attributes(schema)
    required = {name for name, attribute in formal.items() if attribute.required}
    return required <= node.attrs.keys() <= formal.keys() and schema.min_input <= len(node.inputs) <= schema.max_input


def _make_names_unique(graph: gs.Graph) -> None:
    values = list(dict.fromkeys([*graph.inputs, *graph.outputs, *graph.values()]))  # the first of a name keeps it
    graph.names.reserve(item.name for item in (*values, *graph.nodes))
    for items in (values, graph.nodes):
        seen = set()
        for item in items:
            if not item.name or item.name in seen:
                item.name = graph.names.fresh(item.name or item.op)
            seen.add(item.name)
    for node in graph.nodes:
        node.origin = node.origin or node.name


def check_links(graph: gs.Graph, needed: set[Node]) -> None:
    """Refuse a graph that a script left broken."""
    for value in (*graph.outputs, *(value for node in graph.nodes if node in needed for value in node.reads)):
        if len(value.inputs) > 1:
            raise ValueError(f"the tensor {value.name} is an output of several nodes: {list(value.inputs)}")
        if not (value.inputs or value.is_constant or value in graph.inputs):
            raise ValueError(f"no node in graph.nodes computes the tensor {value.name}")


def infer_types(graph: gs.Graph) -> None:
    """Find the types and shapes that a script left missing or stale. The nodes must be sorted."""
    for node in graph.nodes:
        is_typed = all(value.known_dtype is not None for value in node.reads)
        is_better_known = node.attrs.get("ceil_mode") and node.output.is_static  # ONNX can miscount these windows
        if node.schema and is_typed and not is_better_known:
            # A node that ONNX's inference refuses may still run. Verification decides.
            with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
                _infer(node, node.schema)


def _infer(node: Node, schema: onnx.defs.OpSchema) -> None:
    types = {v.name: onnx.helper.make_tensor_type_proto(dtype_to_onnx(v.dtype), v.known_shape) for v in node.reads}
    data = {v.name: onnx.numpy_helper.from_array(v.values) for v in node.reads if v.is_constant and v.nbytes < LARGE}
    proto = onnx.helper.make_node(node.op, [v.name for v in node.inputs], [v.name for v in node.outputs])
    proto.attribute.extend(schemas.encode(name, value) for name, value in node.attrs.items() if value != [])
    opsets = [onnx.helper.make_opsetid("", node.opset)]
    found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, None, opsets)
    for value in node.writes:
        dtype, shape = read_type(found.get(value.name, onnx.TypeProto()))
        if dtype is not None:
            value.known_dtype = dtype
        if shape is not None and (not value.is_static or all(isinstance(size, int) for size in shape)):
            value.known_shape = shape
