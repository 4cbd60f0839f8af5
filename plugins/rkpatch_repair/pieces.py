"""Cut any set of nodes out of a model, as a model of its own."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection

import numpy as np
import onnx

import rkpatch
from rkpatch import CannotRun, Constant, Graph, Sample, Value, Variable

SETTINGS = {"Resize": 1, "Upsample": 1, "OneHot": 1, "Range": 0}  # the first input that is a setting, and no weight
QUANTIZED = ("DequantizeLinear", "QLinear", "QGemm", "ConvInteger", "MatMulInteger")  # how such operators' names start
FEW = 16  # numbers, as many as a shape or a list of pads may have
KEPT_BYTES = 1 << 20


class Cutter:
    """Knows what each tensor holds for one sample, so that the cut ones can be fed."""

    def __init__(self, graph: Graph, sample: Sample) -> None:
        self.graph = graph
        self._varying = set(graph.inputs)
        for node in graph.nodes:
            if node.op not in ("Shape", "Size") and not self._varying.isdisjoint(node.reads):
                self._varying.update(node.writes)
        self._arrays: dict[str, np.ndarray] = {}
        fed = {value: sample[value.name] for value in graph.inputs}
        wanted = [value for value in graph.values() if not value.is_constant]
        with contextlib.suppress(CannotRun):  # past a custom operator, the file's own shapes must do
            for value, array in rkpatch.stream(wanted, fed):
                if isinstance(array, np.ndarray):
                    self._note(value, array)
        self._fixed = {value.name for value in wanted if value not in self._varying} & self._arrays.keys()

    def _note(self, value: Value, array: np.ndarray) -> None:
        value.known_dtype, value.known_shape = array.dtype, array.shape
        if value not in self._varying or array.dtype.kind != "f" or array.nbytes < KEPT_BYTES:
            self._arrays[value.name] = array
        elif (finite := array[np.isfinite(array)]).size:
            value.range = float(finite.min()), float(finite.max())

    def cut(self, names: Collection[str]) -> Graph | None:
        """What the other nodes computed becomes an input, or a constant if it does not depend on the data."""
        piece = self.graph.copy()
        nodes = [node for node in piece.nodes if node.name in names]
        inside = set(nodes)
        ends = [v for n in nodes for v in n.writes if v.is_used and inside.isdisjoint(v.readers)]
        piece.inputs = []
        for value in dict.fromkeys(v for n in nodes for v in n.reads if not v.is_constant and v.producer not in inside):
            if not value.is_static or value.known_dtype is None:
                return None
            if value.name in self._fixed:
                stand_in: Value = Constant(value.name, self._arrays[value.name])
            else:
                piece.inputs.append(stand_in := Variable(value.name, value.dtype, value.shape))
                stand_in.range = value.range
            rkpatch.redirect(value, stand_in)
        piece.set_outputs(ends)
        piece.sort()
        return piece if piece.inputs and all(value.known_dtype is not None for value in ends) else None

    def sample(self, piece: Graph) -> Sample:
        rng = np.random.default_rng(0)

        def noise(x: Value) -> np.ndarray:
            low, high = x.range or (-1, 1)
            return np.asarray(rng.uniform(low, high, x.shape), x.dtype)

        return {x.name: self._arrays[x.name] if x.name in self._arrays else noise(x) for x in piece.inputs}


def bridged(graph: Graph) -> list[Graph]:
    """The graph without each inner node whose result can be replaced with its first input."""
    shorter = []
    for index, node in enumerate(graph.nodes):
        kinds = {(value.known_dtype, value.known_shape) for value in (*node.reads[:1], *node.writes)}
        if len(kinds) == 1 and node.reads and node.reads[0].producer and not any(v.is_output for v in node.writes):
            twin = (copy := graph.copy()).nodes[index]
            for value in twin.writes:
                rkpatch.redirect(value, twin.reads[0])
            copy.sort()
            copy.inputs = [value for value in copy.inputs if value.readers]
            shorter.append(copy)
    return shorter


def weights_of(graph: Graph) -> list[str]:
    """The constants that training may have made: floats, and quantized ones."""
    return [value.name for value in graph.values() if value.is_constant and value.size and _is_weight(value)]


def _is_weight(value: Value) -> bool:
    if value.dtype.kind in "iu":
        is_quantized = any(node.op.startswith(QUANTIZED) for node in value.readers) and value.values.any()
        return bool(is_quantized) or (value.dtype.itemsize == 1 and value.size > 1)
    is_data = any(value in node.inputs[: SETTINGS.get(node.op)] or node.bodies for node in value.readers)
    return is_data and value.dtype.kind not in "bO"


def tables_of(graph: Graph) -> list[str]:
    """What else may hold the user's data: large constants that are no weights, and large attributes."""
    weights = set(weights_of(graph))
    names = [v.name for v in graph.values() if v.is_constant and v.size > FEW and v.name not in weights]
    return names + [f"{n.name}.{key}" for n in graph.nodes for key, held in n.attrs.items() if _size(held) > FEW]


def _size(attribute: object) -> int:
    if isinstance(attribute, (onnx.TensorProto, onnx.SparseTensorProto)):
        return math.prod(attribute.dims)
    return len(attribute) if isinstance(attribute, (list, tuple)) else getattr(attribute, "size", 1)


def anonymous(graph: Graph, random: Collection[str]) -> Graph:
    """A copy without the model's notes, and with seeded noise for these weights. Positive ones stay positive."""
    graph, rng = graph.copy(), np.random.default_rng(8191)
    graph.shell = onnx.ModelProto(ir_version=graph.shell.ir_version)
    for node in graph.nodes:
        node.source = node.source if node.function else None
    for value in graph.values():
        value.info = None
        if value.is_constant:
            data = value.values
            if value.name in random and data.dtype.kind in "iu":
                data = rng.integers(0, 100, data.shape)
            elif value.name in random:
                noise = rng.standard_normal(data.shape) / np.sqrt(np.prod(data.shape[1:]))
                data = np.abs(noise) if (data > 0).all() else noise
            rkpatch.redirect(value, Constant(value.name, np.asarray(data, value.dtype)))
    return graph
