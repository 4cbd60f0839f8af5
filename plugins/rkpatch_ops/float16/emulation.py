"""Run a model with the range of float16, and judge what that does to its outputs."""

from __future__ import annotations

import enum
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

import rkpatch
from rkpatch import Builder, CannotRun, Graph, Sample, Value
from rkpatch_ops.float16.survey import overflowing_nodes
from rkpatch_ops.helpers.numeric import FLOAT16_MAX

FLOAT16_NORMAL = 2.0**-14  # below this, float16 has fewer digits
HARMLESS = 0.02  # the deviation of an output that float16 may cause


class Outcome(enum.IntEnum):
    RIGHT = enum.auto()
    TOLERABLE = enum.auto()  # it is off only where the original, or its input, underflows too
    WRONG = enum.auto()


def outcome_in_float16(graph: Graph, original: Graph, samples: Iterable[Sample]) -> Outcome:
    """Compare the exact original with `graph`, whose new and overflowing nodes get the range of float16."""
    names = {node.name for node in original.nodes}
    new_nodes = [node for node in graph.nodes if node.name not in names]
    origins = {node.origin for node in (*overflowing_nodes(original), *new_nodes)}
    emulated, underflowing = _with_range(graph, origins, FLOAT16_MAX), _with_range(original, origins, np.inf)
    outcome = Outcome.RIGHT
    for sample in samples:
        if (wanted := _outputs(original, sample)) is None:  # the model may not take silence
            continue
        if (got := _outputs(emulated, sample)) is None:
            return Outcome.WRONG
        if not agree(got, wanted, HARMLESS):
            underflowed = _outputs(underflowing, sample) or wanted
            if not agree(list(map(_excused, got, wanted, underflowed)), wanted, HARMLESS):
                return Outcome.WRONG
            outcome = Outcome.TOLERABLE
    return outcome


def _outputs(graph: Graph, sample: Sample) -> list[Any] | None:
    try:
        return rkpatch.run(graph, sample)
    except CannotRun:  # an index or a size depends on the data
        return None


def have_same_outputs(graph: Graph, original: Graph, samples: Iterable[Sample], tolerance: float) -> bool:
    return all(agree(rkpatch.run(graph, sample), rkpatch.run(original, sample), tolerance) for sample in samples)


def agree(got: Sequence[Any], wanted: Sequence[Any], tolerance: float) -> bool:
    return all((rkpatch.deviation(a, b) or 0) <= tolerance for a, b in zip(got, wanted))


def _excused(got: Any, wanted: Any, underflowed: Any) -> Any:
    """`got`, set right in the places where underflow spoils the original."""
    is_comparable = all(isinstance(x, np.ndarray) and x.shape == np.shape(got) for x in (wanted, underflowed))
    if not is_comparable or wanted.dtype.kind not in "biuf":
        return got
    return np.where(np.isclose(underflowed, wanted, HARMLESS / 2 * (wanted.dtype.kind == "f"), 0), got, wanted)


def _with_range(graph: Graph, origins: Container[str], largest: float) -> Graph:
    """A copy in which the tensors of these nodes underflow as in float16, and overflow beyond `largest`.

    Other numbers keep their digits, so that ordinary rounding is not taken for harm.
    """
    graph = graph.copy()
    users = {value: node for node in graph.nodes if node.origin in origins for value in (*node.reads, *node.writes)}
    limited: dict[Value, Value] = {}
    for value, node in users.items():
        if value.known_dtype == np.float32:
            op, readers = Builder(graph, node), value.readers
            size, rounded = op.Abs(value), op.Cast(op.Cast(value, to=np.dtype(np.float16)), to=value.dtype)
            is_outside = op.Or(op.Less(size, FLOAT16_NORMAL), op.Greater(size, largest))
            limited[value] = op.Where(is_outside, rounded, value)
            rkpatch.redirect(value, limited[value], readers)
    graph.set_outputs([limited.get(value, value) for value in graph.outputs])
    graph.sort()
    return graph
