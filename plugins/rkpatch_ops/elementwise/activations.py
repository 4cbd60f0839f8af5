"""Activation functions."""

from __future__ import annotations

import functools
import math

from rkpatch import Builder, Node, Value, bounds, require, rule
from rkpatch_ops.helpers.numeric import cast, is_float, polynomial, scaled

# A minimax fit of atanh(erf(x)) / x in x^2, up to where erf is 1 in float32. Its relative error is 6e-5.
ERF, ERF_END = (1.12831393, 0.10364078, -0.00161515), 4.0

GATES = [f"Add(Erf({argument}), 1)" for argument in ("Div(x, 1.41421)", "Mul(x, 0.707107)")]
GELUS = ("Mul(Mul(x, {}), 0.5)", "Mul(Mul({}, 0.5), x)", "Mul(Mul(x, 0.5), {})", "Div(Mul(x, {}), 2)")


@rule("Relu")
def relu(op: Builder, node: Node) -> Value:
    """max(x, 0)"""
    return op.Max(node.inputs[0], 0)


@rule("LeakyRelu", "PRelu")
def leaky_relu(op: Builder, node: Node) -> Value:
    """relu(x) - slope * relu(-x)"""
    x = node.inputs[0]
    slope = node.inputs[1] if node.op == "PRelu" else node.arg("alpha")
    require(node.opset >= 7 or node.op == "LeakyRelu", "before opset 7 the slope does not broadcast")
    return op.Relu(x) + op.Relu(-x) * -slope


@rule("Clip")
def clip(op: Builder, node: Node) -> Value:
    """min(max(x, low), high)"""
    x = node.inputs[0]
    for name, limit in (("min", op.Max), ("max", op.Min)):
        bound = node.input(name) or node.attrs.get(name)
        x = x if bound is None else limit(x, bound)
    return x


@rule("ThresholdedRelu")
def thresholded_relu(op: Builder, node: Node) -> Value:
    """x * (x > alpha), with x clipped so that -infinity gives 0"""
    (x,), alpha = node.inputs, node.arg("alpha")
    if bounds(x).may_be_nan:
        return op.Where(op.Greater(x, alpha), x, 0)
    return op.Clip(x, alpha) * cast(op, op.Greater(x, alpha), x.dtype)


@rule("Shrink")
def shrink(op: Builder, node: Node) -> Value:
    """x - bias * sign(x) where |x| > lambda, else 0"""
    (x,), bias, threshold = node.inputs, node.arg("bias"), node.arg("lambd")
    require(is_float(x) and threshold >= 0, "it needs floats, and a lambd that is not negative")
    if bounds(x).may_be_nan:  # it gives 0 for that
        return op.Where(op.Greater(x, threshold), x - bias, op.Where(op.Less(x, -threshold), x + bias, 0))
    if threshold == 0:
        return x - op.Sign(x) * bias if bias else x
    if bias == threshold:
        return x - op.Clip(x, -threshold, threshold)
    kept = op.ThresholdedRelu(x, alpha=threshold) - op.ThresholdedRelu(-x, alpha=threshold)
    return kept - op.Clip(kept, -threshold, threshold) * (bias / threshold) if bias else kept


@rule("Elu")
def elu(op: Builder, node: Node) -> Value:
    """relu(x) + alpha * (exp(min(x, 0)) - 1)"""
    (x,) = node.inputs
    return op.Relu(x) + scaled(op.Exp(-op.Relu(-x)) - 1, node.arg("alpha"))


@rule("Selu")
def selu(op: Builder, node: Node) -> Value:
    """gamma * elu(x, alpha)"""
    return op.Elu(node.inputs[0], alpha=node.arg("alpha")) * node.arg("gamma")


@rule("Celu")
def celu(op: Builder, node: Node) -> Value:
    """alpha * elu(x / alpha)"""
    (x,), alpha = node.inputs, node.arg("alpha")
    require(alpha > 0, "alpha is not positive")
    return scaled(op.Elu(scaled(x, 1 / alpha)), alpha)


@rule("HardSigmoid")
def hard_sigmoid(op: Builder, node: Node) -> Value:
    """clip(alpha * x + beta, 0, 1)"""
    return op.Clip(node.inputs[0] * node.arg("alpha") + node.arg("beta"), 0, 1)


@rule("HardSwish")
def hard_swish(op: Builder, node: Node) -> Value:
    """x * hardsigmoid(x), with a slope of 1/6"""
    (x,) = node.inputs
    return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@rule("Softsign")
def softsign(op: Builder, node: Node) -> Value:
    """x / (1 + |x|)"""
    (x,) = node.inputs
    return x / (op.Abs(x) + 1)


@rule("Softplus")
def softplus(op: Builder, node: Node) -> Value:
    """relu(x) + log(1 + exp(-|x|)), which cannot overflow"""
    (x,) = node.inputs
    return op.Relu(x) + op.Log(op.Exp(-op.Abs(x)) + 1)


@rule("Mish")
def mish(op: Builder, node: Node) -> Value:
    """x * tanh(softplus(x))"""
    (x,) = node.inputs
    return x * op.Tanh(op.Softplus(x))


@rule("Swish", "SwiGLU")
def swish(op: Builder, node: Node) -> Value:
    """x * sigmoid(alpha * x), times the second input if there is one"""
    x, *linear = node.inputs
    return functools.reduce(op.Mul, linear, x * op.Sigmoid(scaled(x, node.arg("alpha"))))


@rule("Gelu", "GeGLU")
def gelu(op: Builder, node: Node) -> Value:
    """x * (1 + erf(x / sqrt(2))) / 2, or its tanh form if the node asks for that, times any second input"""
    x, *linear = node.inputs
    form = _tanh_gelu if node.arg("approximate") == "tanh" else _erf_gelu
    return functools.reduce(op.Mul, linear, form(op, x))


@rule(*(product.format(gate) for gate in GATES for product in GELUS))
def gelu_in_pytorch_order(op: Builder, node: Node, x: Value) -> Value:
    """A decomposed GELU, with its products in the one order that compilers fuse into a layer."""
    return _erf_gelu(op, x)


def _erf_gelu(op: Builder, x: Value) -> Value:
    return x * (op.Erf(x / math.sqrt(2)) + 1) * 0.5


def _tanh_gelu(op: Builder, x: Value) -> Value:
    return x * (op.Tanh(x * (x * x * 0.044715 + 1) * math.sqrt(2 / math.pi)) + 1) * 0.5


@rule("Erf", tolerance=2**-12)
def erf_as_tanh(op: Builder, node: Node) -> Value:
    """tanh(x * p(x^2)), for a polynomial p"""
    x = op.Clip(node.inputs[0], -ERF_END, ERF_END)
    return op.Tanh(x * polynomial(x * x, ERF))
