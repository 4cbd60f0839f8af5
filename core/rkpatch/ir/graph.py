"""A model as a graph. It is an onnx-graphsurgeon graph too."""

from __future__ import annotations

import copy
import itertools
import sys
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any

import onnx
import onnx_graphsurgeon as gs

from rkpatch.ir import graphsurgeon
from rkpatch.ir.nodes import Constant, Library, Names, Node, Value, Variable, upstream

_last_viewed: ContextVar[Graph | None] = ContextVar("last_viewed", default=None)


def _field(name: str) -> Any:
    """A field that a graphsurgeon script reads and writes in graphsurgeon's form, and other code in rkpatch's."""

    def read(graph: Graph) -> Any:
        try:
            return graph._fields_for(sys._getframe(1))[name]
        except AttributeError as error:  # Python would hide it, and call `__getattr__`
            raise TypeError(f"the graph holds an invalid node or tensor: {error}") from error

    def write(graph: Graph, value: Any) -> None:
        graph._fields_for(sys._getframe(1))[name] = list(value) if name in ("inputs", "outputs") else value

    return property(read, write)


class Graph(gs.Graph):
    """A model. `shell` is its ModelProto without nodes, weights and types: all that rewriting leaves alone.

    Code in a file that imports `onnx_graphsurgeon` sees it as `gs.import_onnx` would give it; see the tutorial.
    """

    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    opset: int
    nodes, inputs, outputs, opset = map(_field, ("nodes", "inputs", "outputs", "opset"))

    _view: gs.Graph | None = None  # the same nodes in graphsurgeon's form, while a script works on them
    _is_edited = False  # by a script, since the last `sort`

    __hash__ = object.__hash__
    __eq__ = object.__eq__
    __repr__ = object.__repr__
    __setattr__ = object.__setattr__  # graphsurgeon's would hide the caller from `_field`

    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        *,
        opset: int,
        library: Library,
        shell: onnx.ModelProto,
    ) -> None:
        self.nodes, self.inputs, self.outputs, self.opset = list(nodes), list(inputs), [], opset
        self.library, self.shell = library, shell
        self.set_outputs(outputs)
        self.names = Names([node.name for node in self.nodes] + [value.name for value in self.values()])

    def __getattr__(self, name: str) -> Any:
        """graphsurgeon's other fields, and the functions of `gs.Graph.register`."""
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._open_view(), name)

    def set_outputs(self, outputs: Sequence[Value]) -> None:
        for value in self.outputs:
            value.is_output = False
        self.outputs = list(outputs)
        for value in outputs:
            value.is_output = True

    def values(self) -> list[Value]:
        touched = (value for node in self.nodes for value in (*node.reads, *node.writes))
        return list(dict.fromkeys(itertools.chain(self.inputs, touched, self.outputs)))

    def sort(self) -> None:
        """Bring `nodes` up to date with the links: in an order that runs, and with nothing that no output needs."""
        if not all(isinstance(node, Node) for node in self.nodes):  # a script was given the list, not the graph
            self._open_view()
        needed = set(upstream(self.outputs))
        if self._is_edited:
            graphsurgeon.check_links(self, needed)
        read = dict.fromkeys(value for node in needed for value in (*node.reads, *node.writes))
        for node in [*self.nodes, *(reader for value in read for reader in value.readers)]:
            if node not in needed:
                node.unlink()
        for value in read:
            if self._is_edited or not value.is_constant:
                value.known_bounds = None
        self.nodes = upstream([*(node.writes[0] for node in self.nodes if node in needed), *self.outputs])
        if self._is_edited:
            self._is_edited = False
            graphsurgeon.infer_types(self)

    def copy(self) -> Graph:
        """A copy that shares only the weights' bytes."""
        if graphsurgeon.is_script(sys._getframe(1)):
            return self._open_view().copy()
        twins: dict[Value, Value] = {}
        for value in self.values():
            twin = Constant(value.name, value.data) if isinstance(value, Constant) else Variable(value.name)
            twin.known_dtype, twin.known_shape = value.known_dtype, value.known_shape
            twin.info, twin.range, twin.assumed_bounds = value.info, value.range, value.assumed_bounds
            twins[value] = twin

        def twins_of(values: Iterable[Value]) -> list[Value]:
            return [twins[value] if value else Variable() for value in values]

        nodes = [
            Node(
                node.op,
                twins_of(node.inputs),
                twins_of(node.outputs),
                copy.copy(node.attrs),
                name=node.name,
                opset=node.opset,
                library=node.library,
                domain=node.domain,
                captures=dict(zip(node.capture_names, twins_of(node.captured))),
                source=node.source,
                origin=node.origin,
            )
            for node in self.nodes
        ]
        inputs, outputs = twins_of(self.inputs), twins_of(self.outputs)
        return Graph(nodes, inputs, outputs, opset=self.opset, library=self.library, shell=self.shell)

    def __deepcopy__(self, _: object) -> Graph:
        return self.copy()

    def _compute_constant_outputs(self) -> None:
        """A weight that is a graph output gets an Identity node, which a target can check and a rule can replace."""
        results: dict[Value, Value] = {}
        for weight in dict.fromkeys(value for value in self.outputs if value.is_constant):
            result = results[weight] = Variable(weight.name, weight.dtype, weight.shape)
            weight.name, name = self.names.fresh(f"{weight.name}_value"), self.names.fresh("Identity")
            Node("Identity", [weight], [result], {}, name=name, opset=self.opset, library=self.library)
        self.set_outputs([results.get(value, value) for value in self.outputs])

    def _fields_for(self, caller: FrameType) -> dict[str, Any]:
        """The two forms disagree, for example on a shape that is not known, so the caller decides which is used."""
        if graphsurgeon.is_script(caller):
            self._open_view()
        elif self._view is not None and graphsurgeon.is_rkpatch(caller):
            self._close_view()
        return self.__dict__ if self._view is None else self._view.__dict__

    def _open_view(self) -> gs.Graph:
        if self._view is None:
            self._view = graphsurgeon.to_view(self)
            _last_viewed.set(self)
        return self._view

    def _close_view(self) -> None:
        view, self._view, self._is_edited = self._view, None, True
        _last_viewed.set(None)
        graphsurgeon.from_view(view, self)
        self._compute_constant_outputs()


@gs.Graph.register()
def sort(graph: gs.Graph) -> None:
    """A pass may set `job.graph` to a new graph, from `copy` or `gs.import_onnx`. That becomes a Graph here."""
    if (original := _last_viewed.get()) is None:
        raise TypeError("job.graph was replaced by a graph that was not made from it")
    view = gs.Graph()
    view.__dict__, graph.__dict__ = vars(graph), vars(original) | {"_view": view}
    graph.__class__ = Graph
    graph.sort()
