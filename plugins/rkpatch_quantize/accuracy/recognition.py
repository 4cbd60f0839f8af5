"""Tell what an output is for, from the layers that make it and from its values."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rkpatch import LAYOUT, WEIGHTED, Node, Value, upstream
from rkpatch_quantize.accuracy.measures import (
    Detections,
    Deviation,
    Direction,
    Labels,
    Measure,
    Overlap,
    TopClass,
    TopProbability,
    Transcript,
    leaders,
    rows_of,
)

# What may lie between a classifier's last layer and its output.
PASSING = (LAYOUT - {"Concat"}) | {
    "Cast", "DequantizeLinear", "Dropout", "GlobalAveragePool", "QuantizeLinear", "ReduceMean", "Resize", "Upsample",
}  # fmt: skip
LINEAR = WEIGHTED | {"LogSoftmax"}
ROUNDINGS = ("Cast", "QuantizeLinear")
FEWEST_ANCHORS = 32
FEWEST_FEATURES = 32  # of an embedding
VOCABULARY = 5000  # no embedding is as long


@dataclass(frozen=True)
class Output:
    """An output of the user's model, with what it holds in float on some of the dataset's samples."""

    value: Value
    examples: Sequence[np.ndarray]


def recognize(output: Output) -> Measure:
    first = output.examples[0]
    if first.dtype.kind != "f":
        is_rounded = any(
            node.op in ROUNDINGS and node.inputs[0].known_dtype == np.float32 for node in _last_nodes(output.value)
        )
        return Deviation() if is_rounded and first.dtype != bool else Labels()  # a picture in bytes, say
    is_ranked = has_ranking(output.value)
    examples = np.nan_to_num(np.stack(output.examples), posinf=0, neginf=0)
    found = _probabilities(examples) or _detections(examples, is_ranked) or _mask(examples) or _logits(output, examples)
    if not found and FEWEST_FEATURES <= max(first.shape, default=0) == first.size / len(np.atleast_1d(first)):
        return Direction()
    return found or Deviation(are_ranked=is_ranked)


def has_ranking(value: Value) -> bool:
    return any(node.op == "TopK" for node in upstream([value]))


def _probabilities(examples: np.ndarray) -> Measure | None:
    shape = examples.shape[1:]
    for axis in reversed(range(len(shape))):
        if shape[axis] > 1 and examples.min() >= 0 and np.allclose(examples.sum(axis + 1), 1, atol=1e-3):
            if len(shape) == 3 and axis == 2 and shape[1] > 1 and shape[2] > 10:
                best = examples.argmax(-1)
                for blank in (0, shape[2] - 1):
                    if (best == blank).mean() > 0.25:
                        return Transcript(blank)
            return TopProbability(axis)
    return None


def _detections(examples: np.ndarray, is_ranked: bool) -> Measure | None:
    """Anchors along one axis, and along the other some channels that are shares and mostly near zero."""
    shape = examples.shape[1:]
    if len(shape) not in (2, 3) or max(shape[-2:]) < FEWEST_ANCHORS or shape[:-2] not in ((), (1,)) or shape[-2] == 1:
        return None
    axis = len(shape) - (1 if shape[-1] <= shape[-2] else 2)
    rows = rows_of(examples, axis + 1)
    is_score = (rows.min(0) >= 0) & (rows.max(0) <= 1) & (np.median(rows, 0) < 0.1)
    others = np.flatnonzero(~is_score)
    is_detector = is_score.any() and others[:4].tolist() == [0, 1, 2, 3]
    is_detector |= is_score.all() and rows.max() > Detections.threshold  # its boxes are another output
    return Detections(axis=axis, is_score=is_score, are_ranked=is_ranked) if is_detector else None


def _mask(examples: np.ndarray) -> Measure | None:
    """Maps of shares that are mostly near 0 or 1. A picture has more in between."""
    is_map = examples.ndim >= 4 and min(examples.shape[-2:]) >= 8 and examples.min() >= 0 and 0.9 < examples.max() <= 1
    return Overlap() if is_map and (np.abs(examples - 0.5) > 0.4).mean() > 0.75 else None


def _logits(output: Output, examples: np.ndarray) -> Measure | None:
    shape, path = examples.shape[1:], _last_nodes(output.value)
    is_named = bool(re.search(r"(?i)logit", output.value.name))
    if not shape or not (is_named or (path and path[-1].op in LINEAR)):
        return None
    is_map = len(shape) == 4
    axis = 1 if is_map else len(shape) - 1
    if (classes := shape[axis]) < 2:
        return None
    rows = rows_of(examples, axis + 1)
    top = np.take_along_axis(rows, leaders(rows, 2), 1)
    if is_map and math.prod(shape[2:]) > 1:
        is_likely = classes != 3 and any(node.op in ("Resize", "Upsample") for node in path)
    elif classes < FEWEST_FEATURES:
        is_likely = len(rows) == len(examples) and np.ptp(rows.argmax(1)) > 0  # else boxes or key points
    else:  # the top class stands out more than the largest of as many random numbers would
        standing = (top[:, 0] - rows.mean(1)) / np.maximum(rows.std(1), 1e-30)
        is_likely = classes > VOCABULARY or np.median(standing) > 1.1 * math.sqrt(2 * math.log(classes))
    lead = float((top[:, 0] - top[:, 1]).mean())
    return TopClass(axis, lead) if (is_named or is_likely) and lead > 0 else None


def _last_nodes(value: Value) -> list[Node]:
    """From an output back to the last node that does more than move, average or offset it."""
    path: list[Node] = []
    while node := value.producer:
        path.append(node)
        computed = [x for x in node.reads if not x.is_constant]
        if not computed or not (node.op in PASSING or (node.op in ("Add", "Mul", "Div") and len(computed) == 1)):
            break
        value = computed[0]
    return path
