"""Where: a choice between two tensors, which is often a guard against an infinity or a NaN in one of them."""

from __future__ import annotations

import numpy as np

from rkpatch import Builder, Node, Value, bounds, require, rule
from rkpatch_ops.helpers.guarded_branches import Branch, with_guarded_nodes
from rkpatch_ops.helpers.numeric import cast, is_float, require_float, uniform


@rule("Where((Greater | GreaterOrEqual)(a, b), p, q)", "Where((Less | LessOrEqual)(b, a), p, q)")
def choice_as_extremum(op: Builder, node: Node, a: Value, b: Value, p: Value, q: Value) -> Value | None:
    """(a where a > b, else b) = max(a, b), and the other way round min(a, b)"""

    def same(one: Value, other: Value) -> bool:
        return one is other or (one.is_constant and other.is_constant and np.array_equal(one.values, other.values))

    kind = "Max" if same(a, p) and same(b, q) else "Min" if same(a, q) and same(b, p) else None
    if not kind or not is_float(a):
        return None
    require(not bounds(p).may_be_nan, f"it also replaces each NaN in {p.name}")
    return op.call(kind, p, q)


@rule("Where((Greater | GreaterOrEqual)(x, 0), x, Mul(x, k))", "Where((Less | LessOrEqual)(x, 0), Mul(x, k), x)")
def choice_as_leaky_relu(op: Builder, node: Node, x: Value, k: Value) -> Value | None:
    """(x where x > 0, else k * x) = leakyrelu(x)"""
    if not is_float(x) or not k.is_constant or x.known_shape != node.output.known_shape:
        return None
    return op.PRelu(x, k) if (slope := uniform(k)) is None else op.LeakyRelu(x, alpha=slope)


@rule("Where(_, x, x)")
def choice_of_equals(op: Builder, node: Node, x: Value) -> Value:
    """(x where c, else x) = x"""
    return x if x.shape == node.output.shape else op.Expand(x, node.output.shape)


@rule("Where(Not(c), a, b)")
def choice_without_not(op: Builder, node: Node, c: Value, a: Value, b: Value) -> Value:
    """(a where not c, else b) = (b where c, else a)"""
    return op.Where(c, b, a)


@rule("Cast")
def cast_as_choice(op: Builder, node: Node) -> Value | None:
    """Booleans as floats: 1 where x, else 0"""
    (x,), dtype = node.inputs, node.output.dtype
    return op.Where(x, op.constant(1, dtype), op.constant(0, dtype)) if x.dtype == bool and dtype.kind == "f" else None


@with_guarded_nodes
@rule("Where(c, a, b)")
def choice_as_blend(op: Builder, node: Node, c: Value, a: Value, b: Value) -> Value:
    """c * a + (1 - c) * b, with safe operands in a branch where it is not chosen, such as a divisor of 1"""
    require_float(a)
    mask = cast(op, c, a.dtype)
    return Branch(op, node).term(a, mask) + Branch(op, node).term(b, op.Sub(1, mask))
