"""Which values it makes sense to feed a tensor."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from rkpatch.analysis import uses
from rkpatch.analysis.values import bounds
from rkpatch.ir.nodes import Node, Value
from rkpatch.ir.op_kinds import ELEMENTWISE, LAYOUT, WEIGHTED

# These stand for the end of a range that is not known, and keep what each kind of operator computes within float16.
LOUD = 1e4  # for an elementwise operator
SUMMED = 255.0  # for one that adds up the elements of one tensor
MULTIPLIED = 4.0  # for one that multiplies several, or that takes boxes
SENTINEL = 1e10
BEYOND_FLOAT32 = 2**24 + 1  # the first integer that it lacks
TAKE_SETTINGS = {"DequantizeLinear", "Dropout", "Loop", "OneHot", "QuantizeLinear", "Range", "Resize", "Upsample"}
GATHERS = {"Gather", "GatherElements"}


@dataclass(frozen=True)
class Domain:
    """The ordinary values of a tensor, and the `sentinels` that stand for "no value" in it, as in a mask."""

    low: float
    high: float
    is_whole: bool
    sentinels: tuple[float, ...] = ()
    is_divisor: bool = False  # an integer division by zero is an error

    def fit(self, numbers: np.ndarray, like: np.ndarray) -> np.ndarray:
        """An array like `like`, filled over and over with the values of the domain that are nearest to `numbers`."""
        numbers = np.clip(np.round(numbers.astype(float)) if self.is_whole else numbers, self.low, self.high)
        if self.is_divisor:
            numbers = np.where(numbers == 0, 1, numbers)
        return np.resize(numbers.astype(like.dtype), like.shape)

    def within(self, low: float, high: float) -> Domain:
        return replace(self, low=max(self.low, low), high=min(self.high, high), sentinels=())


def domain_of(value: Value, ignored: Container[Node] = (), is_guarded: bool = False) -> Domain | None:
    """None if only the model knows what is valid. `is_guarded` says that a NaN in the tensor has a meaning."""
    if value.known_dtype is None or value.dtype.kind not in "biuf":
        return None
    readers, known = [node for node in value.readers if node not in ignored], bounds(value)
    limits = [limit for node in readers if (limit := _limits(value, node))]
    low, high = max([known.low, *(low for low, _ in limits)]), min([known.high, *(high for _, high in limits)])
    if len(limits) < len(readers) or not limits or low > high:
        return None
    if value.dtype.kind != "f":
        may_be_large = high == LOUD and known.high >= BEYOND_FLOAT32 and all(node.op != "Pow" for node in readers)
        large = (BEYOND_FLOAT32,) if may_be_large else ()
        return Domain(low, high, True, large, is_divisor=any(map(_divides_by_a_tensor, readers)))

    sentinels = [math.nan] if known.may_be_nan and is_guarded else []
    if uses.absorbers(value, ignored):
        infinite = [-math.inf, math.inf] if is_guarded or _holds_a_mask(value) else []
        candidates = [*infinite, float(np.finfo(value.dtype).min), -SENTINEL, SENTINEL]
        held = (x for x in candidates if value.dtype.itemsize > 2 or abs(x) != SENTINEL)
        sentinels += [x for x in held if known.low <= x <= known.high]
    return Domain(low, high, known.is_whole, tuple(sentinels))


def _holds_a_mask(value: Value) -> bool:
    """Whether infinity reaches it as it is. Past a sum that may be NaN, any tensor may be infinite, but none is."""
    sources = [value]
    for source in sources:
        if bounds(source).may_be_infinite:
            if not bounds(source).may_be_nan:
                return True
            if (node := source.producer) and node.kind in uses.PASS_INFINITY | {"Where"}:
                sources += [other for other in node.reads if other not in sources]
    return False


def _limits(value: Value, reader: Node) -> tuple[float, float] | None:
    """Shapes, scales and quantized values have none."""
    is_data = all(other is not value for other in reader.inputs[1:]) and reader.op not in ("Loop", "Range")
    is_elementwise = reader.kind in ELEMENTWISE and reader.op not in ("BitShift", "Dropout")
    if is_elementwise or reader.kind == "Concat" or (is_data and reader.kind in LAYOUT) or value.dtype == bool:
        return -LOUD, LOUD
    if reader.kind in GATHERS and reader.inputs[0].is_static:
        length = reader.inputs[0].shape[reader.arg("axis")]
        return -length if reader.opset >= 11 else 0, length - 1
    if reader.kind in ("GRU", "LSTM", "RNN") and value is reader.input("sequence_lens") and reader.inputs[0].is_static:
        return 1, reader.inputs[0].shape[reader.arg("layout", 0)]
    if is_data and reader.op.startswith(("Arg", "OneHot", "Reduce")):
        return -SUMMED, SUMMED
    if value.dtype.kind != "f" or (not is_data and reader.op in TAKE_SETTINGS):
        return None
    size = SUMMED if len(reader.reads) == 1 or (is_data and reader.kind in WEIGHTED) else MULTIPLIED
    return -size, size


def _divides_by_a_tensor(node: Node) -> bool:
    return node.kind in ("Div", "Mod") and not node.inputs[1].is_constant
