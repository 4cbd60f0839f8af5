"""Keep work in integers where it needs every digit of a whole number that float16 would round."""

from __future__ import annotations

import contextlib
import math

import numpy as np

import rkpatch
from rkpatch import Builder, CannotRun, Decline, Job, Node, Stage, Value, graph_pass, require
from rkpatch_ops.float16.rounded_casts import integer_casts, largest_number
from rkpatch_ops.float16.survey import Survey, runs_in_float16
from rkpatch_ops.helpers.numeric import FLOAT16_MAX_INTEGER, cast, is_float, uniform

# Whole numbers give whole numbers: in the first input, or in all of the listed ones.
CLOSED = {
    **dict.fromkeys(rkpatch.RESHAPES | {"Expand", "Gather", "Identity", "Slice", "Tile", "Transpose"}, slice(1)),
    **dict.fromkeys(("Abs", "Neg", "ReduceMax", "ReduceMin", "ReduceSum"), slice(1)),
    **dict.fromkeys(("Add", "Concat", "Max", "Min", "Mod", "Mul", "Sub"), slice(None)),
    "Where": slice(1, 3),
}
DIFFERENCES = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sub"}
RANKINGS = {"ArgMax", "ArgMin", "TopK"}
ROUNDINGS = {"Ceil", "Floor"}
ARITHMETIC = {*CLOSED, *DIFFERENCES, *RANKINGS, *ROUNDINGS, "Cast", "Div"}


@graph_pass(Stage.SIMPLIFY)
def keep_integers(job: Job) -> bool:
    """Compare, subtract and divide whole numbers above 2048 as integers, since float16 would round them."""
    if not runs_in_float16(job):
        return False
    graph, has_changed = job.graph, False
    casts = [node.output for node in integer_casts(graph)]
    for node in rkpatch.downstream((node for node in graph.nodes if node.kind in ARITHMETIC), casts):
        with contextlib.suppress(Decline, CannotRun, RecursionError), Builder(graph, node).active() as op:
            operands = _exact_operands(node)
            require(_may_round([rkpatch.bounds(x).magnitude for x in operands]), "float16 holds its numbers")
            results = _IntegerForms(op).of_node(node)
            require(_may_round([largest_number(job, Survey(job), x) for x in operands]), "the samples are small")
            rkpatch.replace(node, [cast(op, new, old.dtype) for new, old in zip(results, node.outputs)], op)
            job.report.notes.append(f"{node.origin} works on integers, which float16 would round")
            has_changed = True
    return has_changed


def _exact_operands(node: Node) -> list[Value]:
    """The floats of which the node needs every digit, if all of them are large."""
    require(node.is_linked and is_float(node.inputs[0]), "it does not work on floats")
    if node.op in DIFFERENCES or (node.op == "Add" and any(x.is_constant and x.values.min() < 0 for x in node.inputs)):
        return list(node.inputs)
    if node.op in RANKINGS or node.op == "Mod":
        return node.inputs[:1]
    require(_rounds(node), "a small relative error does it no harm")
    return [_as_fraction(node.inputs[0])[0]]


def _may_round(sizes: list[float]) -> bool:
    """A difference from a much smaller number keeps its relative error."""
    return max(sizes) > FLOAT16_MAX_INTEGER and min(sizes) > FLOAT16_MAX_INTEGER / 2


def _rounds(node: Node) -> bool:
    return node.op in ROUNDINGS or (node.op == "Cast" and node.output.dtype.kind in "iu")


def _as_fraction(value: Value) -> tuple[Value, int]:
    """A dividend and a whole divisor. A factor stands for a divisor only if both are exact."""
    node = value.producer
    if node and node.kind in ("Div", "Mul"):
        x, k = node.inputs[::-1] if node.op == "Mul" and node.inputs[0].is_constant else node.inputs
        if (number := uniform(k) or 0) > 0 and x.shape == value.shape:
            divisor = float(number if node.op == "Div" else 1 / number)
            if divisor.is_integer() and (node.op == "Div" or math.log2(divisor).is_integer()):
                return x, int(divisor)
    return value, 1


class _IntegerForms:
    """Builds floats again as int64, from the integers that they were cast from."""

    def __init__(self, op: Builder) -> None:
        self._op = op
        self._built: dict[Value, Value] = {}

    def of(self, value: Value) -> Value:
        if not is_float(value):
            return cast(self._op, value, np.int64)
        if value.is_constant:
            proved = rkpatch.bounds(value)
            require(proved.is_whole and proved.is_finite and proved.is_bounded, f"{value.name} is no whole number")
            return self._op.constant(value.values, np.int64)
        if value not in self._built:
            self._built |= zip(value.node.outputs, self.of_node(value.node))
        return self._built[value]

    def of_node(self, node: Node) -> list[Value]:
        require(node.kind in ARITHMETIC - {"Div"}, f"{node.op} may give fractions")
        if _rounds(node):
            return [self._rounded(node.op, *_as_fraction(node.inputs[0]))]
        if node.op == "Cast":
            require(node.output.dtype.itemsize >= 4, "it rounds by itself")
            return [self.of(node.inputs[0])]
        numbers = range(len(node.inputs))[CLOSED.get(node.op, slice(1 if node.op in RANKINGS else None))]
        return self._op.like_all(node, *(self.of(x) if index in numbers else x for index, x in enumerate(node.inputs)))

    def _rounded(self, rounding: str, dividend: Value, divisor: int) -> Value:
        """The Div of integers rounds towards zero, as a Cast does."""
        op, x = self._op, self.of(dividend)
        if divisor == 1:
            return x
        if rounding == "Ceil":
            x = op.Add(x, divisor - 1)
        if rounding != "Cast" and rkpatch.bounds(dividend).low < 0:
            x = op.Sub(x, op.Mod(x, divisor))
        return op.Div(x, divisor)
