"""Carry values that float16 cannot hold as `stored * 2**exponent`, through operators whose algebra allows it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rkpatch import Builder, Decline, Node, Value, require
from rkpatch_ops.helpers.numeric import FLOAT16_TINY

SCALED_PEAK = 2.0**14  # a rescaled tensor peaks below this, which leaves room for inputs beyond the dataset
STEP = 12  # a factor of 2**12 is itself safe in float16

# f(s * x) = s * f(x) for s > 0, in the first input, or in all of the listed ones.
HOMOGENEOUS: dict[str, slice] = {
    **dict.fromkeys(
        (
            "Abs", "AveragePool", "CumSum", "Expand", "Flatten", "Gather", "GlobalAveragePool", "GlobalMaxPool",
            "Identity", "LeakyRelu", "MaxPool", "Neg", "PRelu", "ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean",
            "ReduceMin", "ReduceSum", "Relu", "Reshape", "Resize", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze",
        ),
        slice(1),
    ),
    **dict.fromkeys(("Add", "Clip", "Concat", "Max", "Mean", "Min", "Sub", "Sum"), slice(None)),
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "Pad"), slice(0, 3, 2)),  # the data, and the bias or the filler
    "Where": slice(1, 3),
}  # fmt: skip
COMPARISONS = {"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
NORMALIZATIONS = {"LayerNormalization", "InstanceNormalization", "RMSNormalization"}


class Scaled(NamedTuple):
    stored: Value
    exponent: float = 0


def peak(value: Value) -> float:
    """The largest finite magnitude of a constant, or the largest measured one of any other value."""
    if value.is_constant and value.dtype.kind == "f":
        size = np.abs(value.values)
        return float(size.max(initial=0, where=np.isfinite(size)))
    return max(map(abs, value.range or (0,)))


def least_exponent(value: Value) -> int:
    return math.ceil(math.log2(peak(value) / SCALED_PEAK)) if SCALED_PEAK < peak(value) < math.inf else 0


def at(op: Builder, x: Scaled, exponent: float) -> Value:
    """What is stored for `x` under another exponent."""
    value, shift = x.stored, x.exponent - exponent
    while value and shift:
        step = shift if value.is_constant else max(-STEP, min(shift, STEP))
        value, shift = op.Mul(value, 2.0**step), shift - step
    return value


def rescaled(op: Builder, node: Node, operands: list[Scaled], least: int) -> Scaled:
    """The node's output from scaled operands, under an exponent of at least `least`."""
    require(len(node.writes) == 1 and not node.domain, f"{node.op} cannot be rescaled")
    a, b = (*operands, operands[0])[:2]
    if node.op in HOMOGENEOUS or node.op in COMPARISONS:
        indices = range(len(operands))[HOMOGENEOUS.get(node.op, slice(None))]
        require(
            not any(x.exponent for index, x in enumerate(operands) if index not in indices), "its weights are too large"
        )
        require(
            node.op not in ("Clip", "Pad") or not node.attrs.keys() & {"min", "max", "value"}, "its opset is too old"
        )
        exponent = max(least, *(operands[index].exponent for index in indices))
        inputs = [at(op, x, exponent) if index in indices else x.stored for index, x in enumerate(operands)]
        if node.op in ("Add", "Clip", "Max"):
            inputs = [_kept_from_zero(op, value) for value in inputs]
        return Scaled(op.like(node, *inputs), 0 if node.op in COMPARISONS else exponent)
    if node.op in ("Pow", "Sqrt", "ReduceSumSquare") or (node.op == "Mul" and a == b):
        power = node.inputs[1].values.item() if node.op == "Pow" and node.inputs[1].size == 1 else 0
        power = {"Pow": power, "Sqrt": 0.5}.get(node.op, 2)
        require(power > 0, "its power is not one positive number")
        exponent = max(a.exponent, math.ceil(least / power))
        base = at(op, a, exponent)
        inputs = [base, base] if node.op == "Mul" else [base]
        return Scaled(op.like(node, *inputs), exponent * power)
    if node.op in ("Mul", "MatMul", "Div"):
        sign = -1 if node.op == "Div" else 1
        lack = max(least - a.exponent - sign * b.exponent, 0)
        on_second = sign > 0 and peak(node.inputs[1]) / 2**b.exponent > peak(node.inputs[0]) / 2**a.exponent
        first, second = (a.exponent, b.exponent + lack) if on_second else (a.exponent + lack, b.exponent)
        return Scaled(op.like(node, at(op, a, first), at(op, b, second)), first + sign * second)
    if node.op == "Log":
        return Scaled(op.Add(op.Log(a.stored), a.exponent * math.log(2)))
    if node.op == "Exp" and not a.exponent:
        return Scaled(op.Exp(op.Sub(a.stored, least * math.log(2))), least)
    if node.op in NORMALIZATIONS:
        return Scaled(op.like(node, a.stored, epsilon=max(node.arg("epsilon") / 4**a.exponent, FLOAT16_TINY)))
    raise Decline(f"{node.op} cannot be rescaled")


def _kept_from_zero(op: Builder, value: Value) -> Value:
    """An epsilon that is scaled down to nothing would turn an input of zeros into NaN."""
    if value.is_constant and value.size == 1 and 0 < value.values.item() < FLOAT16_TINY:
        return op.constant(np.full(value.shape, FLOAT16_TINY), value.dtype)
    return value
