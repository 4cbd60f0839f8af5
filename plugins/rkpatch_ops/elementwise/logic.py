"""Comparisons and logic."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from rkpatch import RESHAPES, Builder, Node, Value, require, rule
from rkpatch_ops.helpers.numeric import FLOAT16_MAX, FLOAT16_MAX_INTEGER, cast, is_float, require_float, uniform

LAYOUT_OPS = {*RESHAPES, "Cast", "Concat", "Expand", "Slice", "Split", "Tile", "Transpose"}
PASS_MASKS = {*LAYOUT_OPS, "Gather", "Add", "Where"}
# These give no infinity for finite inputs of a sane size.
KEEP_FINITE = {
    *LAYOUT_OPS, "Gather", "Add", "Sub", "Mul", "Where", "Relu", "LeakyRelu", "Clip", "Abs", "Neg", "Max", "Min",
    "MaxPool", "AveragePool", "BatchNormalization",
}  # fmt: skip
BOUNDED = {"Sigmoid", "Tanh", "HardSigmoid"}
SCORES = {"MatMul", "Gemm", "Conv", "Einsum"}
LOGIC = {"Not", "And", "Or", "Xor", "Add", "Sub", "Mul"}  # on booleans, or on booleans as floats


@rule("Where(IsNaN(p := Softmax(scores)), _, p)")
def softmax_without_nan_guard(op: Builder, node: Node, p: Value, scores: Value) -> Value:
    """PyTorch guards attention against rows that are masked whole. Where none can be, the guard does nothing."""
    require(p.node.arg("axis") % p.rank == p.rank - 1 and _has_finite_rows(scores), "a whole row may be masked")
    return p


def _has_finite_rows(scores: Value) -> bool:
    """Whether the scores are finite, but for a constant mask that leaves something in each row."""
    node = scores.producer
    terms = node.inputs if node and node.op == "Add" else [scores]
    finite = (np.isfinite(np.atleast_1d(x.values)).any(-1).all() if x.is_constant else _is_finite(x) for x in terms)
    return all(finite) and not _may_be_fed_mask(scores)


def _may_be_fed_mask(x: Value) -> bool:
    """Whether a float input reaches x as it is. Callers put minus infinity in those that are masks."""
    sources = _sources(x, through=PASS_MASKS)
    return any(not source.producer and not source.is_constant and is_float(source) for source in sources)


def _sources(x: Value, through: Container[str]) -> set[Value]:
    """The values from which only these operators lead to x."""
    reached, pending = {x}, [x]
    while pending:
        if (node := pending.pop().producer) and node.op in through:
            pending += set(node.reads) - reached
            reached.update(node.reads)
    return {value for value in reached if not value.producer or value.producer.op not in through}


def _is_finite(x: Value) -> bool:
    sources = [x]
    for value in sources:
        if value.is_constant:
            if not np.isfinite(value.values).all():
                return False
        elif (node := value.producer) and is_float(value) and node.op not in SCORES | BOUNDED:
            if node.op not in KEEP_FINITE and not (node.op == "Div" and node.inputs[1].is_constant):
                return False
            sources += [source for source in node.reads if source not in sources]
    return True


@rule("IsNaN")
def is_nan(op: Builder, node: Node) -> Value:
    """not (x == x)"""
    (x,) = node.inputs
    return op.Not(op.Equal(x, x))


@rule("IsInf")
def is_inf(op: Builder, node: Node) -> Value:
    """|x| == infinity, or x or -x if only one sign counts"""
    (x,), positive, negative = node.inputs, node.arg("detect_positive"), node.arg("detect_negative")
    if not positive and not negative:
        return op.Greater(x, np.inf)
    return op.Equal(op.Abs(x) if positive and negative else x if positive else -x, np.inf)


@rule("Where((Greater | GreaterOrEqual)(a, b), p, q)", "Where((Less | LessOrEqual)(b, a), p, q)")
def choice_as_extremum(op: Builder, node: Node, a: Value, b: Value, p: Value, q: Value) -> Value | None:
    """(a where a > b, else b) = max(a, b), and the other way round min(a, b)"""

    def same(one: Value, other: Value) -> bool:
        return one is other or (one.is_constant and other.is_constant and np.array_equal(one.values, other.values))

    if not is_float(a):
        return None
    return op.Max(p, q) if same(a, p) and same(b, q) else op.Min(p, q) if same(a, q) and same(b, p) else None


@rule("Where((Greater | GreaterOrEqual)(x, 0), x, Mul(x, k))", "Where((Less | LessOrEqual)(x, 0), Mul(x, k), x)")
def choice_as_leaky_relu(op: Builder, node: Node, x: Value, k: Value) -> Value | None:
    """(x where x > 0, else k * x) = leakyrelu(x)"""
    if not is_float(x) or not k.is_constant or x.known_shape != node.output.known_shape:
        return None
    return op.PRelu(x, k) if (slope := uniform(k)) is None else op.LeakyRelu(x, alpha=slope)


@rule("Where(Not(c), a, b)")
def choice_without_not(op: Builder, node: Node, c: Value, a: Value, b: Value) -> Value:
    """(a where not c, else b) = (b where c, else a)"""
    return op.Where(c, b, a)


@rule("Cast(Not(a))", "Cast((And | Or | Xor)(a, b))")
def logic_on_numbers(op: Builder, node: Node, a: Value, b: Value | None = None) -> Value | None:
    """Booleans that are cast to floats are combined as floats: 1 - a, a * b, a + b - a * b, (a - b)^2"""
    logic, dtype = node.inputs[0].node, node.output.dtype
    if not is_float(node.output):
        return None
    a = cast(op, a, dtype)
    return op.Sub(1, a) if b is None else _combine(logic.op, a, cast(op, b, dtype))


@rule("And", "Or", "Xor")
def logic_as_arithmetic(op: Builder, node: Node) -> Value:
    """a * b, a + b - a * b or (a - b)^2, on booleans as floats"""
    a, b = (cast(op, boolean, np.float32) for boolean in node.inputs)
    return cast(op, _combine(node.op, a, b), bool)


def _combine(kind: str, a: Value, b: Value) -> Value:
    if kind == "Xor":
        difference = a - b
        return difference * difference
    return a * b if kind == "And" else a + b - a * b


@rule("Not")
def not_as_arithmetic(op: Builder, node: Node) -> Value:
    """1 - x, on booleans as floats"""
    return cast(op, op.Sub(1, cast(op, node.inputs[0], np.float32)), bool)


@rule("GreaterOrEqual", "LessOrEqual")
def or_equal(op: Builder, node: Node) -> Value:
    """a > b or a == b; for integers, which are never NaN, not a < b"""
    a, b = node.inputs if node.op == "GreaterOrEqual" else node.inputs[::-1]
    return op.Or(op.Greater(a, b), op.Equal(a, b)) if is_float(a) else op.Not(op.Less(a, b))


@rule("Cast(Equal(x, k))", needs_float=True)
def equal_as_peak(op: Builder, node: Node, x: Value, k: Value) -> Value | None:
    """For integers, (x == k) = relu(1 - |x - k|): the one-hot code of TensorFlow and JAX."""
    if x.is_constant:
        x, k = k, x
    if x.dtype.kind not in "iu" or not is_float(node.output):
        return None
    require(
        bool((np.abs(k.values.astype(float)) < FLOAT16_MAX_INTEGER).all()),
        f"float16 is exact for integers only up to {FLOAT16_MAX_INTEGER}",
    )
    return op.Relu(1 - op.Abs(cast(op, x, node.output.dtype) - cast(op, k, node.output.dtype)))


@rule("Cast(Greater(a, b))", "Cast(Less(b, a))", needs_float=True)
def greater_as_step(op: Builder, node: Node, a: Value, b: Value) -> Value | None:
    """(a > b) = -floor(clip(b - a, -1, 0))"""
    if not is_float(a) or not is_float(node.output):
        return None
    require(_is_finite(a) or _is_finite(b), "both sides may be infinite")
    return cast(op, -op.Floor(op.Clip(b - a, -1, 0)), node.output.dtype)


@rule("Where(c, a, b)")
def choice_as_blend(op: Builder, node: Node, c: Value, a: Value, b: Value) -> Value:
    """c * a + (1 - c) * b"""
    require_float(a)
    fits = all((np.abs(x.values) <= FLOAT16_MAX).all() if x.is_constant else _is_finite(x) for x in (a, b))
    is_mask = any(map(_may_be_fed_mask, (a, b))) and _reaches_softmax(node.output)
    is_safe = fits and not is_mask and not _tests_finiteness(c)
    require(is_safe, "a value that is not chosen may be infinite, and would make the sum NaN")
    mask = cast(op, c, a.dtype)
    return mask * a + (1 - mask) * b


def _reaches_softmax(x: Value) -> bool:
    reached = [x]
    for value in reached:
        reached += [node.output for node in value.readers if node.op in PASS_MASKS and node.output not in reached]
    return any(node.op == "Softmax" for value in reached for node in value.readers)


def _tests_finiteness(condition: Value) -> bool:
    """Whether it looks for NaN or infinity, also in the forms that `is_nan` and `is_inf` leave."""
    for test in filter(None, (boolean.producer for boolean in _sources(condition, through=LAYOUT_OPS | LOGIC))):
        if test.op in ("IsNaN", "IsInf") or any(x.is_constant and np.isinf(x.values).any() for x in test.reads):
            return True
        if test.op == "Equal" and is_float(test.inputs[0]):
            left, right = (_sources(x, through=RESHAPES) for x in test.inputs)
            if any(not x.is_constant for x in left & right):
                return True
    return False
