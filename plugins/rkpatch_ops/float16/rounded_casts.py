"""Find the integers that float16 rounds, and name the casts where that changes a result."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator

import numpy as np

import rkpatch
from rkpatch import CannotRun, Graph, Job, Node, Obstacle, Severity, Value
from rkpatch_ops.float16.emulation import HARMLESS, agree
from rkpatch_ops.float16.survey import Survey
from rkpatch_ops.helpers.numeric import FLOAT16_MAX, FLOAT16_MAX_INTEGER

FLOAT32_MAX_INTEGER = 2**24  # a bound beyond this comes only from a type
LAYERS = {"Conv", "ConvTranspose", "Gemm", "GRU", "LSTM", "MatMul", "RNN"}  # they take rounded input in any case
DRAWS = 8
ADVICE = "leave this work to the host, or give a --dataset that shows the numbers to be smaller"


def integer_casts(graph: Graph) -> list[Node]:
    """The Casts from integers to floats."""
    casts = (node for node in graph.nodes if node.kind == "Cast" and not node.inputs[0].is_constant)
    return [node for node in casts if _kind(node.inputs[0]) in "iu" and _kind(node.output) == "f"]


def _kind(value: Value) -> str:
    return "?" if value.known_dtype is None else value.dtype.kind


def largest_number(job: Job, survey: Survey, value: Value) -> float:
    """How large it can be: as proved, or else as measured. Without a dataset, an integer input may hold anything."""
    if (proved := rkpatch.bounds(value).magnitude) < FLOAT32_MAX_INTEGER:
        return proved
    graph = job.graph
    read = {value, *(x for node in rkpatch.upstream([value]) for x in node.reads)}
    if not job.dataset and any(x in read and _kind(x) in "iu" and "mask" not in x.name.lower() for x in graph.inputs):
        return math.inf
    arrays = (rkpatch.compute([value], {x: sample[x.name] for x in graph.inputs})[value] for sample in survey)
    return max(float(np.abs(array.astype(float)).max(initial=0)) for array in arrays)


def rounded_casts(job: Job, survey: Survey) -> list[Obstacle]:
    """The Casts whose rounding changes a result, each with the nodes up to the one that makes the error large."""
    obstacles: dict[str, Obstacle] = {}
    for cast in integer_casts(job.graph):
        with contextlib.suppress(CannotRun):
            if (largest := largest_number(job, survey, cast.inputs[0])) <= FLOAT16_MAX_INTEGER:
                continue
            limit = f" up to {largest:.0f}" if largest < math.inf else ""
            why = f"it works on whole numbers{limit}, and float16 rounds those above {FLOAT16_MAX_INTEGER}"
            for node in _spoiled_nodes(job.graph, survey, cast, largest):
                obstacles.setdefault(
                    node.origin, Obstacle(node.origin, node.kind, Severity.BLOCKER, why, advice=ADVICE)
                )
    return list(obstacles.values())


def _spoiled_nodes(graph: Graph, survey: Survey, cast: Node, largest: float) -> list[Node]:
    """There are none unless the rounding changes an output of the model, or the input of a layer."""
    nodes = rkpatch.downstream((node for node in graph.nodes if node.op not in LAYERS), cast.writes)
    reached = [value for node in nodes for value in node.writes]
    ends = [value for value in reached if value.is_output or any(node.op in LAYERS for node in value.readers)]
    inner = set(reached)
    given = [value for node in nodes for value in node.reads if not value.is_constant and value not in inner]
    for index, sample in enumerate(survey if ends else ()):
        known = rkpatch.compute(given, {value: sample[value.name] for value in graph.inputs})
        for numbers in itertools.chain([known[cast.output]], () if index else _draws(known[cast.output], largest)):
            if _changed(ends, known, cast.output, numbers):
                changed = _changed(reached, known, cast.output, numbers)
                first = [value for value in changed if changed.isdisjoint(value.node.reads)]
                before = set(rkpatch.upstream(first, known))
                return [cast, *(node for node in nodes if node in before)]
    return []


def _changed(values: list[Value], known: dict[Value, np.ndarray], cast: Value, numbers: np.ndarray) -> set[Value]:
    """Those of `values` that change if `cast` holds these numbers in float16."""
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float16).astype(numbers.dtype)
    wanted, got = (rkpatch.compute(values, known | {cast: array}) for array in (numbers, rounded))
    return {value for value in values if not agree([got[value]], [wanted[value]], HARMLESS)}


def _draws(like: np.ndarray, largest: float) -> Iterator[np.ndarray]:
    """Large numbers, which the samples may lack."""
    rng, high = np.random.default_rng(0), int(min(largest, FLOAT16_MAX))
    for _ in range(DRAWS):
        yield np.asarray(rng.integers(FLOAT16_MAX_INTEGER, high, like.shape, endpoint=True), like.dtype)
