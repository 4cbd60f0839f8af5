"""The `op` that rules are given: `op.Add(x, 1.0)` makes a node and returns its value."""

from __future__ import annotations

import contextlib
import copy
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx.defs import OpSchema

from rkpatch.errors import Decline, require, suggest
from rkpatch.ir import protos, schemas
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Constant, Node, Value, Variable, make_node
from rkpatch.ir.tensors import Stored
from rkpatch.opsets import conversion, inference
from rkpatch.opsets.versions import Arguments

MAX_NODES = 20_000  # that one rewrite may make


class Builder:
    """Builds the replacement of one node.

    A call means what the newest opset says, whichever opset it ends up in. Inputs go by position or by name, and
    it does not matter whether this opset makes `axes` an attribute or an input. Python numbers and arrays become
    constants of the right type, work on constants is done at once, and each new value knows its shape.
    """

    def __init__(self, graph: Graph, replaces: Node) -> None:
        self.graph, self.opset = graph, graph.opset
        self.nodes: list[Node] = []
        self._origin, self._meaning = replaces.origin, schemas.NEWEST
        self._weights: dict[bytes, Value] = {}

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_"):  # `copy` looks for special methods, and a suggestion is slow to make
            raise AttributeError(op)
        if not schemas.history(op):
            known = sorted(schema.name for schema in onnx.defs.get_all_schemas())
            raise AttributeError(f"ONNX has no operator {op}{suggest(op, known)}")
        return functools.partial(self.call, op)

    def at(self, opset: int) -> Builder:
        """The same builder, whose calls mean what `opset` says: `op.at(11).Softmax(x)`."""
        other = copy.copy(self)  # it shares the list of new nodes
        other._meaning = opset
        return other

    def call(self, op: str, /, *inputs: Any, outputs: int | Sequence[bool] | None = None, **named: Any) -> Any:
        """Make one node. `outputs` says how many, or which, of its outputs to make; they then come as a list."""
        meant = schemas.find(op, self._meaning)
        if meant is None:
            raise TypeError(f"opset {self._meaning} has no {op}")
        given = conversion.bind(meant, inputs, named)
        if op == "Split":
            outputs = outputs or given.get("num_outputs") or _length(given["split"])
            if "split" not in given:
                given = _with_split_sizes(given, outputs if isinstance(outputs, int) else len(outputs))
        wanted = [True] * outputs if isinstance(outputs, int) else outputs or [True] * max(meant.min_output, 1)
        opset, values, attrs = self._convert(given, meant)
        results = self._add(op, values, attrs, opset, wanted)
        return results[0] if outputs is None and len(results) == 1 else results

    def like(self, node: Node, *inputs: Any, **changes: Any) -> Any:
        """The operator of `node` again, with its meaning and arguments, but for the leading inputs and the changes.

        A change to None leaves that argument out. The result is a value, or a list if the node has several outputs.
        """
        results = self.like_all(node, *inputs, **changes)
        return results[0] if len(results) == 1 else results

    def like_all(self, node: Node, *inputs: Any, **changes: Any) -> list[Value]:
        """As `like`, but the result is always a list, with a value for each of the node's outputs."""
        if node.schema is None or node.bodies:
            raise Decline(f"{node.kind} is not a plain standard operator")
        given = [*inputs, *node.inputs[len(inputs) :]]
        wanted = [bool(value) for value in node.outputs]
        return self.at(node.opset).call(node.op, *given, outputs=wanted, **(node.attrs | changes))

    def needs_respelling(self, node: Node) -> bool:
        """Whether the output opset lacks `node` as it is written. A rule may wait until it is converted."""
        return self.opset not in node.opsets

    def respell(self, node: Node) -> list[Value]:
        """Convert `node` to the output opset. Declines, with the reason, if that opset cannot express it."""
        meant, written = node.schema, schemas.find(node.op, self.opset)
        if meant is None or written is None:
            raise Decline(f"opset {self.opset} has no {node.kind}")
        given = conversion.bind(meant, node.inputs, node.attrs)
        if node.op == "Split" and "split" not in given:
            given = _with_split_sizes(given, len(node.outputs))
        wanted, extra = [bool(v) for v in node.outputs[: written.max_output]], node.outputs[written.max_output :]
        require(not any(v.is_used for v in extra), f"{node.op}-{written.since_version} has fewer outputs")
        inputs, attrs = conversion.convert(given, meant, written, self._constant)
        try:
            results = self._add(node.op, inputs, attrs, self.opset, wanted)
        except inference.InvalidNode as error:
            raise Decline(f"opset {self.opset} has no such form: {error}") from error
        for old, new in zip(node.outputs, results):
            is_retyped = old.known_dtype is not None and new.known_dtype is not None and old.dtype != new.dtype
            is_resized = old.is_static and new.is_static and old.shape != new.shape
            require(not (is_retyped or is_resized), f"in opset {self.opset} it would give {new!r} for {old!r}")
        return results

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """A constant. Python floats and float64 arrays become float32 unless `dtype` says otherwise."""
        array = np.asarray(data, dtype)
        return self._constant(array.astype(np.float32) if dtype is None and array.dtype == np.float64 else array)

    def identity(self, value: Value) -> Value:
        """A node that passes `value` on, even a constant: an output of the model needs one to have its name."""
        name, result = self._fresh("Identity"), Variable(self._fresh("Identity_out"))
        library = self.graph.library
        self.nodes.append(
            Node("Identity", [value], [result], {}, name=name, opset=self.opset, library=library, origin=self._origin)
        )
        result.known_dtype, result.known_shape = value.known_dtype, value.known_shape
        return result

    def inline(self, node: Node, body: onnx.GraphProto | onnx.FunctionProto, *inputs: Any) -> list[Value]:
        """Make the nodes of a subgraph of `node`, or of a function that it calls, and return the body's outputs."""
        scope: dict[str, Value] = dict(zip(node.capture_names, node.captured))
        opset, protos_ = node.opset, list(body.node)
        if isinstance(body, onnx.FunctionProto):
            formals, results = list(body.input), list(body.output)
            opset = next((item.version for item in body.opset_import if item.domain in schemas.DOMAINS), opset)
            protos_ = _with_attributes(body, node)
            scope |= {name: Variable() for name in formals}
        else:
            formals, results = [info.name for info in body.input], [info.name for info in body.output]
            scope |= {tensor.name: self._weight(tensor) for tensor in protos.weights(body)}
        scope |= {name: v if isinstance(v, Value) else self.constant(v) for name, v in zip(formals, inputs)}
        for proto in protos_:
            if (tensor := protos.constant_of(proto)) is not None:
                scope[proto.output[0]] = self._weight(tensor)
                continue
            scope |= {name: Variable(self._fresh(proto.op_type)) for name in proto.output if name}
            name = self.graph.names.fresh(proto.name) if proto.name else self._fresh(proto.op_type)
            made = protos.to_node(proto, scope, name=name, opset=opset, library=node.library, origin=self._origin)
            scope |= dict(zip(proto.output, self._settle(made)))
        return [scope.get(name) or Variable() for name in results]  # a function need not make an optional output

    @contextlib.contextmanager
    def active(self) -> Iterator[Builder]:
        """Let `+ - * / @` on values build nodes here, and leave none behind if the block raises."""
        token = make_node.set(self.call)
        try:
            yield self
        except BaseException:
            self.discard()
            raise
        finally:
            make_node.reset(token)

    def discard(self) -> None:
        for node in self.nodes:
            node.unlink()
        self.nodes.clear()

    def _convert(self, given: Arguments, meant: OpSchema) -> tuple[int, list[Value], dict[str, Any]]:
        """Convert a call to the output opset, or else to the nearest one that has it, for another rule to fix."""
        here = schemas.find(meant.name, self.opset)
        low, high = sorted((self.opset, meant.since_version))
        between = [schema for schema in schemas.history(meant.name) if low < schema.since_version <= high]
        on_the_way = between if meant.since_version > self.opset else []
        for written in filter(None, (here, *on_the_way)):
            with contextlib.suppress(Decline):
                opset = self.opset if written is here else written.since_version
                return opset, *conversion.convert(given, meant, written, self._constant)
        return meant.since_version, *conversion.convert(given, meant, meant, self._constant)

    def _add(
        self, op: str, inputs: list[Value], attrs: Mapping[str, Any], opset: int, wanted: Sequence[bool]
    ) -> list[Value]:
        name = self._fresh(op)
        outputs = [Variable(self.graph.names.fresh(f"{name}_out") if keep else "") for keep in wanted]
        library = self.graph.library
        node = Node(op, inputs, outputs, dict(attrs), name=name, opset=opset, library=library, origin=self._origin)
        return self._settle(node)

    def _settle(self, node: Node) -> list[Value]:
        """Infer a new node's outputs, and put constants in its place if they are known."""
        self.nodes.append(node)
        require(len(self.nodes) <= MAX_NODES, f"it would take more than {MAX_NODES:,} nodes")
        if node.kind == "If" and node.inputs[0].is_constant:
            taken = self.inline(node, node.arg("then_branch" if node.inputs[0].values.item() else "else_branch"))
            self.nodes.remove(node)
            node.unlink()
            return taken
        inference.infer(node)
        if (arrays := inference.fold(node)) is None:
            return list(node.outputs)
        constants = iter(map(self._constant, arrays))
        results = [next(constants) if value else Variable() for value in node.outputs]
        self.nodes.pop().unlink()
        return results

    def _constant(self, data: np.ndarray | Stored) -> Value:
        return Constant(self._fresh("const"), data)

    def _weight(self, tensor: onnx.TensorProto) -> Value:
        """One constant for a body's weight, however often the body is inlined."""
        if (key := tensor.SerializeToString()) not in self._weights:
            self._weights[key] = self._constant(Stored(tensor))
        return self._weights[key]

    def _fresh(self, stem: str) -> str:
        return self.graph.names.fresh(f"{self._origin}/{stem}")


