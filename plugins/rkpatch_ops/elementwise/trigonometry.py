"""Trigonometric and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math

from rkpatch import Builder, Node, Value, rule
from rkpatch_ops.helpers.numeric import FLOAT16_MAX, polynomial

# Polynomials in x^2 for atan(x) / x on [-1, 1] (Abramowitz and Stegun, 4.4.47), and for sin(x) / x on [-pi, pi].
ATAN = (0.9998660, -0.3302995, 0.1801410, -0.0851330, 0.0208351)
SIN = (0.9999845868, -0.1666325820, 0.0083123829, -0.0001931618, 0.0000021732)
TOLERANCE = 2**-11
PERIOD = 6.28125  # the leading bits of 2 pi, whose multiples are exact


@rule("Sin", tolerance=TOLERANCE)
def sin(op: Builder, node: Node) -> Value:
    """A polynomial of x, after x is reduced to [-pi, pi]."""
    return _sin(op, node.inputs[0])


@rule("Cos", tolerance=TOLERANCE)
def cos(op: Builder, node: Node) -> Value:
    """1 - 2 sin(x/2)^2, with a polynomial for the sine"""
    half = _sin(op, node.inputs[0] * 0.5)
    return half * half * -2 + 1


def _sin(op: Builder, x: Value) -> Value:
    periods = op.Floor(x * (1 / math.tau) + 0.5)
    angle = x - periods * PERIOD - periods * (math.tau - PERIOD)
    return angle * polynomial(angle * angle, SIN)


@rule("Tan")
def tan(op: Builder, node: Node) -> Value:
    """sin(x) / cos(x)"""
    (x,) = node.inputs
    return op.Sin(x) / op.Cos(x)


@rule("Atan", tolerance=TOLERANCE)
def atan(op: Builder, node: Node) -> Value:
    """2 atan(x / (1 + sqrt(1 + x^2))), where the argument is within 1 and a polynomial will do"""
    return _small_atan(_half_angle(op, node.inputs[0]), times=2)


@rule("Asin", tolerance=TOLERANCE)
def asin(op: Builder, node: Node) -> Value:
    """2 atan(x / (1 + sqrt(1 - x^2))), with a polynomial for the arc tangent"""
    (x,) = node.inputs
    return _small_atan(x / (op.Sqrt((1 - x) * (x + 1)) + 1), times=2)


@rule("Acos", tolerance=TOLERANCE)
def acos(op: Builder, node: Node) -> Value:
    """4 atan(sqrt(1 - x) / (sqrt(1 + x) + sqrt(2))), with a polynomial for the arc tangent"""
    (x,) = node.inputs
    return _small_atan(op.Sqrt(1 - x) / (op.Sqrt(x + 1) + math.sqrt(2)), times=4)


def _small_atan(x: Value, times: int) -> Value:
    return x * polynomial(x * x, [times * coefficient for coefficient in ATAN])


def _half_angle(op: Builder, x: Value) -> Value:
    """x / (1 + sqrt(1 + x^2)), with all terms divided by 1 + |x| so that no square overflows."""
    x = op.Clip(x, -FLOAT16_MAX, FLOAT16_MAX)
    rise = x / (op.Abs(x) + 1)
    run = 1 - op.Abs(rise)
    return rise / (run + op.Sqrt(rise * rise + run * run))


@rule("Tanh", needs_float=True)
def tanh_as_sigmoid(op: Builder, node: Node) -> Value:
    """2 * sigmoid(2x) - 1"""
    return op.Sigmoid(node.inputs[0] * 2) * 2 - 1


@rule("Cosh")
def cosh(op: Builder, node: Node) -> Value:
    """exp(x) / 2 + exp(-x) / 2, halved in the exponent so that it overflows no sooner than the result"""
    (x,) = node.inputs
    return op.Exp(x - math.log(2)) + op.Exp(-x - math.log(2))


@rule("Sinh")
def sinh(op: Builder, node: Node) -> Value:
    """tanh(x) * cosh(x), in which nothing cancels near 0"""
    (x,) = node.inputs
    return op.Tanh(x) * cosh(op, node)


@rule("Asinh")
def asinh(op: Builder, node: Node) -> Value:
    """log(1 + r) for x > 0 and -log(1 - r) for x < 0, where r = x + x |x| / (1 + sqrt(1 + x^2))"""
    (x,) = node.inputs
    r = x * (op.Abs(_half_angle(op, x)) + 1)
    return op.Log((op.Relu(r) + 1) / (op.Relu(-r) + 1))


@rule("Acosh")
def acosh(op: Builder, node: Node) -> Value:
    """log(x + sqrt(x - 1) * sqrt(x + 1))"""
    (x,) = node.inputs
    return op.Log(x + op.Sqrt(x - 1) * op.Sqrt(x + 1))


@rule("Atanh")
def atanh(op: Builder, node: Node) -> Value:
    """log((1 + x) / (1 - x)) / 2"""
    (x,) = node.inputs
    return op.Log((x + 1) / (1 - x)) * 0.5
