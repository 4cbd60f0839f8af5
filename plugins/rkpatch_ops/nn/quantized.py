"""Quantized operators, back to float32. An NPU's own compiler quantizes them again, with static scales."""

from __future__ import annotations

from typing import Any

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.contrib_nodes import MICROSOFT, operands
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.numeric import cast

ROUNDED_INPUT = 0.05  # what it costs, on noise, that the original rounds its input to 8 bits
ONE_STEP = 2 / 255  # float32 may round a result to the next integer

# What ONNX Runtime's quantizer writes. Before version 1.8 it rounded the bias too, and added it to the integers.
INPUT, WEIGHTS = "DynamicQuantizeLinear(x)", "DynamicQuantizeLinear(w)"
PRODUCT = f"product := (ConvInteger | MatMulInteger)({INPUT}, _, {INPUT}, ...)"
SCALE = f"Mul({INPUT}, scale)"
BIAS = f"Cast((Floor | Round)(Div(bias, {SCALE})))"


def _broadcastable(op: Builder, x: Value, axis: int, like: Value) -> Value:
    """A scale or a zero point, shaped to broadcast along one axis of `like`."""
    if x.size == 1:
        return reshape(op, x, [])
    return reshape(op, x, [x.size] + [1] * (like.rank - 1 - axis % like.rank)) if x.rank == 1 else x


def _float(op: Builder, x: Value) -> Value:
    if x.is_constant:  # NumPy knows more types than ONNX Runtime's Cast
        return op.constant(x.values.astype(np.float32))
    return cast(op, x, np.float32)


def _real(op: Builder, q: Value, scale: Value, zero: Value | None, axis: int) -> Value:
    """(q - zero) * scale"""
    steps = _float(op, q) - _broadcastable(op, _float(op, zero), axis, q) if zero else _float(op, q)
    return steps * _broadcastable(op, _float(op, scale), axis, q)


def _varies_only_along(x: Value, axis: int) -> bool:
    """`axis` counts from the end, as broadcasting does."""
    return x.size == 1 or (x.rank >= -axis and x.size == x.shape[axis])


@rule(
    f"Mul(Cast({PRODUCT}), {SCALE})",
    f"Mul(Cast(Add({PRODUCT}, {BIAS})), {SCALE})",
    f"Mul(Cast(Add({PRODUCT}, shaped := Reshape({BIAS}, _))), {SCALE})",
    tolerance=ROUNDED_INPUT,
    dequantizes=True,
)
def dynamic_product_in_float(
    op: Builder,
    node: Node,
    x: Value,
    product: Value,
    scale: Value,
    bias: Value | None = None,
    shaped: Value | None = None,
) -> Value:
    """x @ ((w - zero) * scale) + bias, or the same convolution, without the rounding of x."""
    integer = product.node
    _, weights, _, zero = operands(integer, 4)
    is_conv = integer.op == "ConvInteger"
    channels, weights_axis = (1 - product.rank, 0) if is_conv else (-1, -1)

    def is_per_channel(value: Value) -> bool:
        fits = weights.rank > 1 and value.rank <= product.rank and value.size in (1, weights.shape[weights_axis])
        return fits and _varies_only_along(value, channels)

    if bias and shaped:  # the Reshape may move the bias away from the scale that it was divided by
        is_uniform = scale.size == 1
        bias = reshape(op, bias, shaped.shape) if is_uniform else reshape(op, bias / scale, shaped.shape) * scale
    folded = reshape(op, scale, [scale.size]) if is_per_channel(scale) else op.constant(1.0)
    real = _real(op, weights, folded, zero, weights_axis)
    if is_conv and bias and is_per_channel(scale) and is_per_channel(bias):
        return op.Conv(x, real, op.Expand(reshape(op, bias, [bias.size]), weights.shape[:1]), **integer.attrs)
    y = op.Conv(x, real, **integer.attrs) if is_conv else x @ real
    y = y if is_per_channel(scale) else y * scale
    return y + bias if bias else y


@rule("DynamicQuantizeMatMul", domain=MICROSOFT, tolerance=ROUNDED_INPUT, dequantizes=True)
def dynamic_matmul_in_float(op: Builder, node: Node) -> Value:
    """x @ ((w - zero) * scale) + bias, without the rounding of x."""
    x, weights, scale, zero, bias = operands(node, 5)
    y = x @ _real(op, weights, scale, zero, -1)
    return y + bias if bias else y


