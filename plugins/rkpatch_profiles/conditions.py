"""The conditions of a target profile: small expressions on a node, such as `max(strides) > 7`.

A profile is data, so an expression can only do arithmetic on what it is shown.
"""

from __future__ import annotations

import ast
import functools
import math
from dataclasses import dataclass
from types import CodeType
from typing import Any

from rkpatch import Decline, Node, Pattern, Value

FUNCTIONS = {f.__name__: f for f in (abs, all, any, len, max, min, sum, set, zip, math.prod)}
SYNTAX = (
    *(ast.Expression, ast.BoolOp, ast.Compare, ast.UnaryOp, ast.BinOp, ast.IfExp, ast.Call, ast.Constant, ast.Name),
    *(ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.GeneratorExp, ast.comprehension),
    *(ast.boolop, ast.cmpop, ast.unaryop, ast.expr_context, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
)


@dataclass(frozen=True)
class Operand:
    """What a condition sees of a tensor."""

    value: Value

    def __bool__(self) -> bool:
        return bool(self.value)

    shape = property(lambda self: list(self.value.shape))
    rank = property(lambda self: self.value.rank)
    size = property(lambda self: self.value.size)
    dtype = property(lambda self: self.value.dtype.name)
    constant = property(lambda self: _is_weight(self.value))
    least = property(lambda self: self.value.values.min())
    producer = property(lambda self: self.value.producer.op if self.value.producer else None)
    readers = property(lambda self: [reader.op for reader in self.value.readers])
    used = property(lambda self: self.value.is_used)
    sources = property(lambda self: [Operand(value) for node in self.value.inputs for value in node.inputs])
    results = property(lambda self: [Operand(reader.output) for reader in self.value.readers])


def _is_weight(value: Value) -> bool:
    """A constant, or one that a quantized model stores as integers."""
    node = value.producer
    return value.is_constant or bool(node and node.op == "DequantizeLinear" and all(v.is_constant for v in node.reads))


FIELDS = {name for name, member in vars(Operand).items() if isinstance(member, property)}


@functools.cache
def _pattern(text: str) -> Pattern:
    return Pattern(text, is_ordered=True)  # a compiler may fuse a formula in one order only


class Condition:
    """An expression over `x` and `y` (the first input and output), `inputs`, `outputs`, `written` (the attributes
    that are written in the file), `opset`, and the node's attributes and constant inputs by their schema's names.
    `inside('Mul(x, Sigmoid(x))')` says whether the node is a part of that pattern.
    """

    def __init__(self, text: str) -> None:
        self.text = text

    @functools.cached_property
    def tree(self) -> ast.Expression:
        """It is parsed when it is first needed. Raises if it has syntax that is not allowed."""
        text = self.text
        tree = ast.parse(" ".join(text.split()), mode="eval")
        for item in ast.walk(tree):
            is_plain = isinstance(item, SYNTAX) and not getattr(item, "id", "").startswith("_")
            is_plain &= not isinstance(item, ast.Attribute) or item.attr in FIELDS
            is_plain &= not isinstance(item, ast.Call) or getattr(item.func, "id", None) in (*FUNCTIONS, "inside")
            if not is_plain:
                raise ValueError(f"`{ast.unparse(item) or type(item).__name__}` is not allowed in the condition {text}")
            if isinstance(item, ast.Call) and getattr(item.func, "id", None) == "inside":
                for formula in item.args:
                    _pattern(ast.literal_eval(formula))  # so that a typo shows now
        return tree

    @functools.cached_property
    def arguments(self) -> set[str]:
        """The attributes and constant inputs that it names."""
        names = [item for item in ast.walk(self.tree) if isinstance(item, ast.Name)]
        bound = {item.id for item in names if isinstance(item.ctx, ast.Store)}
        given = {"x", "y", "inputs", "outputs", "written", "opset", "inside", *FUNCTIONS}
        return {item.id for item in names} - bound - given

    @functools.cached_property
    def _code(self) -> CodeType:
        return compile(self.tree, "<condition>", "eval")

    def holds(self, scope: Scope) -> bool:
        """False if it asks for something that the node lacks, or that is not known. Other errors are raised."""
        try:
            for name in self.arguments:
                if name not in scope.names:
                    scope.names[name] = scope.node.arg(name)
            return bool(eval(self._code, scope.names))
        except Exception as error:
            if _is_missing(error, scope.node):
                return False
            raise


def _is_missing(error: Exception, node: Node) -> bool:
    """Whether the error comes from something that this node lacks, and not from a mistake in the condition."""
    match error:
        case Decline() | IndexError():  # a shape or constant that is not known; an input or axis that is not there
            return True
        case TypeError() | AttributeError():  # an argument that is left out is None
            return "NoneType" in str(error)
        case ValueError():  # the min or max of no elements
            return "empty" in str(error) or "zero-size" in str(error)
        case ZeroDivisionError():  # by the rank of a scalar, or by a size of an empty tensor
            return any(
                value.known_shape == () or 0 in (value.known_shape or ()) for value in (*node.reads, *node.writes)
            )
    return False


class Scope:
    """What conditions see of one node. Its arguments are read when the first condition asks for them."""

    def __init__(self, node: Node) -> None:
        inputs, outputs = list(map(Operand, node.inputs)), list(map(Operand, node.outputs))
        self.node = node
        self.names: dict[str, Any] = {
            "__builtins__": FUNCTIONS,
            "inputs": inputs,
            "outputs": outputs,
            "x": inputs[0] if inputs else None,
            "y": outputs[0] if outputs else None,
            "written": list(node.attrs),
            "opset": node.opset,
            "inside": lambda *texts: any(next(_pattern(text).around(node), None) for text in texts),
        }
