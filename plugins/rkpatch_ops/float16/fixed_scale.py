"""Carry values that float16 cannot hold as `stored * 2**exponent`, through operators whose algebra allows it."""

from __future__ import annotations

import contextlib
import math
from typing import NamedTuple

import rkpatch
from rkpatch import Builder, Decline, Graph, Node, Pattern, Value, require
from rkpatch_ops.float16.survey import overflowing_nodes, overflows, peak
from rkpatch_ops.helpers.numeric import uniform
from rkpatch_ops.nn.normalization import SPREAD, SQUARES

SCALED_PEAK = 2.0**14  # a rescaled tensor peaks below this, which leaves room for inputs beyond the dataset
SMALLEST_WEIGHT = 2.0**-4  # the peak down to which a constant is scaled by choice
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
WRITTEN_OUT_NORMALIZATIONS = [
    Pattern(f"Div(d := {deviation}, {SPREAD.format('square := ' + square.format('d'))})")
    for deviation in ("Sub(x, ReduceMean(x, ...))", "(x := _)")
    for square in SQUARES
]


class Scaled(NamedTuple):
    stored: Value
    exponent: float = 0


def scale_normalizations(graph: Graph) -> bool:
    """Scale the input of each written-out normalization down, and its epsilon too. Its result stays the same."""
    has_changed = False
    for node in graph.nodes:
        match = next(filter(None, (pattern.at(node) for pattern in WRITTEN_OUT_NORMALIZATIONS)), None)
        if match is None or not overflows(match.names["square"]) or not match.names["epsilon"].is_constant:
            continue
        x, epsilon, inner = match.names["x"], match.names["epsilon"], match.nodes[1:]
        if any(other.output.is_output or not set(other.output.readers) <= set(match.nodes) for other in inner):
            continue
        op, exponent = Builder(graph, node), math.ceil(least_exponent(match.names["square"]) / 2)
        rkpatch.redirect(x, at(op, Scaled(x), exponent), match.nodes)
        rkpatch.redirect(epsilon, at(op, Scaled(epsilon), 2 * exponent), match.nodes)
        has_changed = True
    graph.sort()
    return has_changed


def scale_tensors(graph: Graph) -> bool:
    """Compute a scaled copy of each value that overflows. Where values are small again, nodes read the copies."""
    copies: dict[Value, Scaled] = {}
    has_changed = False
    for node in overflowing_nodes(graph):
        with contextlib.suppress(Decline), Builder(graph, node).active() as op:
            for weight in filter(lambda value: value.is_constant and overflows(value), node.reads):
                copies[weight] = Scaled(at(op, Scaled(weight), least_exponent(weight)), least_exponent(weight))
            require(all(value in copies for value in filter(overflows, node.reads)), "an input overflows")
            output = node.output
            least = least_exponent(output) if overflows(output) else 0
            result = rescaled(op, node, [copies.get(value, Scaled(value)) for value in node.inputs], least)
            if overflows(output):
                copies[output] = result
            else:
                rkpatch.replace(node, at(op, result, 0), op)
                has_changed = True
    graph.sort()
    return has_changed


def least_exponent(value: Value) -> int:
    return math.ceil(math.log2(peak(value) / SCALED_PEAK)) if SCALED_PEAK < peak(value) < math.inf else 0


def at(op: Builder, x: Scaled, exponent: float) -> Value:
    """What is stored for `x` under another exponent."""
    value, shift = x.stored, x.exponent - exponent
    while value and shift:
        step = shift if value.is_constant else max(-STEP, min(shift, STEP))
        value, shift = _product(op, value, 2.0**step), shift - step
    return value


def _product(op: Builder, x: Value, factor: float) -> Value:
    """x * factor. Nodes that scale the same tensor alike share one Mul."""
    products = (node for node in x.readers if node.kind == "Mul" and node.inputs[0] is x and not x.is_constant)
    same = (node.output for node in products if node.inputs[1].known_shape == () and uniform(node.inputs[1]) == factor)
    return next(same, None) or op.Mul(x, factor)


def _room(value: Value, x: Scaled, lack: float) -> tuple[bool, float]:
    """How well a factor bears being scaled down. A large constant does best, since it is never quiet."""
    size = peak(value) / 2 ** (x.exponent + lack)
    return value.is_constant and size >= SMALLEST_WEIGHT, size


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
        return Scaled(op.like(node, *inputs), 0 if node.op in COMPARISONS else exponent)
    if node.op in ("Pow", "Sqrt", "ReduceSumSquare") or (node.op == "Mul" and a == b):
        power = node.inputs[1].values.item() if node.op == "Pow" and node.inputs[1].size == 1 else 0
        power = {"Pow": power, "Sqrt": 0.5}.get(node.op, 2)
        require(power > 0 or (power < 0 and not least), "its power is not one number, or its result is too large")
        exponent = max(a.exponent, math.ceil(least / power))
        base = at(op, a, exponent)
        inputs = [base, base] if node.op == "Mul" else [base]
        return Scaled(op.like(node, *inputs), exponent * power)
    if node.op in ("Mul", "MatMul", "Div"):
        sign = -1 if node.op == "Div" else 1
        lack = max(least - a.exponent - sign * b.exponent, 0)
        on_second = sign > 0 and _room(node.inputs[1], b, lack) > _room(node.inputs[0], a, lack)
        first, second = (a.exponent, b.exponent + lack) if on_second else (a.exponent + lack, b.exponent)
        return Scaled(op.like(node, at(op, a, first), at(op, b, second)), first + sign * second)
    if node.op == "Log":
        return Scaled(op.Add(op.Log(a.stored), a.exponent * math.log(2)))
    if node.op == "Exp" and not a.exponent:
        return Scaled(op.Exp(op.Sub(a.stored, least * math.log(2))), least)
    if node.op in NORMALIZATIONS:
        return Scaled(op.like(node, a.stored, epsilon=node.arg("epsilon") / 4**a.exponent))
    raise Decline(f"{node.op} cannot be rescaled")