@rule(
    f"MatMulIntegerToFloat({INPUT}, {WEIGHTS}, {INPUT}, {WEIGHTS}, {INPUT}, {WEIGHTS}, ...)",
    f"MatMulIntegerToFloat({INPUT}, _, {INPUT}, _, {INPUT}, ...)",
    domain=MICROSOFT,
    tolerance=ROUNDED_INPUT,
    dequantizes=True,
)
def fused_product_in_float(op: Builder, node: Node, x: Value, w: Value | None = None) -> Value:
    """x @ ((w - zero) * scale) + bias, without the rounding of x."""
    _, weights, _, scale, _, zero, bias = operands(node, 7)
    y = x @ (w or _real(op, weights, scale, zero, -1))
    return y + bias if bias else y


@rule("DynamicQuantizeLSTM", domain=MICROSOFT, tolerance=ROUNDED_INPUT, dequantizes=True)
def dynamic_lstm_in_float(op: Builder, node: Node) -> list[Value]:
    """An LSTM with the weights (w - zero) * scale, without the rounding of its input and state."""
    x, w, r, *others, w_scale, w_zero, r_scale, r_zero = operands(node, 12)

    def real(weights: Value, scale: Value, zero: Value) -> Value:
        shape = [weights.shape[0], 1, -1]  # for each direction, or for each of its columns
        return op.Transpose(_real(op, weights, op.Reshape(scale, shape), op.Reshape(zero, shape), 0), perm=[0, 2, 1])

    wanted = [bool(value) for value in node.outputs]
    return op.LSTM(x, real(w, w_scale, w_zero), real(r, r_scale, r_zero), *others, outputs=wanted, **node.attrs)


@rule("MatMulNBits", domain=MICROSOFT, tolerance=ROUNDED_INPUT, dequantizes=True)
def packed_matmul_in_float(op: Builder, node: Node) -> Value:
    """x @ w + bias, with w unpacked from its blocks of 2, 4 or 8 bits."""
    x, packed, scales, zeros, groups, bias = operands(node, 6)
    depth, width, bits, block = node.arg("K"), node.arg("N"), node.arg("bits", 4), node.arg("block_size")
    require(8 % bits == 0, f"values of {bits} bits cross byte boundaries")

    def unpack(array: np.ndarray) -> np.ndarray:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        return ((array.reshape(width, -1, 1) >> shifts) & (2**bits - 1)).reshape(width, -1)

    group = groups.values[:depth] if groups else np.arange(depth) // block
    zero: Any = 2 ** (bits - 1)
    if zeros:
        zero = (unpack(zeros.values) if zeros.dtype == np.uint8 else zeros.values.reshape(width, -1))[:, group]
    weights = (unpack(packed.values)[:, :depth].astype(np.float32) - zero) * scales.values.reshape(width, -1)[:, group]
    y = x @ np.ascontiguousarray(weights.T)
    return y + bias if bias else y


@rule("DequantizeLinear(rows := Gather(table, indices), scale, ...)")
def embedding_in_float(op: Builder, node: Node, rows: Value, table: Value, indices: Value, scale: Value) -> Value:
    """A Gather from the table (q - zero) * scale."""
    require(table.is_constant and scale.size == 1, "it is not a lookup in a table with one scale")
    require(node.output.dtype == np.float32, "the result is not float32")
    return op.like(rows.node, _real(op, table, scale, operands(node, 3)[2], 0), indices)


