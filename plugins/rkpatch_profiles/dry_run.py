"""Find a condition's type errors when its profile is read, by trying every part of it on a made-up node."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any

import onnx

from rkpatch import schemas
from rkpatch_profiles.conditions import FUNCTIONS, Condition

LAST_WITH_AXES_AS_ATTRIBUTE = 12
ATTRIBUTES = {"INT": 1, "FLOAT": 1.0, "STRING": "a", "INTS": [2] * 8, "FLOATS": [2.0] * 8, "STRINGS": ["a"] * 8}
# These come from the made-up values, or from a constant input, whose type only a real node can tell.
NOT_TYPE_ERRORS = (NameError, LookupError, ValueError, ArithmeticError)


class Tensor:
    """Has the fields of an Operand."""

    def __init__(self) -> None:
        self.shape, self.rank, self.size, self.least = [2] * 8, 8, 256, 1
        self.dtype, self.producer, self.readers = "float32", "Add", ["Add"]
        self.constant = self.used = True
        self.sources = self.results = [self] * 8


@functools.cache
def dry_run(condition: Condition, ops: tuple[str, ...]) -> None:
    """Raises TypeError or AttributeError."""
    tree = _EveryBranch().visit(copy.deepcopy(condition.tree))
    code, x = compile(ast.fix_missing_locations(tree), "<condition>", "eval"), Tensor()
    names = {"x": x, "y": x, "inputs": x.sources, "outputs": x.results, "written": ["a"], "opset": 1}
    names |= {"__builtins__": FUNCTIONS, "inside": lambda *_: True, "_each": _each}
    for op in ops if condition.arguments else ops[:1]:
        with contextlib.suppress(*NOT_TYPE_ERRORS):
            eval(code, (_attributes(op) if condition.arguments else {}) | names)


@functools.cache
def _attributes(op: str) -> dict[str, Any]:
    """A value for each attribute. Two versions have nearly all of them, and `schemas.history` is slower to load."""
    opsets = [opset for opset in (LAST_WITH_AXES_AS_ATTRIBUTE, schemas.NEWEST) if onnx.defs.has(op, opset)]
    found: dict[str, Any] = {}
    for opset in opsets:
        found |= onnx.defs.get_schema(op, opset).attributes
    return {name: ATTRIBUTES[item.type.name] for name, item in found.items() if item.type.name in ATTRIBUTES}


def _each(*parts: Callable[[], Any]) -> Any:
    for part in parts[:-1]:
        with contextlib.suppress(*NOT_TYPE_ERRORS):
            part()
    return parts[-1]()


class _EveryBranch(ast.NodeTransformer):
    """`and`, `or` and `if` skip parts of an expression. This makes them evaluate all."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._call_each(*node.values)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return self._call_each(node.test, node.orelse, node.body)

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        node.iter, node.ifs = self.visit(node.iter), [self._call_each(*node.ifs, ast.Constant(True))]
        return node

    def _call_each(self, *parts: ast.expr) -> ast.expr:
        nothing = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        return ast.Call(ast.Name("_each", ast.Load()), [ast.Lambda(nothing, self.visit(part)) for part in parts], [])
