"""Estimate where quantization's error arises, with no vendor's software."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

import rkpatch
from rkpatch import WEIGHTED, CannotRun, Graph, Job, Sample, Stage, Value, graph_pass
from rkpatch_build import LayerError, usual_quantization

FUSED = ("Relu", "Clip")  # the tensor before these never leaves the NPU's accumulator


@graph_pass(Stage.LAST)
def estimate_layer_errors(job: Job) -> bool:
    """For a page: round each layer's weights and result, and compare with float on one sample."""
    precision = job.options.precision or usual_quantization(job.target) or "int8"
    if job.options.measure_layers and job.dataset and rkpatch.is_quantized(precision):
        job.progress("Estimating each layer's error")
        bits = 16 if "16" in precision else 8
        with contextlib.suppress(CannotRun):
            errors = list(_errors(job.graph, next(job.dataset.samples(1)), bits, precision == "int8"))
            method = f"an estimate that rounds each layer's weights and result to {bits} bits"
            job.report.extra |= {"layer_errors": errors, "layer_errors_from": method}
    return False


def _errors(graph: Graph, sample: Sample, bits: int, by_channel: bool) -> Iterator[LayerError]:
    exact: dict[Value, Any] = {value: sample[value.name] for value in graph.inputs}
    rough = {value: _rounded(array, bits) for value, array in exact.items()}
    unread = Counter(value for node in graph.nodes for value in node.reads)
    for node in graph.nodes:
        weights = [value for value in node.inputs[:2] if value.is_constant and node.op in WEIGHTED]
        rounded = {w: _rounded(w.values, bits, by_channel and node.op == "Conv") for w in weights}
        exact |= rkpatch.compute(node.writes, exact)
        for value, array in rkpatch.compute(node.writes, rough | rounded).items():
            is_fused = node.op in WEIGHTED and [reader.op in FUSED for reader in value.readers] == [True]
            rough[value] = array if is_fused else _rounded(array, bits)
        if _is_float(wanted := exact[node.writes[0]]) and np.shape(got := rough[node.writes[0]]) == wanted.shape:
            got, wanted = (np.where(np.isfinite(wanted), x, 0).astype(float) for x in (got, wanted))
            error = np.linalg.norm(got - wanted) / (np.linalg.norm(wanted) or 1)
            yield LayerError(node.origin, node.op, float(np.nan_to_num(error, nan=1, posinf=1)))
        unread.subtract(node.reads)
        for value in node.reads:
            if not unread[value]:
                exact.pop(value, None), rough.pop(value, None)


def _is_float(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.size > 0


def _rounded(array: Any, bits: int, by_channel: bool = False) -> Any:
    if not _is_float(array) or not np.isfinite(array).all():
        return array
    axes = tuple(range(by_channel, array.ndim))
    step = (array.max(axes, keepdims=True, initial=0) - array.min(axes, keepdims=True, initial=0)) / (2**bits - 1)
    return np.asarray(np.round(array / np.where(step, step, 1)) * step, array.dtype)
