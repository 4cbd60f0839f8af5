"""The bounds of any tensor in a graph, worked out on demand."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from rkpatch.analysis import intervals, uses
from rkpatch.analysis.conditions import implied
from rkpatch.analysis.intervals import FINITE, UNKNOWN, Bounds
from rkpatch.analysis.operators import TRANSFERS, Lookup
from rkpatch.errors import Decline
from rkpatch.ir.nodes import Node, Value, upstream
from rkpatch.ir.op_kinds import ELEMENTWISE

GUARDED_DEPTH = 4  # nodes between a Where and the value that its condition tests
ALL_OUTPUTS = {"GRU", "LSTM", "RNN", "Split"}  # other operators' transfers speak only of the first


def bounds(value: Value) -> Bounds:
    """What is proved of a tensor's elements for every input. What cannot be proved counts as possible.

    It assumes that inputs, and sums and products of such values, stay within ±10¹⁸. A float input may be infinite
    only if the model can absorb that, as with a mask, and NaN only if the model tests it for NaN. A mask in
    `(1 - mask) * -10000` holds only 0 and 1.
    """
    if value.known_bounds is None:
        for node in upstream([value], _Analysed()):
            for output in node.writes:
                output.known_bounds = _of_result(node, output, bounds)
        value.known_bounds = value.known_bounds or value.assumed_bounds or _of_source(value)
    return value.known_bounds


class _Analysed:
    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and value.known_bounds is not None


def _of_source(value: Value) -> Bounds:
    if value.known_dtype is None or value.dtype.kind not in "biufV":
        return UNKNOWN
    if value.is_constant:
        return intervals.of_array(value.values)
    if uses.is_a_switch(value):
        return Bounds(0, 1, is_whole=True)
    if value.dtype.kind in "biu":
        return intervals.of_type(value.dtype)
    known = FINITE.clipped(-65504, 65504) if value.dtype.name == "float16" else FINITE
    if uses.may_be_a_mask(value):
        known = Bounds(high=known.high) if uses.only_hides_keys(value) else Bounds()
    return replace(known, may_be_nan=uses.is_tested_for_nan(value))


def _of_result(node: Node, output: Value, of: Lookup) -> Bounds:
    result = UNKNOWN
    with contextlib.suppress(Decline):  # a shape or an argument is not known
        if node.kind == "Where":
            condition, a, b = node.inputs
            result = _where(a, implied(condition, True, of), of) | _where(b, implied(condition, False, of), of)
        elif node.kind in TRANSFERS and (output is node.output or node.op in ALL_OUTPUTS):
            result = TRANSFERS[node.op](node, of)
    return intervals.stored_as(result, output.known_dtype)


def _where(value: Value, given: dict[Value, Bounds], of: Lookup, depth: int = GUARDED_DEPTH) -> Bounds:
    """The bounds of a Where's branch in the places where it is chosen, so that a guard counts."""
    node = value.producer
    if value in given or not given or not depth or node is None or node.kind not in ELEMENTWISE - {"Where"}:
        return given.get(value) or of(value)
    return _of_result(node, value, lambda x: _where(x, given, of, depth - 1))
