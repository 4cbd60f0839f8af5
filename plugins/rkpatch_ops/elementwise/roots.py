"""Square roots, fractional powers and logarithms for a chip that lacks one of them, or all, as the RV1106 does."""

from __future__ import annotations

from rkpatch import Builder, Node, Value, bounds, require, rule
from rkpatch_ops.helpers.infinities import require_finite
from rkpatch_ops.helpers.numeric import FLOAT16_MAX, uniform
from rkpatch_ops.helpers.sigmoid_sums import fractional_power, inverse_power, logarithm

TOLERANCE = 5e-4
NEGLIGIBLE = 1e-7  # a result that float32 cannot tell from 0 beside a 1
SMALLEST, LARGEST = 1e-24, 1e16  # what the sums cover at most; the power spectrum of 16-bit audio is within it


def _span(x: Value, floor: float) -> tuple[float, float]:
    """The fewer scales x is proved to have, the fewer terms it takes."""
    known = bounds(x)
    low = max(known.low, floor, SMALLEST)
    return low, max(min(known.high, LARGEST), low)


@rule("Sqrt")
def sqrt(op: Builder, node: Node) -> Value:
    """x ^ 0.5"""
    return op.Pow(node.inputs[0], 0.5)


@rule("Sqrt", "Pow", tolerance=TOLERANCE, last_resort=True)
def power_as_sigmoids(op: Builder, node: Node) -> Value | None:
    """x^p for a constant fraction p, as a sum of Tanhs or Sigmoids of x at every scale."""
    x = node.inputs[0]
    exponent = 0.5 if node.op == "Sqrt" else uniform(node.inputs[1])
    if exponent is None or exponent % 1 == 0 or x.known_shape != node.output.known_shape:
        return None
    require_finite(node, x)  # a sum of Sigmoids is never infinite
    if exponent < 0:
        require(exponent > -1, "the exponent is below -1")
        return inverse_power(op, x, -exponent, *_span(x, (2 * FLOAT16_MAX) ** (1 / exponent)))
    whole, fraction = divmod(exponent, 1)
    root = fractional_power(op, x, fraction, *_span(x, NEGLIGIBLE ** (1 / exponent)))
    return root * (x if whole == 1 else op.Pow(x, whole)) if whole else root


@rule("Log", tolerance=TOLERANCE, last_resort=True)
def log_as_sigmoids(op: Builder, node: Node) -> Value:
    """A sum of Sigmoids of x at every scale, which counts the scales that x lies below."""
    (x,) = node.inputs
    require(bounds(x).low >= SMALLEST, "its input may be 0, and no sum of Sigmoids is infinite")
    require_finite(node, x)
    return logarithm(op, x, *_span(x, 0))
