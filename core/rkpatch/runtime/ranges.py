"""Measure what each tensor holds over a dataset."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node
from rkpatch.ir.op_kinds import RESHAPES
from rkpatch.runtime import execution
from rkpatch.runtime.execution import Sample

SAMPLES = 20


def measure_ranges(graph: Graph, samples: Iterable[Sample]) -> None:
    """Set the `range` of each float tensor that is fed or computed. Raises CannotRun if the graph does not run."""
    floats = [v for v in graph.values() if not v.is_constant and v.known_dtype is not None and v.dtype.kind == "f"]
    for value in floats:
        value.range = None
    copies = {v: v.node.inputs[0] for v in floats if v.producer and _only_reorders(v.node)}
    measured = [value for value in floats if value not in copies]
    for sample in samples:
        for value, array in execution.stream(measured, {value: sample[value.name] for value in graph.inputs}):
            low, high = value.range or (np.inf, -np.inf)
            low = min(low, float(np.fmin.reduce(array, None, initial=np.inf)))
            high = max(high, float(np.fmax.reduce(array, None, initial=-np.inf)))
            value.range = (low, high) if low <= high else None
    for value, source in copies.items():
        value.range = source.range


def _only_reorders(node: Node) -> bool:
    source = node.inputs[0] if node.kind in RESHAPES or node.kind == "Transpose" else None
    return source is not None and not source.is_constant and source.known_dtype is not None
