"""Find values beyond float16 from the dataset's ranges, and rescale them exactly where that can be done."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

import numpy as np

import rkpatch
from rkpatch import (
    Builder,
    CannotRun,
    Decline,
    Graph,
    Job,
    Node,
    Obstacle,
    Pattern,
    Sample,
    Severity,
    Stage,
    Value,
    graph_pass,
)
from rkpatch_ops.helpers.numeric import FLOAT16_MAX, FLOAT16_TINY
from rkpatch_ops.nn.normalization import SPREAD, SQUARES
from rkpatch_ops.passes.scaled_values import Scaled, at, least_exponent, peak, rescaled

MASKED = -1e4
SAMPLES = 200
MAX_DEVIATION = 0.05  # deviation of an output from which an overflow matters
TO_SOFTMAX = {"Add", "Cast", "Expand", "Mul", "Reshape", "Slice", "Unsqueeze", "Where"}
NORMALIZATIONS = [
    Pattern(f"Div(d := {deviation}, {SPREAD.format('square := ' + square.format('d'))})")
    for deviation in ("Sub(x, ReduceMean(x, ...))", "(x := _)")
    for square in SQUARES
]
ADVICE = "scale the model's values down, or quantize it: --precision int16 or int8"


@graph_pass(Stage.FINISH, needed=True)
def rescale_overflows(job: Job) -> bool:
    """Rescale values that overflow float16, such as squares and variances, and report those that cannot be."""
    if job.is_quantized or not job.dataset or not (job.target.toolchain or job.options.precision):
        return False
    job.progress("Measuring ranges")
    graph = job.graph
    try:
        rkpatch.measure_ranges(graph, job.dataset.samples(SAMPLES))
    except CannotRun:
        return False
    if not (before := _sources(graph)):
        return False
    if not _is_harmful(graph, job.dataset.samples(SAMPLES)):  # infinity before a Sigmoid, say
        return False
    found = [_obstacle(node) for node in before]
    if _soften_masks(graph, next(job.dataset.samples(1))) | _shrink_normalizations(graph):
        rkpatch.measure_ranges(graph, job.dataset.samples(SAMPLES))
    _rescale(graph)
    rkpatch.measure_ranges(graph, job.dataset.samples(SAMPLES))
    left = [_obstacle(node) for node in _sources(graph)] if _is_harmful(graph, job.dataset.samples(SAMPLES)) else []
    fixed = [obstacle for obstacle in found if all(obstacle.node != other.node for other in left)]
    for obstacle in fixed:
        obstacle.mended_by, obstacle.advice = ["rescale_overflows"], ""
        job.report.notes.append(f"rescaled around {obstacle.node}, because {obstacle.why}")
    job.report.obstacles += left + fixed
    return True


def _overflows(value: Value) -> bool:
    return bool(value) and peak(value) > FLOAT16_MAX


def _sources(graph: Graph) -> list[Node]:
    """The nodes at which an overflow starts."""
    return [
        node
        for node in graph.nodes
        if any(map(_overflows, (*node.reads, *node.writes)))
        and not any(v.producer and _overflows(v) for v in node.reads)
    ]


def _obstacle(node: Node) -> Obstacle:
    largest = max(map(peak, (*node.reads, *node.writes)))
    why = f"{node.op} reaches {largest:.3g}, beyond float16's {FLOAT16_MAX:.0f}"
    return Obstacle(node.origin, node.kind, Severity.BLOCKER, why, advice=ADVICE)


def _is_harmful(graph: Graph, samples: Iterable[Sample]) -> bool:
    """Whether the outputs change when each value beyond float16 becomes infinite."""
    large = [value for value in graph.values() if _overflows(value)]
    for sample in samples if large else ():
        fed = {value: sample[value.name] for value in graph.inputs}
        exact = rkpatch.compute([*large, *graph.outputs], fed)
        for known in (large, [value for value in large if value.is_constant]):  # 0 * infinity shows only in the second
            with np.errstate(over="ignore"):
                in_float16 = {value: exact[value].astype(np.float16).astype(value.dtype) for value in known}
            results = rkpatch.compute(graph.outputs, fed | in_float16)
            if any((rkpatch.deviation(results[v], exact[v], 1e-3) or 0) > MAX_DEVIATION for v in graph.outputs):
                return True
    return False


def _soften_masks(graph: Graph, sample: Sample) -> bool:
    """Put -10000 for the lowest float in attention masks, if the outputs stay the same."""
    fed = {value: sample[value.name] for value in graph.inputs}
    masks = [
        v for v in graph.values() if v.is_constant and _overflows(v) and v.values.max() < FLOAT16_MAX and _only_masks(v)
    ]
    softer = {mask: np.maximum(mask.values, mask.dtype.type(MASKED), out=np.empty_like(mask.values)) for mask in masks}
    exact, results = (rkpatch.compute(graph.outputs, fed | changes) for changes in ({}, softer))
    if not masks or any((rkpatch.deviation(results[v], exact[v], 1e-4) or 0) > 1e-4 for v in graph.outputs):
        return False
    for mask, array in softer.items():
        rkpatch.redirect(mask, rkpatch.Constant(graph.names.fresh(mask.name), array))
    return True


def _only_masks(value: Value) -> bool:
    ends = (node.op == "Softmax" or (node.op in TO_SOFTMAX and _only_masks(node.output)) for node in value.readers)
    return not value.is_output and all(ends)


def _shrink_normalizations(graph: Graph) -> bool:
    """Scale the input of each normalization down. Its result stays the same, and a compiler can still fuse it."""
    changed = False
    for node in graph.nodes:
        match = next(filter(None, (pattern.at(node) for pattern in NORMALIZATIONS)), None)
        if match is None or not _overflows(match.names["square"]) or not match.names["epsilon"].is_constant:
            continue
        x, epsilon, inner = match.names["x"], match.names["epsilon"], match.nodes[1:]
        if any(other.output.is_output or not set(other.output.readers) <= set(match.nodes) for other in inner):
            continue
        op, exponent = Builder(graph, node), -(-least_exponent(match.names["square"]) // 2)
        rkpatch.redirect(x, at(op, Scaled(x), exponent), match.nodes)
        smaller = np.maximum(epsilon.values / 4.0**exponent, FLOAT16_TINY)
        rkpatch.redirect(epsilon, op.constant(smaller, epsilon.dtype), match.nodes)
        changed = True
    graph.sort()
    return changed


def _rescale(graph: Graph) -> None:
    """Compute a scaled copy of each value that overflows. Where values are small again, nodes read the copies."""
    copies: dict[Value, Scaled] = {}
    for node in graph.nodes:
        if not node.is_linked or not any(map(_overflows, (*node.reads, *node.writes))):
            continue
        with contextlib.suppress(Decline), Builder(graph, node).active() as op:
            for weight in filter(lambda value: value.is_constant and _overflows(value), node.reads):
                copies[weight] = Scaled(at(op, Scaled(weight), least_exponent(weight)), least_exponent(weight))
            rkpatch.require(all(value in copies for value in filter(_overflows, node.reads)), "an input overflows")
            output = node.output
            least = least_exponent(output) if _overflows(output) else 0
            result = rescaled(op, node, [copies.get(value, Scaled(value)) for value in node.inputs], least)
            if _overflows(output):
                copies[output] = result
            else:
                rkpatch.replace(node, at(op, result, 0), op)
    graph.sort()
