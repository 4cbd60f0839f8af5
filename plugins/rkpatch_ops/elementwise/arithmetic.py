"""Elementwise arithmetic."""

from __future__ import annotations

import functools

import numpy as np

from rkpatch import Builder, Node, Value, bounds, require, rule
from rkpatch_ops.helpers.numeric import FLOAT16_MAX, cast, is_float, require_float, require_signed, scaled, uniform

MAX_EXPONENT = 16
MAX_CANCELLED = 2**8  # how much larger than a result the terms may be that cancel in it


@rule("Sum", "Mean")
def sum_as_additions(op: Builder, node: Node) -> Value:
    """a + b + ..., and for a mean a/n + b/n + ..., which cannot overflow"""
    share = 1 / len(node.inputs) if node.op == "Mean" else 1
    return functools.reduce(op.Add, (scaled(x, share) for x in node.inputs))


@rule("Mean")
def mean_of_sum(op: Builder, node: Node) -> Value:
    """(a + b + ...) * (1 / n), which is rounded once, as a runtime's is"""
    return scaled(functools.reduce(op.Add, node.inputs), 1 / len(node.inputs))


@rule("Add(a, b := Conv(x, w, ...))")
def convolution_subtracted(op: Builder, node: Node, a: Value, b: Value, x: Value, w: Value) -> Value:
    """a + conv(x, w) = a - conv(x, -w): an importer that merges two Convs before an Add cannot see this one."""
    bias = b.node.input("B")
    return a - op.like(b.node, x, -w, *([-bias] if bias else []))


@rule("Add(a, b := (Add | BatchNormalization)(Conv(...), ...))")
def branch_subtracted(op: Builder, node: Node, a: Value, b: Value) -> Value:
    """a - (-b), for a Conv whose bias or normalization is a node of its own"""
    return a - -b


@rule("Sub")
def subtraction_as_addition(op: Builder, node: Node) -> Value:
    """a + b * -1"""
    a, b = node.inputs
    require_signed(b)
    require("axis" not in node.attrs, "it uses the `axis` broadcasting of opset 6")
    return -b + a


@rule("Neg")
def neg(op: Builder, node: Node) -> Value:
    """x * -1"""
    return -node.inputs[0]


@rule("Abs")
def absolute(op: Builder, node: Node) -> Value:
    """max(x, -x)"""
    (x,) = node.inputs
    return x if x.dtype.kind == "u" else op.Max(x, -x)


@rule("Sign")
def sign(op: Builder, node: Node) -> Value:
    """(x > 0) - (x < 0)"""
    (x,) = node.inputs
    return cast(op, op.Greater(x, 0), x.dtype) - cast(op, op.Less(x, 0), x.dtype)


@rule("Max", "Min")
def extremum_in_pairs(op: Builder, node: Node) -> Value | None:
    """max(max(a, b), c), and of one input that input"""
    return None if len(node.inputs) == 2 else functools.reduce(getattr(op, node.op), node.inputs)


@rule("Max(x, bound)", "Min(x, bound)", "Max(bound, x)", "Min(bound, x)")
def extremum_as_clip(op: Builder, node: Node, x: Value, bound: Value) -> Value | None:
    """The larger or smaller of x and one number is a Clip, or a Relu."""
    if x.is_constant:
        x, bound = bound, x
    if (number := uniform(bound)) is None or x.known_shape != node.output.known_shape:
        return None
    if node.op == "Min":
        return x if number == np.inf else op.Clip(x, None, number)
    return x if number == -np.inf else op.Relu(x) if number == 0 else op.Clip(x, number)


@rule("Min")
def min_as_max(op: Builder, node: Node) -> Value:
    """-max(-a, -b)"""
    require_signed(node.output)
    require(is_float(node.output) or op.opset >= 12, "opset 11 has no Max of integers")
    return -functools.reduce(op.Max, (-x for x in node.inputs))


@rule("Max(a, b)")
def max_with_constant(op: Builder, node: Node, a: Value, b: Value) -> Value | None:
    """x + relu(k - x), once x is clipped to the least of the constant k, so that no digits cancel"""
    x, bound = (b, a) if a.is_constant else (a, b)
    if not bound.is_constant or not bound.size or not is_float(x) or uniform(bound) is not None:
        return None
    require(bool((np.abs(bound.values) < FLOAT16_MAX / 2).all()), "the constant is too large for float16")
    least, sizes = max(bounds(x).low, bounds(bound).low), np.abs(bound.values[bound.values != 0])
    require(-least <= MAX_CANCELLED * sizes.min(), "the constant's small elements would lose their digits")
    x = op.Clip(x, bound.values.min())
    return x + op.Relu(-x + bound)


