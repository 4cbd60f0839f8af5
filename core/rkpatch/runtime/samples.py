"""Values to run a model on: made up, or traced through the model to any point in it."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node, Value, upstream
from rkpatch.runtime import execution
from rkpatch.runtime.execution import Arrays, CannotRun, Sample

TRACE_BYTES = 1 << 27


def noise(value: Value, seed: int = 0, low: float = -1.0) -> np.ndarray:
    """Repeatable noise: floats from `low` to 1, and integers that are valid where they go."""
    rng = np.random.default_rng([seed, zlib.crc32(value.name.encode())])
    if value.dtype.kind in "iub":
        return rng.integers(0, _integer_limit(value), value.shape).astype(value.dtype)
    if value.dtype.kind == "O":
        return np.full(value.shape, "a", object)
    return np.asarray(low + (1 - low) * rng.random(value.shape, np.float32)).astype(value.dtype, copy=False)


def _integer_limit(value: Value) -> int:
    """Varied like bytes or tokens, unless it is a mask, a setting, or an index whose bound is not plain to see."""
    copies, tables = [value], []
    for copy in copies:
        for reader in copy.readers:
            if reader.op in ("Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Identity"):
                copies.append(reader.output)
            elif reader.op.startswith(("Gather", "Scatter")) and reader.inputs[1] is copy:
                is_plain = reader.op == "Gather" and reader.inputs[0].is_static
                tables.append(reader.inputs[0].shape[reader.arg("axis")] if is_plain else 1)
    is_flag = value.dtype.kind == "b" or "mask" in value.name.lower() or value.size <= 8
    return min([2 if is_flag else 128 if value.dtype == np.int8 else 256, *tables])


class Trace:
    """What each value of a graph holds for one sample, computed on demand and kept while there is room.

    Rules are tried in the graph's order, so each request mostly goes on from where the last one stopped.
    """

    def __init__(self, graph: Graph, sample: Sample) -> None:
        self._inputs = {value: sample[value.name] for value in graph.inputs}
        self._cache: Arrays = {}
        self._passed: set[Node] = set()

    def values(self, wanted: Sequence[Value]) -> Arrays:
        known = self._cache | self._inputs
        nodes = upstream(wanted, known)
        self._passed.update(nodes)
        ahead = [value for node in nodes for value in node.writes if self._is_ahead(value)]
        results = execution.compute([*wanted, *ahead], known, _stand_in)
        self._cache = {value: array for value, array in self._cache.items() if value not in results} | results
        held = sum(getattr(array, "nbytes", 0) for array in self._cache.values())
        for value in list(self._cache):  # the oldest first; what later nodes read must stay, or all is run again
            if (held > TRACE_BYTES or len(self._cache) > 500) and value not in results and not self._is_ahead(value):
                held -= getattr(self._cache.pop(value), "nbytes", 0)
        return {value: results[value] for value in wanted}

    def _is_ahead(self, value: Value) -> bool:
        return not self._passed.issuperset(value.readers)


def _stand_in(failure: CannotRun) -> Arrays:
    """Past an operator that nothing can run, go on with noise."""
    if not all(value.is_static and value.known_dtype is not None for value in failure.node.writes):
        raise failure
    return {value: noise(value) for value in failure.node.writes}
