"""Patterns of nodes, written as the formula that they compute: `Mul(x, Sigmoid(x))`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import EllipsisType

import numpy as np

from rkpatch.ir.nodes import Node, Value

ANY = "*"
COMMUTATIVE = {"Add", "Mul", "Max", "Min", "Sum", "And", "Or", "Xor", "Equal"}


@dataclass(frozen=True)
class Match:
    """The nodes that a pattern matched, the one to be replaced first, and the values that its names stand for."""

    nodes: tuple[Node, ...] = ()
    names: dict[str, Value] = field(default_factory=dict)

    @property
    def root(self) -> Node:
        return self.nodes[0]


class Pattern:
    """An operator's name, `*` for any operator, or a formula.

    In a formula, a name stands for any value, and for the same one each time; `_` is anything; a number is a
    constant of that value; `...` is any further inputs; `(Max | Min)(a, b)` is either operator; and
    `y := Relu(x)` names a value in between. Commutative operators match in either order.
    """

    def __init__(self, text: str, domain: str = "", is_ordered: bool = False) -> None:
        self.text, self.domain, self._is_ordered = text, domain, is_ordered
        self._tree = ast.parse(text, mode="eval").body if "(" in text else None
        if self._tree is not None and not isinstance(self._tree, ast.Call):
            raise ValueError(f"the pattern {text} must be one operator's call")
        calls = [item for item in ast.walk(self._tree) if isinstance(item, ast.Call)] if self._tree else []
        for term in (term for call in calls for term in (*call.args, *call.keywords) if not _is_term(term)):
            raise ValueError(f"in the pattern {text}, `{ast.unparse(term)}` is no name, number or operator's call")
        self.ops = {op for call in calls for op in _ops(call)} or {text}
        self._depth = _depth(self._tree) if self._tree else 1

    def around(self, node: Node) -> Iterator[Match]:
        """The matches that `node` is a part of."""
        if node.op not in self.ops and ANY not in self.ops:
            return
        roots = [node]
        for _ in range(self._depth):
            yield from (found for root in roots if (found := self.at(root)) and node in found.nodes)
            roots = list(dict.fromkeys(reader for root in roots for value in root.writes for reader in value.readers))

    def at(self, node: Node) -> Match | None:
        """The match that ends in `node`."""
        if self._tree is None:
            return Match((node,)) if self.text == ANY or (node.op, node.domain) == (self.text, self.domain) else None
        assert isinstance(self._tree, ast.Call)
        return next(self._match_node(self._tree, node, Match()), None) if node.op in _ops(self._tree) else None

    def _match_node(self, call: ast.Call, node: Node, found: Match) -> Iterator[Match]:
        if node.op not in _ops(call) or node.domain not in ("", self.domain):
            return
        terms, inputs = list(call.args), list(node.inputs)
        while inputs and not inputs[-1]:
            inputs.pop()
        if terms and getattr(terms[-1], "value", None) is Ellipsis:
            terms.pop()
            del inputs[len(terms) :]
        if len(terms) == len(inputs):
            found = Match(found.nodes if node in found.nodes else (*found.nodes, node), found.names)
            yield from self._match_all(terms, inputs, found)
            if node.op in COMMUTATIVE and len(inputs) == 2 and not self._is_ordered:
                yield from self._match_all(terms, inputs[::-1], found)

    def _match_all(self, terms: Sequence[ast.expr], values: Sequence[Value], found: Match) -> Iterator[Match]:
        if not terms:
            yield found
            return
        for partial in self._match_value(terms[0], values[0], found):
            yield from self._match_all(terms[1:], values[1:], partial)

    def _match_value(self, term: ast.expr, value: Value, found: Match) -> Iterator[Match]:
        match term:
            case ast.Name("_") | ast.Constant(EllipsisType()):
                yield found
            case ast.Name(name):
                if found.names.get(name, value) is value:
                    yield Match(found.nodes, found.names | {name: value})
            case ast.NamedExpr(target, inner):
                yield from self._match_all([target, inner], [value, value], found)
            case ast.Call():
                if value.producer:
                    yield from self._match_node(term, value.producer, found)
            case _:
                if value.is_constant and value.size == 1 and np.isclose(value.values, ast.literal_eval(term), 1e-4, 0):
                    yield found


@functools.cache
def _ops(call: ast.Call) -> frozenset[str]:
    return frozenset(item.id for item in ast.walk(call.func) if isinstance(item, ast.Name))


def _is_term(term: ast.AST) -> bool:
    match term:
        case ast.NamedExpr(_, inner):
            return _is_term(inner)
        case ast.Name() | ast.Call() | ast.Constant(int() | float() | EllipsisType()):
            return True
        case ast.UnaryOp(ast.USub() | ast.UAdd(), ast.Constant(int() | float())):
            return True
    return False


def _depth(term: ast.AST) -> int:
    return isinstance(term, ast.Call) + max(map(_depth, ast.iter_child_nodes(term)), default=0)
