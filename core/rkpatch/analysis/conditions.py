"""What a condition proves of the values that it tests, in the places where it holds."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from rkpatch.analysis.intervals import Bounds
from rkpatch.analysis.operators import Lookup
from rkpatch.ir.nodes import Value

ORDERS = {"Greater": (1, True), "GreaterOrEqual": (1, False), "Less": (-1, True), "LessOrEqual": (-1, False)}


def implied(condition: Value, holds: bool, of: Lookup) -> dict[Value, Bounds]:
    """Narrower bounds, for the places where `condition` is `holds`."""
    node = condition.producer
    if node is None or node.domain:
        return {}
    if node.op == "Not":
        return implied(node.inputs[0], not holds, of)
    if node.op == ("And" if holds else "Or"):
        first = implied(node.inputs[0], holds, of)
        return first | implied(node.inputs[1], holds, lambda x: first.get(x) or of(x))
    if (node.op == "IsNaN" and not holds) or (node.op == "Equal" and holds):
        return {x: replace(of(x), may_be_nan=False) for x in node.inputs}
    if node.op not in ORDERS:
        return {}
    direction, is_strict = ORDERS[node.op]
    larger, smaller = node.inputs[:: direction if holds else -direction]
    a, b = of(larger), of(smaller)
    if holds:
        a, b = replace(a, may_be_nan=False), replace(b, may_be_nan=False)
    elif a.may_be_nan or b.may_be_nan:  # NaN fails every comparison
        return {}
    low, high = b.low, a.high
    if is_strict == holds and larger.dtype.kind == "f":
        low, high = _next(low, larger.dtype, math.inf), _next(high, larger.dtype, -math.inf)
    return {larger: a.clipped(low, math.inf), smaller: b.clipped(-math.inf, high)}


def _next(number: float, dtype: np.dtype, towards: float) -> float:
    return float(np.nextafter(dtype.type(number), dtype.type(towards)))
