"""Compare a session's outputs with those of the original model."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import rkpatch
from rkpatch import CannotRun, Sample, UsageError, suggest
from rkpatch_build import OutputAccuracy
from rkpatch_quantize import AccuracyMeter
from rkpatch_run.portable.runner import Plan, normalize

FLOAT_ERROR = 0.01  # what a result of `apply` may have


class Comparison:
    def __init__(self, original: Path, is_exact: bool) -> None:
        self._path, self._graph, self._is_exact = original, rkpatch.load(original), is_exact
        self._meters: dict[tuple[str, tuple[int, ...]], AccuracyMeter] = {}
        self.other_shapes = Counter[str]()  # samples on which an output's shape is not the original's

    def add(self, plan: Plan, sample: Sample, outputs: dict[str, Any]) -> None:
        is_ranked = any(node.op == "TopK" for node in self._graph.nodes)
        for name, wanted in self._run_original(plan, sample, list(outputs)).items():
            if np.shape(outputs[name]) != np.shape(wanted):
                self.other_shapes[name] += 1
            elif np.size(wanted):
                meter = self._meters.setdefault((name, wanted.shape), AccuracyMeter(name, is_ranked))
                meter.add(outputs[name], wanted)

    def _run_original(self, plan: Plan, sample: Sample, names: list[str]) -> dict[str, Any]:
        tensors = {value.name: value for value in self._graph.values()}
        for name in (name for name in (*sample, *names) if name not in tensors):
            raise UsageError(f"{self._path} has no tensor {name}{suggest(name, tensors)}. Name the original model.")
        known = {name: np.array(value) for name, value in plan.constants.items() if value is not None}
        known |= {
            facts["name"]: normalize(sample[facts["name"]], facts) for facts in plan.inputs if facts["name"] in sample
        }
        wanted = [tensors[name] for name in names]
        needed = {value for node in rkpatch.upstream(wanted) for value in node.reads}
        for value in (value for value in self._graph.inputs if value in needed and value.name not in known):
            raise UsageError(f"{self._path} needs the input {value.name}, whose value the result does not record.")
        fed = {value: _as_input(known[value.name], value) for value in tensors.values() if value.name in known}
        try:
            return {value.name: array for value, array in rkpatch.compute(wanted, fed).items()}
        except CannotRun as failure:
            raise UsageError(f"Cannot compare with {self._path}, since {failure}. Leave out --compare.") from failure

    def results(self) -> list[OutputAccuracy]:
        """For each output, at the shape where it is worst."""
        groups = rkpatch.terminal.grouped((meter.result() for meter in self._meters.values()), lambda x: x.name)
        return [min(group, key=lambda output: (not output.collapsed, output.worst_cosine)) for group in groups]

    def faults(self, min_cosine: float | None) -> list[str]:
        """Rounding may change the number of boxes, so another shape counts only where nothing was quantized."""
        found = [f"{name} has another shape" for name in self.other_shapes if self._is_exact]
        for output in self.results():
            if output.collapsed:
                found.append(f"{output.name} has collapsed: {output.collapsed}")
            elif min_cosine is not None and output.worst_cosine < min_cosine:
                found.append(f"{output.name} has a cosine of {output.worst_cosine:.4f}")
            elif min_cosine is None and self._is_exact and output.error > FLOAT_ERROR:
                found.append(f"{output.name} is off by {output.error:.1%}")
        return found


def _as_input(array: np.ndarray, value: rkpatch.Value) -> np.ndarray:
    """A frozen value is recorded without its axes of size 1, and one number may stand for all."""
    if value.known_shape is not None:
        shape = [size if isinstance(size, int) else 1 for size in value.known_shape]
        if array.ndim < len(shape) and array.size == np.prod(shape):
            array = array.reshape(shape)
        elif array.ndim < len(shape):
            array = np.broadcast_to(array, shape)
    return array.astype(value.dtype)
