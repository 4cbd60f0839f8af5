"""A branch of a Where that may be infinite or NaN where it is not chosen, as a term of a sum.

A product with 0 does not remove such an element. So the condition goes up the branch to the operator that makes it,
and gives that one a safe operand: where(c, a / b, 0) = c * (a / (c * b + 1 - c)).
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from rkpatch import ELEMENTWISE, RESHAPES, Builder, Decline, Node, Pattern, Rule, Value, bounds, require
from rkpatch_ops.helpers.axes import along, reduced_axes
from rkpatch_ops.helpers.infinities import finite_half
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.numeric import FLOAT16_MAX, cast, uniform

Shape = tuple[int, ...]
Guarded = dict[tuple[Value, Shape], Shape]  # for a value and the shape of its mask, the shape of its operands' mask

MAX_GUARDED = 32  # nodes under one Where that are computed again
# The operators that can make an infinity or a NaN of finite operands, and an operand of which they do not.
SAFE_OPERAND = {
    "Acos": 1, "Acosh": 1, "Asin": 1, "Atanh": 0, "Cosh": 0, "Div": 1, "Exp": 0, "Expm1": 0, "Log": 1, "Log1p": 0,
    "Mod": 1, "Pow": 1, "Reciprocal": 1, "Sinh": 0, "Sqrt": 1,
}  # fmt: skip


def with_guarded_nodes(plain: Rule) -> Rule:
    """Let a rule for a Where also match the guarded nodes, so that it may read their inputs."""
    return dataclasses.replace(plain, patterns=tuple(_GuardPattern(pattern.text) for pattern in plain.patterns))


class _GuardPattern(Pattern):
    def at(self, node: Node) -> Any:
        match = super().at(node)
        return match and dataclasses.replace(match, nodes=(node, *dict.fromkeys(x.node for x, _ in _guarded(node))))


class Branch:
    """Computes one branch of `choice` again. A mask is 1 where the branch is chosen, and else 0."""

    def __init__(self, op: Builder, choice: Node) -> None:
        self._op, self._guarded = op, _guarded(choice)
        self._made: dict[tuple[Value, Shape], Value] = {}

    def term(self, x: Value, mask: Value) -> Value:
        """x where it is chosen, and 0 elsewhere."""
        known, mask = bounds(x), cast(self._op, mask, x.dtype)
        if (x, mask.known_shape) in self._guarded:
            return mask * self._finite(x, mask)
        require(not known.may_be_nan, f"{x.name} may be NaN where it is not chosen, and would make the sum NaN")
        if x.is_constant and known.magnitude > FLOAT16_MAX:
            return _huge_term(self._op, x, mask)
        return finite_half(self._op, x) * (mask * 2) if known.may_be_infinite else mask * x

    def _finite(self, x: Value, mask: Value) -> Value:
        """x where it is chosen, and any finite number elsewhere."""
        if (key := (x, mask.shape)) not in self._guarded:
            return x if not x or bounds(x).is_finite else self.term(x, mask)
        if key not in self._made:
            mask = reshape(self._op, mask, self._guarded[key])
            operands = (self._operand(x.node, index, mask) for index in range(len(x.node.inputs)))
            self._made[key] = self._op.like(x.node, *operands)
        return self._made[key]

    def _operand(self, node: Node, index: int, mask: Value) -> Value:
        x, is_dividend = node.inputs[index], node.op in ("Div", "Mod") and index == 0
        if node.op not in SAFE_OPERAND or is_dividend or (x.is_constant and x.values.all()):
            return self._finite(x, mask)
        term = self.term(x, mask)
        return (
            term - cast(self._op, mask - 1, x.dtype) if SAFE_OPERAND[node.op] else term
        )  # a sum would lose the sign of -0


def _huge_term(op: Builder, k: Value, mask: Value) -> Value:
    """A constant that is infinite in float16 cannot be a factor. But log(0) is infinite too, and log(1) is 0."""
    if (number := uniform(k)) is None:
        raise Decline(f"{k.name} is infinite in float16, and would make the sum NaN")
    term = op.Log(1 - mask)
    term = op.Clip(term, -abs(number)) if math.isfinite(number) else term
    return term if number < 0 and not k.rank else term * np.full(k.shape, -np.sign(number))


def _guarded(choice: Node) -> Guarded:
    """The values that lead from finite tensors to branches that are not, as far as the condition can follow."""
    condition, *branches = choice.inputs
    pending, found = [(x, condition.shape) for x in branches if condition.is_static], Guarded()
    for x, shape in pending:
        is_wanted = x.producer and (x, shape) not in found and len(found) < MAX_GUARDED and not bounds(x).is_finite
        if is_wanted and (before := _mask_before(x.node, shape)) is not None:
            found[x, shape] = before
            pending += [(operand, before) for operand in x.node.reads]
    return found


def _mask_before(node: Node, shape: Shape) -> Shape | None:
    """The shape that a mask of the node's result takes for its operands. None if it mixes what the mask keeps apart."""
    if node.schema is None or node.bodies or len(node.outputs) > 1:
        return None
    if node.op in ELEMENTWISE:
        return shape
    if not node.reads or not all(v.is_static for v in (*node.reads, node.output)):
        return None
    x, *others = node.reads
    if not all(bounds(other).is_finite for other in others):
        return None
    if math.prod(shape) == 1:
        return (1,) * x.rank
    if np.broadcast_shapes(shape, node.output.shape) != node.output.shape:
        return None
    if node.op in RESHAPES:
        return _reshaped(shape, node.output.shape, x.shape)
    return shape if node.op == "Expand" or (shape[-1] == 1 and _works_by_rows(node)) else None


def _reshaped(mask: Shape, old: Shape, new: Shape) -> Shape | None:
    """The shape in which a mask still broadcasts, once its tensor is reshaped."""
    places = np.broadcast_to(np.arange(math.prod(mask)).reshape(mask), old).reshape(new)
    shape = tuple(size if np.diff(places, axis=axis).any() else 1 for axis, size in enumerate(new))
    return shape if math.prod(shape) == math.prod(mask) else None


def _works_by_rows(node: Node) -> bool:
    x, *others = node.reads
    if node.op in ("MatMul", "Gemm"):
        return min(x.rank, others[0].rank) > 1 and not node.arg("transA")
    if node.op in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"):
        return all(v.is_constant for v in others) and node.arg("keepdims") and reduced_axes(node) == [x.rank - 1]
    return node.op in ("Softmax", "LayerNormalization") and along(node) == [x.rank - 1]
