"""Convert one call of an operator to another opset. The schemas say what is an attribute and what is an input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from rkpatch.errors import Decline, require
from rkpatch.ir import schemas
from rkpatch.ir.nodes import Value, Variable
from rkpatch.opsets import versions
from rkpatch.opsets.versions import Arguments, python

Option = OpSchema.FormalParameterOption


def bind(schema: OpSchema, positional: Sequence[Any], named: Arguments) -> Arguments:
    """Name each argument of a call, and drop those that are left out."""
    formals = schemas.inputs(schema)
    if formals and formals[-1].option == Option.Variadic:
        positional = [*positional[: len(formals) - 1], list(positional[len(formals) - 1 :])]
    if len(positional) > len(formals):
        raise TypeError(f"{schema.name} takes at most {len(formals)} inputs, not {len(positional)}")
    given = {formal.name: value for formal, value in zip(formals, positional)}
    for name, value in named.items():
        if (local := schemas.local_name(schema, name)) is None:
            raise TypeError(f"{schema.name} has no attribute or input called {name}")
        given[local] = value
    return {name: value for name, value in given.items() if value is not None and (not is_value(value) or value)}


def convert(
    given: Arguments, meant: OpSchema, written: OpSchema, constant: Callable[[np.ndarray], Value]
) -> tuple[list[Value], dict[str, Any]]:
    """The inputs and attributes with which version `written` says what `given` means in version `meant`."""
    if written is not meant:
        _require_same_meaning(given, meant, written)
        given = _translate(given, meant, written)
    formals = schemas.attributes(written)
    attrs = {name: _attribute(value, formals[name].type) for name, value in given.items() if name in formals}
    inputs = _inputs(given, written, constant)
    if written is not meant:
        _require_alike(inputs, written)
    return inputs, attrs


def _require_same_meaning(given: Arguments, meant: OpSchema, written: OpSchema) -> None:
    op, opset = written.name, written.since_version
    require(not written.deprecated, f"{op} is withdrawn in opset {opset}")
    if change := versions.NEW_MEANING.get(op):
        require((meant.since_version < change) == (opset < change), f"{op} changed its meaning in opset {change}")
    for form in versions.NEW_FORMS:
        if opset < form.since <= meant.since_version and op in form.ops.split():
            require(not form.holds(given), f"{op}-{opset} has no {form.words}")
    for (owner, name, value), until in versions.WITHDRAWN.items():
        require(op != owner or opset < until or given.get(name) != value, f"{op}-{opset} has no {name} {value}")


def _require_alike(inputs: list[Value], schema: OpSchema) -> None:
    """Some inputs got a type of their own only later, as the exponent of Pow did."""
    types: dict[str, np.dtype] = {}
    for formal, value in zip(schemas.inputs(schema), inputs):
        if value.known_dtype is not None and formal.is_homogeneous:
            first = types.setdefault(formal.type_str, value.dtype)
            require(first == value.dtype, f"{schema.name}-{schema.since_version} takes no {value.dtype} beside {first}")


def _translate(given: Arguments, meant: OpSchema, written: OpSchema) -> Arguments:
    meant_defaults, written_defaults = schemas.defaults(meant), schemas.defaults(written)
    moved_defaults = {
        name: value for name, value in meant_defaults.items() if written_defaults.get(name, value) != value
    }
    arguments = {}
    for name, value in (moved_defaults | given).items():
        if local := schemas.local_name(written, name) or _renamed_input(name, meant, written):
            arguments[local] = value
        elif not (name in meant_defaults and python(value) == meant_defaults[name]):
            harmless = name in versions.HAS_NO_EFFECT and versions.HAS_NO_EFFECT[name](value, given)
            require(harmless, f"{written.name}-{written.since_version} has no {name}")
    if written.since_version < versions.NEGATIVE_AXES_SINCE:
        for name in arguments.keys() & {"axis", "axes"}:
            if ((axes := np.asarray(python(arguments[name]))) < 0).any():
                added = axes.size if written.name in ("Unsqueeze", "OneHot") else 0
                rank = _rank(given[schemas.inputs(meant)[0].name], is_list=written.name == "Concat") + added
                arguments[name] = np.where(axes < 0, axes + rank, axes).tolist()
    if "axes" in arguments and "axes" in schemas.attributes(written) and python(arguments["axes"]) == []:
        del arguments["axes"]  # an empty list as an input means what no attribute means
    return arguments


def _rank(data: Any, is_list: bool) -> int:
    data = data[0] if is_list else data
    return data.rank if is_value(data) else np.ndim(data)


def _renamed_input(name: str, meant: OpSchema, written: OpSchema) -> str | None:
    """The first input is the data in every version, whatever it is called."""
    return schemas.inputs(written)[0].name if schemas.input_index(meant, name) == 0 else None


def _inputs(arguments: Arguments, schema: OpSchema, constant: Callable[[np.ndarray], Value]) -> list[Value]:
    slots: list[tuple[OpSchema.FormalParameter, Any]] = []
    for formal in schemas.inputs(schema):
        value = arguments.get(formal.name)
        if value is None and formal.option == Option.Single:
            require(schema.name == "Resize", f"{schema.name}-{schema.since_version} needs the input {formal.name}")
            value = np.zeros(0, np.float32)  # opset 11 has no optional roi or scales, and takes empty ones
        slots += [(formal, item) for item in (value or [] if formal.option == Option.Variadic else [value])]
    while slots and slots[-1][1] is None:
        slots.pop()

    bound = {formal.type_str: value.known_dtype for formal, value in slots if is_value(value) and formal.is_homogeneous}
    inputs: list[Value] = []
    for formal, value in slots:
        allowed = schemas.allowed_types(schema, formal.type_str)
        if value is None:
            value = Variable()
        elif not is_value(value):
            array = _typed(np.asarray(value), bound.get(formal.type_str), allowed)
            value = constant(array.reshape(-1) if formal.name in ("axes", "K") else array)
            bound.setdefault(formal.type_str, array.dtype)
        elif value.known_dtype is not None:
            takes = _type_name(value.dtype) in allowed
            require(takes, f"{schema.name}-{schema.since_version} takes no {value.dtype} as {formal.name}")
        inputs.append(value)
    return inputs


def _typed(array: np.ndarray, bound: np.dtype | None, allowed: list[str]) -> np.ndarray:
    """Give Python data the type of the values beside it, or else the plainest one that the schema allows."""
    if bound is None:
        own = np.dtype(np.float32) if array.dtype == np.float64 else array.dtype
        choices = [own, *map(np.dtype, ("float32", "int64", "int32", "bool"))]
        bound = next((dtype for dtype in choices if _type_name(dtype) in allowed), own)
    if bound.kind in "iu" and array.dtype.kind == "f" and (array % 1).any():
        raise Decline(f"a fraction cannot stand beside {bound} values")
    with np.errstate(over="ignore"):
        return array.astype(bound, copy=False)


def _type_name(dtype: np.dtype) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype)).lower()})"


def _attribute(value: Any, kind: Any) -> Any:
    if kind == OpSchema.AttrType.TENSOR:
        return value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(value))
    if kind == OpSchema.AttrType.INT and isinstance(value, (np.dtype, type)):
        return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(value)))
    if kind.name in ("INT", "INTS", "FLOAT", "FLOATS"):
        numbers = np.asarray(python(value), np.int64 if "INT" in kind.name else np.float64).ravel()
        return numbers.tolist() if kind.name.endswith("S") else numbers.item()
    return value


def is_value(value: object) -> bool:
    return isinstance(value, Value)