def is_from_an_earlier_run(node: Node) -> bool:
    """Whether the user's file has a node that a Builder made, as the names of the node and of its tensors show."""
    if node.name != node.origin or not (stem := re.fullmatch(rf"(.+/){re.escape(node.op)}(_\d+)?", node.name)):
        return False
    own = rf"{re.escape(node.name)}_out|{re.escape(stem[1])}const(_\d+)?"
    return any(re.fullmatch(own, value.name) for value in (*node.reads, *node.writes))


def _length(split: Any) -> int:
    return split.size if isinstance(split, Value) else len(split)


def _with_split_sizes(given: Arguments, count: int) -> Arguments:
    """Sizes are the one way to state a Split that every opset has."""
    length = given["input"].shape[given.get("axis", 0)]
    part = -(-length // count)
    sizes = [min(part, max(length - index * part, 0)) for index in range(count)]
    return {name: value for name, value in given.items() if name != "num_outputs"} | {"split": sizes}


def _with_attributes(function: onnx.FunctionProto, call: Node) -> list[onnx.NodeProto]:
    """A function's nodes, with the call's attributes in the place of references to them."""
    formal = schemas.attributes(call.schema) if call.schema else {}
    actual = {name: item.default_value for name, item in formal.items() if item.default_value.type}
    actual |= {item.name: item for item in (*function.attribute_proto, *protos.from_node(call).attribute)}
    nodes = copy.deepcopy(list(function.node))
    for proto in protos.all_nodes(nodes):
        for attribute in list(proto.attribute):
            if attribute.ref_attr_name in actual:
                name = attribute.name
                attribute.CopyFrom(actual[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                proto.attribute.remove(attribute)
    return nodes
