"""The bounds of each operator's result, from those of its inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rkpatch.analysis import intervals
from rkpatch.analysis.intervals import FINITE, ORDINARY, UNKNOWN, Bounds, add, exactly, increasing, multiply, total
from rkpatch.ir.nodes import Node, Value
from rkpatch.ir.op_kinds import LAYOUT

Lookup = Callable[[Value], Bounds]
Transfer = Callable[[Node, Lookup], Bounds]

TRANSFERS: dict[str, Transfer] = {}  # an operator with no entry gives all that its type can hold


def transfer(*ops: str) -> Callable[[Transfer], Transfer]:
    def register(function: Transfer) -> Transfer:
        TRANSFERS.update(dict.fromkeys(ops, function))
        return function

    return register


def _argument(node: Node, of: Lookup, name: str, default: float) -> Bounds:
    """An input, or the attribute that older opsets have in its place."""
    return of(value) if (value := node.input(name)) else exactly(node.arg(name, default))


def _length(node: Node) -> int:
    """How many elements of the first input make one of the result."""
    return node.inputs[0].size // max(node.output.size, 1)


# Operators that move or choose elements


@transfer(*LAYOUT - {"Concat", "Pad", "Trilu"}, "Compress", "Dropout", "TopK")
def _same_elements(node: Node, of: Lookup) -> Bounds:
    return UNKNOWN if node.arg("training_mode") else of(node.inputs[0])


@transfer("Concat")
def _any_input(node: Node, of: Lookup) -> Bounds:
    return functools.reduce(Bounds.__or__, map(of, node.reads))


@transfer("Pad", "Trilu", "CenterCropPad", "MaxUnpool")
def _padded(node: Node, of: Lookup) -> Bounds:
    return of(node.inputs[0]) | _argument(node, of, "constant_value", node.attrs.get("value", 0))


@transfer("ScatterND", "ScatterElements")
def _scattered(node: Node, of: Lookup) -> Bounds:
    data, _, updates = map(of, node.inputs)
    if (reduction := node.arg("reduction", "none")) == "add":
        return add(data, total(updates, node.inputs[2].size))
    return UNKNOWN if reduction == "mul" else data | updates


@transfer("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin")
def _extremum_along(node: Node, of: Lookup) -> Bounds:
    x = of(node.inputs[0])
    if x.may_be_nan or not node.inputs[0].size:
        return UNKNOWN
    return x | FINITE if x.may_be_infinite else x  # a runtime may start from the lowest float


@transfer("OneHot")
def _one_hot(node: Node, of: Lookup) -> Bounds:
    return of(node.inputs[2])


@transfer("ArgMax", "ArgMin")
def _index(node: Node, of: Lookup) -> Bounds:
    return exactly(0) | exactly(node.inputs[0].shape[node.arg("axis")] - 1)


@transfer("Shape", "Size", "NonZero", "NonMaxSuppression")
def _count(node: Node, of: Lookup) -> Bounds:
    x = node.inputs[0]
    return exactly(0) | exactly(max(x.size, *x.shape, 1) if x.is_static else ORDINARY)


@transfer("ConstantOfShape")
def _filled(node: Node, of: Lookup) -> Bounds:
    return intervals.of_array(np.asarray(node.arg("value", 0)))


@transfer("Range")
def _range(node: Node, of: Lookup) -> Bounds:
    start, limit, step = map(of, node.inputs)
    return replace(start | limit, is_whole=start.is_whole and step.is_whole)


@transfer("Cast", "CastLike")
def _cast(node: Node, of: Lookup) -> Bounds:
    return intervals.of_type(node.output.dtype) if node.output.dtype == bool else of(node.inputs[0])


# Elementwise arithmetic

FOLDS = {
    "Add": add,
    "Sum": add,
    "Sub": lambda a, b: add(a, -b),
    "Mul": multiply,
    "Div": intervals.divide,
    "Pow": intervals.power,
    "Max": intervals.maximum,
    "Min": intervals.minimum,
}
# Each function, the ends of its domain, and those of its range.
RISING: dict[str, tuple[np.ufunc, tuple[float, ...], tuple[float, ...]]] = {
    "Acosh": (np.arccosh, (1, math.inf), (0, math.inf)),
    "Asin": (np.arcsin, (-1, 1), (-2, 2)),
    "Asinh": (np.arcsinh, (), (-100, 100)),
    "Atan": (np.arctan, (), (-2, 2)),
    "Atanh": (np.arctanh, (-1, 1), (-math.inf, math.inf)),
    "Exp": (np.exp, (), (0, math.inf)),
    "Expm1": (np.expm1, (), (-1, math.inf)),
    "Log": (np.log, (0, math.inf), (-math.inf, math.inf)),
    "Log1p": (np.log1p, (-1, math.inf), (-math.inf, math.inf)),
    "Sinh": (np.sinh, (), (-math.inf, math.inf)),
}
SATURATING = {"Erf": (-1, 1), "HardSigmoid": (0, 1), "Sigmoid": (0, 1), "Tanh": (-1 - 2**-21, 1 + 2**-21)}  # as it runs
TO_WHOLE: dict[str, Callable[[Any], Any]] = {"Ceil": np.ceil, "Floor": np.floor, "Round": np.round, "Sign": np.sign}
GATED = ("Gelu", "HardSwish", "Mish", "Swish")  # x times something from 0 to 1


@transfer(*FOLDS)
def _fold(node: Node, of: Lookup) -> Bounds:
    a, *others = node.inputs
    if node.op == "Mul" and others == [a]:
        return intervals.square(of(a))
    result = functools.reduce(FOLDS[node.op], map(of, node.inputs))
    return result.clipped(-math.inf, 0) if node.op == "Sub" and _is_peak_of(others[0], a) else result


def _is_peak_of(peak: Value, x: Value) -> bool:
    node = peak.producer
    return node is not None and node.kind == "ReduceMax" and node.inputs[0] is x and bool(node.arg("keepdims"))


@transfer("Mean")
def _mean(node: Node, of: Lookup) -> Bounds:
    return intervals.divide(functools.reduce(add, map(of, node.inputs)), exactly(len(node.inputs)))


@transfer("Neg", "Abs", "Sqrt", "Reciprocal", "Relu")
def _plain_function(node: Node, of: Lookup) -> Bounds:
    x = of(node.inputs[0])
    match node.op:
        case "Neg":
            return -x
        case "Abs":
            return abs(x)
        case "Sqrt":
            return intervals.square_root(x).loosened()
        case "Reciprocal":
            return intervals.divide(exactly(1), x)
    return intervals.maximum(x, exactly(0))


@transfer("Clip")
def _clip(node: Node, of: Lookup) -> Bounds:
    low, high = _argument(node, of, "min", -math.inf), _argument(node, of, "max", math.inf)
    x = of(node.inputs[0])
    result = intervals.minimum(intervals.maximum(x, low), high)
    return replace(result, is_whole=x.is_whole and all(b.is_whole or abs(b).low == math.inf for b in (low, high)))


@transfer("Mod")
def _remainder(node: Node, of: Lookup) -> Bounds:
    a, b = map(of, node.inputs)
    sign = a if node.arg("fmod") else b
    low, high = -b.magnitude if sign.low < 0 else 0, b.magnitude if sign.high > 0 else 0
    return Bounds(low, high, not (a.is_finite and b.is_finite) or b.may_be_zero, a.is_whole and b.is_whole)


@transfer(*RISING)
def _rising(node: Node, of: Lookup) -> Bounds:
    function, domain, extent = RISING[node.op]
    x = of(node.inputs[0])
    result = increasing(function, x, *domain).loosened()
    result = add(result, Bounds(-intervals.SLACK, intervals.SLACK)) if node.op != "Exp" else result
    return result if x.may_be_infinite and node.op == "Asinh" else result.clipped(*extent)


@transfer(*TO_WHOLE)
def _whole(node: Node, of: Lookup) -> Bounds:
    return replace(increasing(TO_WHOLE[node.op], of(node.inputs[0])), is_whole=True)


@transfer(*SATURATING)
def _saturating(node: Node, of: Lookup) -> Bounds:
    return Bounds(*SATURATING[node.op], of(node.inputs[0]).may_be_nan)


@transfer("Sin", "Cos", "Softsign")
def _within_one(node: Node, of: Lookup) -> Bounds:
    return Bounds(-1, 1, not of(node.inputs[0]).is_finite)


@transfer("Acos")
def _arc_cosine(node: Node, of: Lookup) -> Bounds:
    x = of(node.inputs[0])
    return Bounds(0, 3.1416, x.may_be_nan or x.magnitude > 1)


@transfer("Cosh")
def _hyperbolic_cosine(node: Node, of: Lookup) -> Bounds:
    return increasing(np.cosh, abs(of(node.inputs[0]))).loosened()


@transfer(*GATED)
def _gated(node: Node, of: Lookup) -> Bounds:
    return multiply(of(node.inputs[0]), Bounds(0, 1)).loosened()


@transfer("Softplus")
def _softplus(node: Node, of: Lookup) -> Bounds:
    return add(intervals.maximum(of(node.inputs[0]), exactly(0)), Bounds(0, 0.7))


@transfer("LeakyRelu", "PRelu")
def _leaky(node: Node, of: Lookup) -> Bounds:
    x = of(node.inputs[0])
    return x.clipped(0, math.inf) | multiply(x.clipped(-math.inf, 0), _argument(node, of, "slope", node.arg("alpha")))


@transfer("Elu", "Celu", "Selu")
def _exponential_unit(node: Node, of: Lookup) -> Bounds:
    if (alpha := node.arg("alpha")) < 0:
        return UNKNOWN
    unit = of(node.inputs[0]).clipped(0, math.inf) | Bounds(-alpha, 0)
    return multiply(unit, exactly(node.arg("gamma", 1))).loosened()


@transfer("ThresholdedRelu", "Shrink")
def _thresholded(node: Node, of: Lookup) -> Bounds:
    bias = exactly(node.arg("bias", 0))
    return add(of(node.inputs[0]), bias | -bias) | exactly(0)


# Operators that add many elements up


@transfer("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "CumSum")
def _sum(node: Node, of: Lookup) -> Bounds:
    x = of(node.inputs[0])
    count = node.inputs[0].size if node.op == "CumSum" else _length(node)
    terms = {"ReduceL1": abs(x), "ReduceL2": intervals.square(x), "ReduceSumSquare": intervals.square(x)}.get(
        node.op, x
    )
    result = total(terms, count)
    if count and node.op != "CumSum" and terms.low > 0:
        result = replace(result, low=terms.low)
    if node.op == "ReduceLogSum":
        return add(increasing(np.log, result, low=0).loosened(), Bounds(-intervals.SLACK, intervals.SLACK))
    return intervals.square_root(result).loosened() if node.op == "ReduceL2" else result


@transfer("ReduceMean", "AveragePool", "GlobalAveragePool", "Resize", "Upsample")
def _average(node: Node, of: Lookup) -> Bounds:
    x = of(node.inputs[0])
    if node.arg("mode") == "cubic" or node.arg("extrapolation_value"):
        return _stays_finite(node, of)
    if node.arg("mode") == "nearest":
        return x | exactly(0) if node.arg("coordinate_transformation_mode") == "tf_crop_and_resize" else x
    if x.magnitude > ORDINARY or not node.inputs[0].size:
        return UNKNOWN
    is_padded = node.op not in ("ReduceMean", "GlobalAveragePool")
    return replace(x | exactly(0) if is_padded else x, is_whole=False).loosened()


@transfer("ReduceLogSumExp")
def _log_sum_exp(node: Node, of: Lookup) -> Bounds:
    x = of(node.inputs[0])
    return add(x, Bounds(-1, math.log(_length(node)) + 1)) if x.is_finite and _length(node) else UNKNOWN


@transfer("MatMul", "Conv", "ConvTranspose")
def _products(node: Node, of: Lookup) -> Bounds:
    x, weights, *bias = node.reads
    count = x.shape[-1] if node.op == "MatMul" else weights.size // weights.shape[node.op == "ConvTranspose"]
    terms = multiply(of(x) if node.op == "MatMul" else of(x) | exactly(0), of(weights))
    return functools.reduce(add, map(of, bias), total(terms, count)).loosened()


@transfer("Softmax", "LogSoftmax")
def _softmax(node: Node, of: Lookup) -> Bounds:
    x = of(node.inputs[0])
    may_be_nan = x.may_be_nan or x.high == math.inf or (x.low == -math.inf and not _has_finite_rows(node, of))
    if node.op == "Softmax":
        return Bounds(0, 1, may_be_nan)
    return Bounds(-ORDINARY if x.magnitude <= ORDINARY else -math.inf, 0, may_be_nan)


def _has_finite_rows(softmax: Node, of: Lookup) -> bool:
    """Whether minus infinity comes only from a constant mask, which leaves something in each row."""
    scores = softmax.inputs[0]
    if (node := scores.producer) is None or node.kind not in ("Add", "Where"):
        return False

    def size(x: Value) -> np.ndarray:
        return np.abs(x.values) if x.is_constant else np.array(of(x).magnitude, x.dtype)

    with np.errstate(over="ignore"):
        a, b = map(size, node.inputs[-2:])
        finite = np.isfinite(a + b if node.op == "Add" else np.where(node.inputs[0].values, a, b))
    finite = finite.reshape([1] * (scores.rank - finite.ndim) + [*finite.shape])
    return bool(finite.any(softmax.arg("axis")).all())


@transfer("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization")
def _normalization(node: Node, of: Lookup) -> Bounds:
    """Of n values with a mean square of 1, none is beyond sqrt(n). Rounding is given as much again."""
    x, scale, *bias = node.reads
    if not of(x).is_finite or of(x).magnitude > ORDINARY or node.arg("epsilon") <= 0:
        return UNKNOWN
    reach = 2 * math.sqrt(x.size)
    return functools.reduce(add, map(of, bias), multiply(Bounds(-reach, reach), of(scale)))


@transfer("BatchNormalization")
def _batch_normalization(node: Node, of: Lookup) -> Bounds:
    x, scale, bias, mean, variance = map(of, node.inputs)
    if (variance := add(variance, exactly(node.arg("epsilon")))).low <= 0 or node.arg("training_mode"):
        return _stays_finite(node, of) if variance.low > 0 else UNKNOWN
    gain = intervals.divide(scale, intervals.square_root(variance))
    return add(add(multiply(x, gain), -multiply(mean, gain)).loosened(), bias).loosened()


@transfer("Hardmax", "EyeLike")
def _zero_or_one(node: Node, of: Lookup) -> Bounds:
    return Bounds(0, 1, is_whole=True)


@transfer(
    "AffineGrid", "Attention", "Col2Im", "DeformConv", "DequantizeLinear", "Det", "DFT", "Einsum", "Gemm",
    "GlobalLpPool", "GridSample", "GRU", "LpNormalization", "LpPool", "LRN", "LSTM", "MeanVarianceNormalization",
    "ReduceProd", "RNN", "RoiAlign", "RotaryEmbedding", "STFT", "Tan",
)  # fmt: skip
def _stays_finite(node: Node, of: Lookup) -> Bounds:
    is_ordinary = all(x.is_finite and x.magnitude <= ORDINARY for x in map(of, node.reads))
    return FINITE if is_ordinary else UNKNOWN
