"""Give a node's outputs their types and shapes, and their values where all its inputs are constant."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import onnx

from rkpatch.errors import UsageError, summarize
from rkpatch.ir import protos
from rkpatch.ir.nodes import Node, Value
from rkpatch.ir.op_kinds import COMPARISONS
from rkpatch.ir.tensors import LARGE
from rkpatch.opsets import versions
from rkpatch.runtime import execution
from rkpatch.runtime.samples import noise

WEAKLY_INFERRED = {"DFT", "STFT", "Col2Im", "MaxUnpool", "Resize", "Upsample"}
SHAPE_LIKE = 1024  # elements up to which a constant may decide a shape
REMEMBERED = 4096

_known_types: dict[Hashable, list[onnx.TypeProto]] = {}


class InvalidNode(Exception):
    """A node's inputs and attributes do not fit together."""


def misfit(error: InvalidNode) -> UsageError:
    """The error for a node of the user's own model."""
    return UsageError(
        f"The model is not valid at these input shapes: {error}. Check --input-shape, or export it again."
    )


def infer(node: Node) -> None:
    """Set the outputs' types from the inputs'. Where nothing can tell, as past a custom operator, they stay."""
    if node.function or any(value.known_dtype is None and value.info is None for value in node.reads):
        return
    if node.schema is None:
        _infer_by_running(node)
        return
    for value, formal in zip(node.outputs, node.schema.outputs) if node.source and not all(node.outputs) else ():
        if not value and formal.option == onnx.defs.OpSchema.FormalParameterOption.Single:
            raise InvalidNode(f"{node} leaves out its required output {formal.name}")
    try:
        found = _output_types(node)
    except Exception as error:
        # A branch that is never taken need not fit, and exporters write some forms that only ONNX Runtime takes.
        if node.bodies or (node.source and _infer_by_running(node)):
            return
        if node.source and not all(value.is_static for value in node.reads):
            for value in node.writes:
                _retype(value, onnx.TypeProto())
            return
        raise InvalidNode(f"{node} does not fit its inputs {node.reads}: {summarize(error)}") from error
    for value, kind in zip(node.writes, found):
        _retype(value, kind)
    is_open = not all(value.is_static for value in node.writes)
    if (is_open and _shapes_decide_shapes(node)) or is_miscounted(node):
        _infer_by_running(node)


def is_miscounted(node: Node) -> bool:
    """Whether ONNX's inference, and with it every compiler, counts a window that the pool does not have."""
    is_old_pool = node.op.endswith("Pool") and node.opset < 22 and node.schema is not None
    return is_old_pool and versions.starts_in_padding(node.inputs[0].known_shape or (), node.attrs)


def _output_types(node: Node) -> list[onnx.TypeProto]:
    """By ONNX's inference, which is asked once for all the nodes that are alike."""
    assert node.schema is not None
    shaping = [
        v for v in node.inputs if v.is_constant and v.size <= SHAPE_LIKE and (v.dtype.kind != "f" or v.size <= 8)
    ]
    key = None
    if not node.bodies and all(value.known_dtype is not None for value in node.reads):
        inputs = [(v.known_dtype, v.known_shape, v in shaping and v.values.tobytes()) for v in node.inputs]
        key = (node.op, node.opset, repr(node.attrs), *inputs, *map(bool, node.outputs))
    if key in _known_types:
        return _known_types[key]
    types = {value.name: protos.type_of(value) for value in node.reads}
    data = {value.name: protos.from_constant(value) for value in shaping}
    opsets = [onnx.helper.make_opsetid(*item) for item in ({"": node.opset} | node.library.versions).items()]
    found = onnx.shape_inference.infer_node_outputs(node.schema, protos.from_node(node), types, data, None, opsets)
    results = [found.get(value.name, onnx.TypeProto()) for value in node.writes]
    if key is not None:
        if len(_known_types) > REMEMBERED:
            _known_types.clear()
        _known_types[key] = results
    return results


def _retype(value: Value, kind: onnx.TypeProto) -> None:
    dtype, shape = protos.read_type(kind)
    if shape is None and value.is_output and value.known_shape is not None:
        shape = (None,) * value.rank  # a valid model states at least the rank of each output
    value.known_shape = shape and tuple(size if isinstance(size, int) else None for size in shape)
    if dtype is not None:
        value.known_dtype = dtype
    elif kind.WhichOneof("value") not in (None, "tensor_type"):
        value.info = onnx.ValueInfoProto(type=kind)


def _shapes_decide_shapes(node: Node) -> bool:
    """Whether the outputs' shapes are fixed although ONNX's inference does not find them, as for function operators."""
    has_body = protos.definition(node) is not None
    is_data = (v.is_constant or (v.is_static and v.dtype.kind == "f" and v.rank > 1) for v in node.reads)
    return node.op in COMPARISONS or ((has_body or node.opset < 7 or node.op in WEAKLY_INFERRED) and all(is_data))


def _infer_by_running(node: Node) -> bool:
    if not all(value.is_static and value.known_dtype is not None for value in node.reads):
        return False
    feeds = {value: noise(value) for value in node.reads if not value.is_constant}
    try:
        results = execution.compute(node.writes, feeds)
    except execution.CannotRun:
        return False
    for value, array in results.items():
        if isinstance(array, np.ndarray):
            value.known_dtype, value.known_shape = array.dtype, array.shape
    return True


def fold(node: Node) -> Sequence[np.ndarray] | None:
    """The values of the outputs that `node` writes, if they are constant and would not make the model grow."""
    if node.op in ("Shape", "Size") and node.schema and node.inputs[0].is_static:
        shape = np.array(node.inputs[0].shape, np.int64)
        return [np.array(shape.prod()) if node.op == "Size" else shape[node.arg("start", 0) : node.arg("end")]]
    if node.op == "CastLike" and node.inputs[0].is_constant and node.output.known_dtype is not None:
        return [node.inputs[0].values.astype(node.output.dtype)]
    keeps_meaning = node.op not in (*execution.RANDOM, "DequantizeLinear") and not node.bodies
    if not keeps_meaning or not all(value.is_constant for value in node.reads):
        return None
    # Elements, not bytes, so that weights can be cast to a wider type.
    allowed = sum(value.size for value in node.reads) + LARGE
    if all(value.is_static for value in node.writes) and sum(value.size for value in node.writes) > allowed:
        return None
    try:
        results = execution.compute(node.writes, {})
    except execution.CannotRun:
        return None
    arrays = [results[value] for value in node.writes]
    return arrays if all(isinstance(array, np.ndarray) for array in arrays) else None
