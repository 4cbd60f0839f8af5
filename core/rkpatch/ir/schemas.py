"""What ONNX's operator schemas say, across opsets."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import onnx
from onnx.defs import OpSchema

DOMAINS = ("", "ai.onnx")  # the two names of the standard domain
NEWEST = onnx.defs.onnx_opset_version()
OPTIONAL = OpSchema.FormalParameterOption.Optional
ALL_OPSETS = range(1, NEWEST + 1)

# Arguments that changed their name, by the newest name.
FORMER_NAMES = {
    ("Pad", "constant_value"): "value",
    ("Pad", "pads"): "paddings",
    ("TopK", "K"): "k",
    ("BatchNormalization", "input_mean"): "mean",
    ("BatchNormalization", "input_var"): "var",
}
# Defaults of inputs, which a schema states only in prose.
INPUT_DEFAULTS = {("DFT", "axis"): -2, ("Pad", "constant_value"): 0, ("Dropout", "ratio"): 0.5}


@functools.cache
def _histories() -> dict[str, list[OpSchema]]:
    histories = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if not schema.domain:
            histories[schema.name].append(schema)
    return dict(histories)


def history(op: str) -> list[OpSchema]:
    """Every version of a standard operator, oldest first."""
    return _histories().get(op, [])


@functools.cache
def find(op: str, opset: int) -> OpSchema | None:
    return next((schema for schema in reversed(history(op)) if schema.since_version <= opset), None)


@functools.cache
def lifetime(op: str, opset: int) -> range:
    """The opsets that share the version of `op` that `opset` has."""
    changes = [schema.since_version for schema in history(op)]
    return range(max(v for v in changes if v <= opset), min((v for v in changes if v > opset), default=NEWEST + 1))


@functools.cache
def inputs(schema: OpSchema) -> list[OpSchema.FormalParameter]:
    return list(schema.inputs)  # each read of a schema's field copies it


@functools.cache
def attributes(schema: OpSchema) -> dict[str, Any]:
    return schema.attributes


@functools.cache
def defaults(schema: OpSchema) -> dict[str, Any]:
    stated = {name: decode(item.default_value) for name, item in attributes(schema).items() if item.default_value.type}
    in_prose = {name: value for (op, name), value in INPUT_DEFAULTS.items() if op == schema.name}
    return in_prose | stated


@functools.cache
def allowed_types(schema: OpSchema, type_name: str) -> list[str]:
    constraints = {item.type_param_str: list(item.allowed_type_strs) for item in schema.type_constraints}
    return constraints.get(type_name, [type_name])


def local_name(schema: OpSchema, name: str) -> str | None:
    """What this version calls the attribute or input `name`, which may be another version's name for it."""
    known = {*attributes(schema), *(formal.name for formal in inputs(schema))}
    renames = [(new, old) for (op, new), old in FORMER_NAMES.items() if op == schema.name]
    aliases = next((pair for pair in renames if name in pair), (name,))
    return next((alias for alias in aliases if alias in known), None)


@functools.cache
def input_index(schema: OpSchema, name: str) -> int | None:
    local = local_name(schema, name)
    return next((index for index, formal in enumerate(inputs(schema)) if formal.name == local), None)


def attribute(schema: OpSchema | None, attrs: dict[str, Any], name: str) -> Any:
    """An attribute's value, or its default, or None."""
    if schema is None:
        return attrs.get(name)
    name = local_name(schema, name) or name
    return attrs.get(name, defaults(schema).get(name))


def decode(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [item.decode(errors="surrogateescape") for item in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def encode(name: str, value: Any, kind: Any = None) -> onnx.AttributeProto:
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    return onnx.helper.make_attribute(name, value, attr_type=kind)


def faults(schema: OpSchema, node: onnx.NodeProto) -> Iterator[str]:
    """The faults for which every runtime refuses a node. ONNX's checker is stricter, and its inference may crash."""
    lacks_first = node.input[:1] == [""] and schema.inputs and schema.inputs[0].option != OPTIONAL
    if len(node.input) < schema.min_input or any(node.input[schema.max_input :]) or lacks_first:
        yield f"has other inputs than {', '.join(item.name for item in schema.inputs)}"
    if len(node.output) < schema.min_output or any(node.output[schema.max_output :]):
        yield f"has other outputs than {', '.join(item.name for item in schema.outputs)}"
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name, formal in attributes(schema).items():
        if formal.required and name not in given:
            yield f"lacks its attribute {name}"
        elif given.get(name) and given[name] != int(formal.type):
            yield f"has an attribute {name} that is not of the type {formal.type.name}"