@rule("Mul(a, Reciprocal(b))", "Mul(a, Div(1, b))")
def product_as_quotient(op: Builder, node: Node, a: Value, b: Value) -> Value | None:
    """a * (1 / b) = a / b, the form in which compilers recognize a normalization"""
    fits = is_float(a) and node.output.shape == np.broadcast_shapes(a.shape, b.shape)
    return a / b if fits and not a.is_constant else None


@rule("Reciprocal(Sqrt(x))", "Div(1, Sqrt(x))")
def reciprocal_root(op: Builder, node: Node, x: Value) -> Value | None:
    """x ^ -0.5"""
    return op.Pow(x, -0.5) if x.known_shape == node.output.known_shape else None


@rule("Reciprocal")
def reciprocal(op: Builder, node: Node) -> Value:
    """1 / x"""
    return op.Div(1, node.inputs[0])


@rule("Div(x, k)")
def division_by_constant(op: Builder, node: Node, x: Value, k: Value) -> Value | None:
    """x * (1 / k)"""
    if not k.is_constant or not is_float(x):
        return None
    size = np.abs(k.values)
    require(bool(((size > 2**-14) & (size < 2**14)).all()), "float16 cannot hold the divisor's reciprocal")
    return x * (1 / k.values)


@rule("Div(x, k)", needs_float=True)
def division_by_tensor(op: Builder, node: Node, x: Value, k: Value) -> Value | None:
    """x / clip(x, k, k): a divisor of full shape, which rounds as the original does where x * (1 / k) would not"""
    return x / _computed(op, k, like=x) if k.is_constant and is_float(x) else None


@rule("Div(k, x)", needs_float=True)
def division_of_constant(op: Builder, node: Node, k: Value, x: Value) -> Value | None:
    """clip(x, k, k) / x: some NPUs cannot divide a constant, and clip(x, k, k) is a computed k"""
    return _computed(op, k, like=x) / x if k.is_constant and is_float(x) else None


def _computed(op: Builder, k: Value, like: Value) -> Value:
    """The constant k, broadcast with a computed tensor."""
    if (number := uniform(k)) is not None and np.broadcast_shapes(k.shape, like.shape) == like.shape:
        return op.Clip(like, number, number)
    return op.Clip(like, 1, 1) * k


@rule("Pow")
def power_of_one_type(op: Builder, node: Node) -> Value | None:
    """The same power, with base and exponent in one float type, as opsets before 12 have it."""
    x, exponent = node.inputs
    if x.dtype == exponent.dtype and is_float(x):
        return None
    if is_float(x):
        return op.Pow(x, cast(op, exponent, x.dtype))
    require(op.opset < 12, "integers would need float64")
    return cast(op, op.Pow(cast(op, x, np.float64), cast(op, exponent, np.float64)), x.dtype)


@rule("Pow(x, k)")
def power_as_products(op: Builder, node: Node, x: Value, k: Value) -> Value | None:
    """A power by a multiple of 1/8, as square roots and products: x^2.5 = x * x * sqrt(x)"""
    if (exponent := uniform(k)) is None or x.known_shape != node.output.known_shape:
        return None
    require(0 < abs(exponent) <= MAX_EXPONENT, f"the exponent is 0, or beyond {MAX_EXPONENT}")
    require(exponent * 8 % 1 == 0, "the exponent is not a multiple of 1/8")
    if exponent < 0 or exponent % 1:
        require_float(x)
    if exponent > 0:
        return _power(op, x, exponent)
    if exponent == -0.5:
        return op.Reciprocal(op.Sqrt(x))
    # The reciprocal comes first, so that nothing in between is larger than the result.
    if exponent % 1 == 0:
        return _power(op, op.Reciprocal(x), -exponent)
    return _power(op, op.Pow(x, -0.5), -2 * exponent)


@rule("Pow(x, k)")
def negative_power(op: Builder, node: Node, x: Value, k: Value) -> Value | None:
    """x^-k = (1 / x)^k"""
    if not is_float(x) or not k.is_constant or not (k.values < 0).all():
        return None
    return op.Pow(op.Reciprocal(x), -k.values)


def _power(op: Builder, x: Value, exponent: float) -> Value:
    if exponent == 1:
        return x
    if exponent < 1:
        return _power(op, op.Sqrt(x), exponent * 2)
    if exponent % 2 == 0:
        return _power(op, x * x, exponent / 2)
    rest = exponent % 1 or 1
    return _power(op, x, exponent - rest) * _power(op, x, rest)
