"""Spell one call of an operator in another opset: the schemas decide what is an attribute and what an input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from rkpatch import schemas
from rkpatch.errors import Decline, require
from rkpatch.graph import Value, Variable

Arguments = dict[str, Any]  # by the schema's names: values, lists of values, or Python data
Option = OpSchema.FormalParameterOption

# Opsets at which an operator kept its spelling and changed its meaning. Only a rule can cross these.
NEW_MEANING = {
    "Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "Resize": 11, "RoiAlign": 16, "GridSample": 20,
    "GroupNormalization": 21, "Scan": 9, "Upsample": 7,
}  # fmt: skip
# Attribute values, with the opsets that have them.
VALUE_OPSETS = {
    ("Pad", "mode", "wrap"): range(19, 999),
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): range(19, 999),
    ("Resize", "coordinate_transformation_mode", "tf_half_pixel_for_nn"): range(11, 13),
    **{
        (op, "reduction", how): range(since, 999)
        for op in ("ScatterND", "ScatterElements")
        for how, since in (("max", 18), ("min", 18), ("mean", 29))
    },
}
# Arguments that say nothing, although they are not at a default, and so can be left out of an opset that lacks them.
SAYS_NOTHING: dict[str, Callable[[Any, Arguments], bool]] = {
    "dilations": lambda value, _: set(_python(value)) <= {1},
    "steps": lambda value, _: set(_python(value)) <= {1},
    "allowzero": lambda _, given: 0 not in _python(given["shape"]),
    "noop_with_empty_axes": lambda _, given: bool(_python(given.get("axes", []))),
    "consumed_inputs": lambda *_: True,
    "output_sequence": lambda *_: True,
    "is_test": lambda value, _: bool(value),
}
NEGATIVE_AXES_SINCE = 11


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


def spell(
    given: Arguments, meant: OpSchema, written: OpSchema, constant: Callable[[np.ndarray], Value]
) -> tuple[list[Value], dict[str, Any]]:
    """The inputs and attributes with which version `written` says what `given` means in version `meant`."""
    op, opset = written.name, written.since_version
    require(not written.deprecated or written is meant, f"{op} is withdrawn in opset {opset}")
    if change := NEW_MEANING.get(op):
        require((meant.since_version < change) == (opset < change), f"{op} changed its meaning in opset {change}")
    arguments = given if written is meant else _translate(given, meant, written)
    attrs = {
        name: _attribute(value, schemas.attributes(written)[name].type)
        for name, value in arguments.items()
        if name in schemas.attributes(written)
    }
    for name, value in attrs.items():
        if isinstance(value, str):
            require(opset in VALUE_OPSETS.get((op, name, value), [opset]), f"{op}-{opset} has no {name} {value}")
    return _inputs(arguments, written, constant), attrs


def _translate(given: Arguments, meant: OpSchema, written: OpSchema) -> Arguments:
    meant_defaults, written_defaults = schemas.defaults(meant), schemas.defaults(written)
    moved_defaults = {
        name: value for name, value in meant_defaults.items() if written_defaults.get(name, value) != value
    }
    arguments = {}
    for name, value in (moved_defaults | given).items():
        if local := schemas.local_name(written, name) or _renamed_input(name, meant, written):
            arguments[local] = value
        elif not (name in meant_defaults and _python(value) == meant_defaults[name]):
            harmless = name in SAYS_NOTHING and SAYS_NOTHING[name](value, given)
            require(harmless, f"{written.name}-{written.since_version} has no {name}")
    if written.since_version < NEGATIVE_AXES_SINCE:
        for name in arguments.keys() & {"axis", "axes"}:
            axes, first = np.asarray(_python(arguments[name])), np.ravel(given[schemas.inputs(meant)[0].name])[0]
            rank = first.rank + (axes.size if written.name == "Unsqueeze" else 0)
            arguments[name] = np.where(axes < 0, axes + rank, axes).tolist()
    if "axes" in arguments and "axes" in schemas.attributes(written) and not _python(arguments["axes"]):
        del arguments["axes"]  # an empty list as an input means what no attribute means
    return arguments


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
        numbers = np.asarray(_python(value), np.int64 if "INT" in kind.name else np.float64).ravel()
        return numbers.tolist() if kind.name.endswith("S") else numbers.item()
    return value


def _python(value: Any) -> Any:
    if is_value(value):
        return value.values.tolist()
    return value.tolist() if isinstance(value, np.ndarray) else value


def is_value(value: object) -> bool:
    return isinstance(value, Value)
