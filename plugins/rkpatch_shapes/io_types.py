"""Give the model inputs and outputs of types that the target takes."""

from __future__ import annotations

import numpy as np
import onnx

import rkpatch
from rkpatch import Builder, Draft, Graph, Node, Obstacle, Severity, Stage, Value, Variable, graph_pass
from rkpatch_shapes.float32 import FLOAT, is_other_float
from rkpatch_shapes.sequences import without_container

LAYOUT_OPS = {"Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}


@graph_pass(Stage.INTERFACE)
def require_optional_inputs(job: Draft) -> bool:
    """An optional tensor among the inputs becomes one that is always given."""
    for value in job.graph.inputs:
        held = value.info and value.info.type.optional_type.elem_type
        if not held or not held.HasField("tensor_type") or any("Optional" not in r.op for r in value.readers):
            continue
        tensor = held.tensor_type
        value.info, value.known_dtype = None, np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        if tensor.HasField("shape"):
            value.known_shape = tuple(size.dim_value or size.dim_param or None for size in tensor.shape.dim)
        for reader in value.readers:
            op = Builder(job.graph, reader)
            if results := without_container(op, reader):
                rkpatch.replace(reader, results, op)
        job.graph.sort()
        _report(job, value, "input", "is optional", "is now required", require_optional_inputs.name)
    return True


@graph_pass(Stage.INTERFACE)
def retype_ends(job: Draft) -> bool:
    """An input or output of a type that the target cannot take becomes float32, or int32 for an output of bytes."""
    graph = job.graph
    for value in graph.inputs:
        if value.known_dtype is not None and _cannot_cast(job, value.dtype, FLOAT):
            _retype_input(job, value)
    for value in graph.outputs:
        if value.known_dtype is not None and value.producer and _cannot_cast(job, FLOAT, value.dtype):
            _retype_output(job, value)
    graph.sort()
    return True


def _cast(graph: Graph, x: Value, y: Value) -> Node:
    to = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
    return Node("Cast", [x], [y], {"to": to}, name=f"{y.name}/Cast", opset=graph.opset, library=graph.library)


def _cannot_cast(job: Draft, source: np.dtype, to: np.dtype) -> bool:
    """A target supports a type for a graph input or output if it supports a Cast there."""

    def is_blocked(*dtypes: np.dtype) -> bool:
        trial = _cast(job.graph, *(Variable("trial", dtype, (1, 16, 8, 8)) for dtype in dtypes))
        return any(finding.severity is Severity.BLOCKER for finding in job.target.findings(trial))

    return source != to and is_blocked(source, to) and not is_blocked(FLOAT, FLOAT)


def _retype_input(job: Draft, value: Value) -> None:
    was = value.dtype
    if is_other_float(value) and not value.is_output:
        _cast(job.graph, value, _stand_in(job.graph, value))
        value.known_dtype = FLOAT
    elif path := _path_to_casts(value):
        for item in path:
            item.known_dtype = FLOAT
    if value.dtype != was:
        _report(job, value, "input", f"is {was}", "is now float32", retype_ends.name)


def _retype_output(job: Draft, value: Value) -> None:
    was, maker = value.dtype, value.producer
    assert maker is not None
    if is_other_float(value):
        inner = maker.outputs[maker.outputs.index(value)] = _stand_in(job.graph, value)
        value.known_dtype = FLOAT
        _cast(job.graph, inner, value)
    elif maker.kind == "Cast" and was.kind in "iu" and was.itemsize < 4 and not value.readers:
        value.known_dtype, maker.attrs["to"] = np.dtype(np.int32), onnx.TensorProto.INT32
    if value.dtype != was:
        _report(job, value, "output", f"is {was}", f"is now {value.dtype}", retype_ends.name)


def _stand_in(graph: Graph, value: Value) -> Value:
    """A new value of the same type, which takes over all of this one's readers."""
    inner = Variable(graph.names.fresh(f"{value.name}_{value.dtype}"), value.dtype, value.known_shape)
    for side in [side for reader in value.readers for side in (reader.inputs, reader.captured)]:
        for index in [index for index, other in enumerate(side) if other is value]:
            side[index] = inner
    return inner


def _path_to_casts(value: Value) -> list[Value] | None:
    """An input and what layout operators make of it, if nothing but Casts to floats reads these in the end."""
    path = [value]
    for item in path:
        for reader in item.readers:
            if reader.kind in LAYOUT_OPS and reader.inputs[0] is item:
                path += reader.writes
            elif reader.kind != "Cast" or onnx.helper.tensor_dtype_to_np_dtype(reader.arg("to")).kind != "f":
                return None
    return None if any(item.is_output for item in path) else path


def _report(job: Draft, value: Value, side: str, was: str, now: str, fixed_by: str) -> None:
    job.report.interface.append(f"{side} {value.name} {was}, and {now}")
    why = f"the {side} {value.name} {was}"
    job.report.obstacles.append(Obstacle("(model)", "", Severity.BLOCKER, why, mended_by=[fixed_by]))