def _per_element(op: Builder, node: Node) -> tuple[Value, Value | None]:
    """The scale and zero point of a QuantizeLinear or DequantizeLinear, in float32 and shaped to broadcast."""
    x, axis, block = node.inputs[0], node.arg("axis", 1), node.arg("block_size", 0)

    def spread(value: Value) -> Value:
        value = _float(op, value)
        if block:
            return op.Gather(value, np.arange(x.shape[axis]) // block, axis=axis)
        return _broadcastable(op, value, axis, x)

    _, scale, zero = operands(node, 3)
    return spread(scale), zero and spread(zero)


@rule("DequantizeLinear")
def dequantize(op: Builder, node: Node) -> Value:
    """(q - zero) * scale"""
    scale, zero = _per_element(op, node)
    steps = _float(op, node.inputs[0])
    return cast(op, (steps - zero if zero else steps) * scale, node.output.dtype)


@rule("QuantizeLinear")
def quantize(op: Builder, node: Node) -> Value:
    """clip(round(x / scale) + zero), cast to the integer type."""
    x, dtype = node.inputs[0], node.output.dtype
    require(dtype.kind in "iu" and x.dtype == np.float32, f"it rounds {x.dtype} to {dtype}")
    scale, zero = _per_element(op, node)
    steps, limits = op.Round(x / scale), np.iinfo(dtype)
    return op.Cast(op.Clip(steps + zero if zero else steps, limits.min, limits.max), to=dtype)


def _dequantized(op: Builder, q: Value, scale: Value, zero: Value | None, axis: int = 1) -> Value:
    if scale.size == 1 and (not zero or zero.size == 1):
        return op.DequantizeLinear(q, reshape(op, scale, []), zero and reshape(op, zero, []))
    if scale.rank > 1 or (zero and zero.rank > 1):  # they differ between the matrices of a batch too
        return _real(op, q, scale, zero, axis)
    length = [q.shape[axis]]
    return op.DequantizeLinear(q, op.Expand(scale, length), zero and op.Expand(zero, length), axis=axis % q.rank)


def _requantized(op: Builder, node: Node, y: Value, scale: Value, zero: Value | None) -> Value:
    zero = zero or op.constant(0, node.inputs[0].dtype)
    return op.QuantizeLinear(y, reshape(op, scale, []), reshape(op, zero, []))


def _integer_bias(op: Builder, bias: Value, x_scale: Value, w_scale: Value) -> Value:
    scale = x_scale * w_scale
    bias = op.Expand(bias, np.broadcast_shapes(bias.shape, scale.shape)) if scale.size > 1 else bias
    return _dequantized(op, bias, scale, op.constant(0, np.int32), -1)


@rule("QLinearConv", "QLinearMatMul", tolerance=ONE_STEP, dequantizes=True)
def qlinear_product_as_qdq(op: Builder, node: Node) -> Value:
    """quantize(f(dequantize(x), dequantize(w)))"""
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = operands(node, 9)
    require(x_scale.size == x_zero.size == scale.size == zero.size == 1, "it has scales for each row")
    require(scale.dtype == np.float32, "its scales are not float32")
    x = _dequantized(op, x, x_scale, x_zero)
    if node.op == "QLinearMatMul":
        return _requantized(op, node, x @ _dequantized(op, w, w_scale, w_zero, -1), scale, zero)
    kernel = _dequantized(op, w, w_scale, w_zero, 0)
    y = op.Conv(x, kernel, bias and _integer_bias(op, bias, x_scale, w_scale), **node.attrs)
    return _requantized(op, node, y, scale, zero)


@rule("QGemm", domain=MICROSOFT, tolerance=ONE_STEP, dequantizes=True)
def qgemm_as_qdq(op: Builder, node: Node) -> Value:
    """quantize(gemm(dequantize(x), dequantize(w), dequantize(bias)))"""
    x, x_scale, x_zero, w, w_scale, w_zero, bias, scale, zero = operands(node, 9)
    x, w = _dequantized(op, x, x_scale, x_zero), _dequantized(op, w, w_scale, w_zero, 1 - node.arg("transB", 0))
    y = op.Gemm(x, w, bias and _integer_bias(op, bias, x_scale, w_scale), beta=node.arg("alpha"), **node.attrs)
    return _requantized(op, node, y, scale, zero) if scale else y


@rule(
    *(f"QLinear{name}" for name in ("Add", "AveragePool", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid")),
    "QLinearSoftmax",
    "QLinearConcat",
    domain=MICROSOFT,
    tolerance=ONE_STEP,
    dequantizes=True,
)
def qlinear_as_qdq(op: Builder, node: Node) -> Value:
    """quantize(f(dequantize(x), ...))"""
    name, attrs = node.op.removeprefix("QLinear"), dict(node.attrs)
    require(not attrs.pop("channels_last", 0), "its channels come last")
    if name == "Concat":
        scale, zero, *triples = node.inputs
    else:
        *triples, scale, zero = operands(node, 8 if name in ("Add", "Mul") else 5)
    inputs = [_dequantized(op, *triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _requantized(op, node, op.at(attrs.pop("opset", 13)).call(name, *inputs, **attrs), scale, zero)
