"""Rules without Python: an ONNX function replaces the operator of its name."""

from __future__ import annotations

from pathlib import Path

import onnx

from rkpatch.builder import Builder
from rkpatch.errors import require
from rkpatch.graph import Node, Value
from rkpatch.options import PathLike
from rkpatch.protos import STANDARD
from rkpatch.reading import TEXT_SUFFIX
from rkpatch.rules import Rule, rule

SUFFIXES = (TEXT_SUFFIX, ".onnx")


def function_rules(path: PathLike) -> list[Rule]:
    """A rule for each function in a file: an `.onnxtxt` of functions, or a model in either format that has some."""
    file = Path(path)
    if file.suffix != TEXT_SUFFIX:
        functions = onnx.load(file).functions
    elif "ir_version" in (text := file.read_text(encoding="utf-8-sig")):
        functions = onnx.parser.parse_model(text).functions
    else:  # the parser reads several functions only after a graph
        functions = onnx.parser.parse_model(f"<ir_version: 10> none () => () {{}} {text}").functions
    if not functions:
        raise ValueError("it defines no ONNX function")
    return [_as_rule(function, file) for function in functions]


def _as_rule(function: onnx.FunctionProto, file: Path) -> Rule:
    def replace(op: Builder, node: Node) -> list[Value]:
        require(len(node.inputs) <= len(function.input), f"the function takes only {len(function.input)} inputs")
        declared = {*function.attribute, *(attribute.name for attribute in function.attribute_proto)}
        strays = ", ".join(name for name in node.attrs if name not in declared)
        require(not strays, f"the function has no attribute {strays}; list it after its name, as in F<{strays}>(x)")
        return op.inline(node, function, *node.inputs)

    replace.__name__ = function.name
    formula = function.doc_string or ", ".join(node.op_type for node in function.node)
    replace.__doc__ = f"{formula}\n\nFrom {file}:\n\n{onnx.printer.to_text(function)}"
    return rule(function.name, domain="" if function.domain in STANDARD else function.domain)(replace)
