"""Give the model inputs and outputs of types that the target takes."""

from __future__ import annotations

import numpy as np
import onnx

import rkpatch
from rkpatch import Builder, Draft, Graph, Node, Obstacle, Severity, Stage, Value, Variable, graph_pass
from rkpatch_shapes.float32 import FLOAT, is_other_float
from rkpatch_shapes.io_verification import VERSIONS, keep_version
from rkpatch_shapes.sequences import without_container

LAYOUT_OPS = {"Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}


@graph_pass(Stage.INTERFACE)
def require_optional_inputs(job: Draft) -> bool:
    """An optional tensor among the inputs becomes one that is always given."""
    for value in job.graph.inputs:
        held = value.info and value.info.type.optional_type.elem_type
        if not held or not held.HasField("tensor_type") or any("Optional" not in r.op for r in value.readers):
            continue
        keep_version(job)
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
    inputs = [x for x in graph.inputs if x.known_dtype is not None and _cannot_cast(job, x.dtype, FLOAT)]
    outputs = [
        y for y in graph.outputs if y.known_dtype is not None and y.producer and _cannot_cast(job, FLOAT, y.dtype)
    ]
    if not (inputs or outputs or VERSIONS in job.stash):
        return False
    for node in graph.nodes:
        rkpatch.infer(node)
    keep_version(job)
    wrapping = set(filter(_may_wrap, outputs))  # asked first, since an input's type bounds its values
    for value in inputs:
        _retype_input(job, value)
    for value in dict.fromkeys(outputs):
        _retype_output(job, value, value in wrapping)
    graph.sort()
    keep_version(job)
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


def _is_cast_to_bytes(value: Value) -> bool:
    return value.node.kind == "Cast" and value.dtype.kind in "iu" and value.dtype.itemsize < 4


def _may_wrap(value: Value) -> bool:
    if not _is_cast_to_bytes(value):
        return False
    held, limits = rkpatch.bounds(value.node.inputs[0]), np.iinfo(value.dtype)
    return not limits.min - 1 < held.low <= held.high < limits.max + 1


def _wrapped(op: Builder, x: Value, dtype: np.dtype) -> Value:
    """The low bits of x, which are all that a Cast to `dtype` keeps."""
    limits, whole = np.iinfo(dtype), op.Cast(x, to=np.int32)
    return op.Mod(whole - limits.min, 2**limits.bits) + limits.min if limits.min else op.Mod(whole, 2**limits.bits)


def _retype_output(job: Draft, value: Value, may_wrap: bool) -> None:
    was, maker = value.dtype, value.producer
    assert maker is not None
    if is_other_float(value):
        inner = maker.outputs[maker.outputs.index(value)] = _stand_in(job.graph, value)
        value.known_dtype = FLOAT
        _cast(job.graph, inner, value)
    elif _is_cast_to_bytes(value) and not value.readers:
        value.known_dtype, maker.attrs["to"] = np.dtype(np.int32), onnx.TensorProto.INT32
        if may_wrap:
            with Builder(job.graph, maker).active() as op:
                wrapped = _wrapped(op, maker.inputs[0], was)
            rkpatch.replace(maker, wrapped, op)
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
            if reader.kind in LAYOUT_OPS and item not in reader.inputs[1:]:
                path += reader.writes
            elif reader.kind != "Cast" or onnx.helper.tensor_dtype_to_np_dtype(reader.arg("to")).kind != "f":
                return None
    return None if any(item.is_output for item in path) else path


def _report(job: Draft, value: Value, side: str, was: str, now: str, fixed_by: str) -> None:
    job.report.interface.append(f"{side} {value.name} {was}, and {now}")
    why = f"the {side} {value.name} {was}"
    job.report.obstacles.append(Obstacle("(model)", "", Severity.BLOCKER, why, mended_by=[fixed_by]))
