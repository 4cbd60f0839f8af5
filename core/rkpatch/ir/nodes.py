"""Nodes and tensors: graphsurgeon's classes, with identity, static shapes and access by schema."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.util.misc import SynchronizedList

from rkpatch.errors import Decline, UsageError
from rkpatch.ir import schemas
from rkpatch.ir.tensors import Dims, Stored

# Makes a node from an operator's name and its inputs. It is set while a rule runs.
make_node: ContextVar[Callable[..., Value]] = ContextVar("make_node")


def spell_shape(shape: Sequence[object] | None) -> str:
    """Format a shape for a message. Some exporters write a whole formula for one size."""
    sizes = ("?" if size is None or len(str(size)) > 24 else str(size) for size in shape or ())
    return "(no shape)" if shape is None else f"[{','.join(sizes)}]"


@functools.lru_cache(4096)
def _is_fixed(shape: Dims) -> bool:
    return all(isinstance(size, int) for size in shape)


def _refuse_in_a_rule() -> None:
    if make_node.get(None):
        raise TypeError("a rule may not change a tensor; it returns new ones")


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def build(self: Value, other: Any) -> Value:
        operands = (other, self) if reflected else (self, other)
        return make_node.get()(name, *operands)

    return build


class Value(gs.Tensor):
    """A tensor of the graph. Inside a rule, `+ - * / @` on values build nodes."""

    name: str
    known_dtype: np.dtype | None = None
    known_shape: Dims | None = None
    info: onnx.ValueInfoProto | None = None  # what the file says beyond a tensor's type: notes, sequence types
    is_output = False
    _range: tuple[float, float] | None = None
    is_range_read = False  # a rule that reads `range` is verified only within it
    known_bounds: Any = None  # what `bounds` has worked out, until the graph is next sorted
    assumed_bounds: Any = None  # those of a graph input, which stay when rules change its readers

    __array_ufunc__ = None  # so that `array * value` builds a node
    __hash__ = object.__hash__
    __eq__ = object.__eq__  # graphsurgeon compares names
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)

    def __neg__(self) -> Value:
        return self * -1  # every chip has Mul; not every chip has Neg

    def __bool__(self) -> bool:
        """False for an optional input or output that is left out."""
        return bool(self.name)

    def __repr__(self) -> str:
        return f"{self.name}: {self.known_dtype}{spell_shape(self.known_shape)}"

    __str__ = __repr__

    @property
    def range(self) -> tuple[float, float] | None:
        """The lowest and the highest element over the dataset, where there is one."""
        self.is_range_read = True
        return self._range

    @range.setter
    def range(self, ends: tuple[float, float] | None) -> None:
        self._range = ends

    @property
    def is_static(self) -> bool:
        return self.known_shape is not None and _is_fixed(self.known_shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The static shape. Asking for one that is not known declines the rule."""
        if not self.is_static:
            raise Decline(f"the shape of {self.name} is not fixed")
        return self.known_shape  # type: ignore[return-value]

    @shape.setter
    def shape(self, shape: Sequence[int | str | None] | None) -> None:
        _refuse_in_a_rule()
        self.known_shape = None if shape is None else tuple(shape)

    @property
    def dtype(self) -> np.dtype:
        if self.known_dtype is None:
            raise Decline(f"the type of {self.name} is not known")
        return self.known_dtype

    @property
    def rank(self) -> int:
        return len(self.shape if self.known_shape is None else self.known_shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_constant(self) -> bool:
        return isinstance(self, gs.Constant)

    @property
    def values(self) -> np.ndarray:
        """A constant's elements, read-only. Asking for those of a computed value declines the rule."""
        raise Decline(f"{self.name} is not a constant")

    @property
    def producer(self) -> Node | None:
        return self.inputs[0] if self.inputs else None

    @property
    def node(self) -> Node:
        """The producer. Asking for that of an input or a weight declines the rule."""
        if not self.inputs:
            raise Decline(f"no node computes {self.name}")
        return self.inputs[0]

    @property
    def readers(self) -> list[Node]:
        return list(dict.fromkeys(self.outputs))

    @property
    def is_used(self) -> bool:
        """Whether a node reads it, or it is an output of the model."""
        return self.is_output or bool(self.outputs)


class Variable(Value, gs.Variable):
    """A value that is fed or computed. One with no name stands for an optional input or output left out."""

    def __init__(self, name: str = "", dtype: np.dtype | None = None, shape: Dims | None = None) -> None:
        self.name, self.known_dtype, self.known_shape = name, dtype, shape
        self.inputs = SynchronizedList(self, "outputs", [])
        self.outputs = SynchronizedList(self, "inputs", [])


class Constant(Value, gs.Constant):
    """A weight. One that came from a file stays in the file's form, and a large one stays on disk."""

    def __init__(self, name: str, data: np.ndarray | Stored) -> None:
        gs.Constant.__init__(self, name, data)
        self.data, self.known_dtype, self.known_shape = data, data.dtype, tuple(data.shape)

    @property
    def values(self) -> np.ndarray:
        view = (self.data.load() if isinstance(self.data, Stored) else self.data).view()
        view.flags.writeable = False
        return view

    @values.setter
    def values(self, array: np.ndarray) -> None:
        _refuse_in_a_rule()
        self.data = self._values = array = np.asarray(array)
        self.known_dtype, self.known_shape, self.known_bounds = array.dtype, array.shape, None


@dataclass
class Library:
    """What gives a meaning to a model's non-standard operators. Functions are keyed by domain, name and overload."""

    versions: dict[str, int] = field(default_factory=dict)
    functions: dict[tuple[str, str, str], onnx.FunctionProto] = field(default_factory=dict)
    references: dict[tuple[str, str], Callable[..., Any]] = field(default_factory=dict)


class Node(gs.Node):
    """One operator. Each node knows the opset that it is written in, so a graph can change opset node by node."""

    op: str
    name: str
    domain: str
    attrs: dict[str, Any]
    inputs: list[Value]
    outputs: list[Value]

    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def __init__(
        self,
        op: str,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        attrs: dict[str, Any],
        *,
        name: str,
        opset: int,
        library: Library,
        domain: str = "",
        captures: dict[str, Value] | None = None,
        source: onnx.NodeProto | None = None,
        origin: str = "",
    ) -> None:
        super().__init__(op, name, attrs, list(inputs), list(outputs), domain)
        self.opset, self.library = opset, library
        self.source = source  # the node as it was read, for its notes and its attributes' types
        self.origin = origin or name  # the node of the user's model that this one comes from
        # Outer values that the node's subgraphs read, and the names by which they know them.
        self.capture_names = list(captures or {})
        self.captured: list[Value] = SynchronizedList(self, "outputs", (captures or {}).values())

    def __repr__(self) -> str:
        return f"{self.name} ({self.kind})"

    __str__ = __repr__

    @property
    def kind(self) -> str:
        return f"{self.domain}::{self.op}" if self.domain else self.op

    @property
    def schema(self) -> onnx.defs.OpSchema | None:
        return None if self.domain else schemas.find(self.op, self.opset)

    @property
    def defaults(self) -> dict[str, Any]:
        """The default of each attribute that has one."""
        schema = self.schema
        return {k: v for k, v in schemas.defaults(schema).items() if k in schemas.attributes(schema)} if schema else {}

    @property
    def function(self) -> onnx.FunctionProto | None:
        return self.library.functions.get((self.domain, self.op, self.source.overload if self.source else ""))

    @property
    def bodies(self) -> list[onnx.GraphProto]:
        return [value for value in self.attrs.values() if isinstance(value, onnx.GraphProto)]

    @property
    def opsets(self) -> range:
        """The opsets in which this node, as it is written, means what it means now."""
        if self.bodies or self.function:
            return range(self.opset, self.opset + 1)
        return schemas.lifetime(self.op, self.opset) if self.schema else schemas.ALL_OPSETS

    @property
    def reads(self) -> list[Value]:
        return [value for value in (*self.inputs, *self.captured) if value.name]

    @property
    def writes(self) -> list[Value]:
        return [value for value in self.outputs if value.name]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def is_linked(self) -> bool:
        return bool(self.outputs)

    def input(self, name: str) -> Value | None:
        """The input that the operator's schema calls `name`, or None if it is left out."""
        index = schemas.input_index(self.schema, name) if self.schema else None
        return self.inputs[index] or None if index is not None and index < len(self.inputs) else None

    def arg(self, name: str, default: Any = None) -> Any:
        """The Python value of `name`, whether this opset makes it an attribute or a constant input.

        One that is left out gives the schema's default, or else `default`. One that is computed declines the rule.
        """
        if (value := self.input(name)) is not None:
            return value.values.tolist()
        found = schemas.attribute(self.schema, self.attrs, name)
        if isinstance(found, onnx.TensorProto):
            return onnx.numpy_helper.to_array(found)
        return default if found is None else found

    def unlink(self) -> None:
        for side in (self.inputs, self.captured, self.outputs):
            side.clear()


class Names:
    """Makes names that were never used in a graph."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken, self._counts = set(taken), Counter[str]()

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def upstream(values: Iterable[Value], stop: Container[Value] = ()) -> list[Node]:
    """The nodes that compute `values` from `stop`, in an order that runs."""
    done: dict[Node, None] = {}
    open_nodes: set[Node] = set()
    stack: list[Value | Node] = list(values)[::-1]
    while stack:
        item = stack.pop()
        if isinstance(item, Node):
            open_nodes.remove(item)
            done[item] = None
        elif item not in stop and (node := item.producer) and node not in done:
            if node in open_nodes:
                raise UsageError(f"The graph has a cycle through {node}, so it cannot run. Export the model again.")
            open_nodes.add(node)
            stack += [node, *reversed(node.reads)]
    return list(done)


def downstream(nodes: Iterable[Node], values: Iterable[Value]) -> list[Node]:
    """Those of the sorted `nodes` that `values` reach through them."""
    reached, found = set(values), []
    for node in nodes:
        if not reached.isdisjoint(node.reads):
            reached.update(node.writes)
            found.append(node)
    return found
