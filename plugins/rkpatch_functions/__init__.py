"""Rules without Python: an ONNX function replaces the operator of its name."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from rkpatch import Builder, Node, PathLike, Rule, UsageError, Value, all_nodes, hookimpl, require, rule, schemas


def load_plugin(path: Path) -> SimpleNamespace:
    """For `--plugin FILE.onnxtxt`."""
    rules = function_rules(path)
    return SimpleNamespace(rkpatch_rules=hookimpl(lambda: rules))


def function_rules(path: PathLike) -> list[Rule]:
    """A rule for each function in a file: an `.onnxtxt` of functions, or a model in either format that has some."""
    file = Path(path)
    try:
        functions = (
            _parse(file.read_text(encoding="utf-8-sig")) if file.suffix == ".onnxtxt" else onnx.load(file).functions
        )
        for function in functions:
            onnx.checker.check_function(function, _context(function), onnx.checker.LEXICAL_SCOPE_CONTEXT)
    except (OSError, ValueError, DecodeError, onnx.parser.ParseError, onnx.checker.ValidationError) as error:
        text = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise UsageError(f"Cannot read the functions in {file}: {' '.join(text.split())}") from None
    if not functions:
        raise UsageError(f"{file} defines no ONNX function. See docs/tutorial.md.")
    return [_as_rule(function, file) for function in functions]


def _parse(text: str) -> Sequence[onnx.FunctionProto]:
    """The parser reads several functions only after a graph."""
    return onnx.parser.parse_model(
        text if "ir_version" in text else f"<ir_version: 10> none () => () {{}} {text}"
    ).functions


def _context(function: onnx.FunctionProto) -> Any:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = 10, {item.domain: item.version for item in function.opset_import}
    return context


def _defaults(function: onnx.FunctionProto) -> dict[str, Any]:
    return dict.fromkeys(function.attribute) | {item.name: schemas.decode(item) for item in function.attribute_proto}


def _read_attributes(function: onnx.FunctionProto) -> set[str]:
    return {item.ref_attr_name for node in all_nodes(function.node) for item in node.attribute} - {""}


def _as_rule(function: onnx.FunctionProto, file: Path) -> Rule:
    def replace(op: Builder, node: Node) -> list[Value]:
        require(len(node.inputs) <= len(function.input), f"the function takes only {len(function.input)} inputs")
        defaults, read = _defaults(function), _read_attributes(function)
        for name, value in node.attrs.items():
            require(name in defaults, f"the function has no attribute {name}; list it, as in F<{name}>(x)")
            stated = f"the function does not read {name}, so it must state the value that it is written for"
            require(name in read or defaults[name] == value, f"{stated}, as in F<{name}: int = 1>(x)")
        for name in read - node.attrs.keys():
            require(defaults[name] is not None, f"the node has no attribute {name}")
        return op.inline(node, function, *node.inputs)

    replace.__name__ = function.name
    formula = function.doc_string or ", ".join(node.op_type for node in function.node)
    replace.__doc__ = f"{formula}\n\nFrom {file}:\n\n{onnx.printer.to_text(function)}"
    return rule(function.name, domain="" if function.domain in schemas.DOMAINS else function.domain)(replace)
