"""The versions that a model goes through, and what each gives for a sample."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rkpatch.analysis import uses
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Value
from rkpatch.ir.op_kinds import COMPARISONS, LAYOUT
from rkpatch.runtime import execution
from rkpatch.runtime.compare import HALF_RANGE, HIDDEN, NARROW, TOLERANCE, is_float
from rkpatch.runtime.execution import Arrays, CannotRun, Sample
from rkpatch.runtime.shaking import Shakes
from rkpatch.verify import decisions

HUGE = 1e30
TAKE_MASKS = uses.LOCAL | uses.ABSORB_INFINITY | uses.ABSORB_ONE_SIGN | uses.IGNORE_INFINITY | {"Attention"}
NAN_GUARDS = COMPARISONS | LAYOUT | {"IsInf", "IsNaN", "Shape", "Where"}

Tensors = dict[str, Any]  # by name


@dataclass(frozen=True)
class SplitOutput:
    """A graph output that a pass replaced with several. Joined along `axis`, the `parts` give it."""

    axis: int
    parts: list[str]

    def join(self, outputs: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([outputs[part] for part in self.parts], self.axis)


@dataclass(frozen=True, eq=False)
class Step:
    """The graph as a pass or the rules left it."""

    name: str
    graph: Graph
    split_outputs: Mapping[str, SplitOutput] = field(default_factory=dict)
    is_pass: bool = False
    tolerance: float = TOLERANCE
    # For one inexact rule alone, by the tensors of the step before:
    shakes: Shakes | None = None  # the roundings that it takes out
    accepted: Mapping[Value, float] = field(default_factory=dict)  # its results, with the error that each may have
    fitted_to: Sequence[int] = ()  # how many samples it asked of the dataset, each time

    @property
    def is_exact(self) -> bool:
        return self.shakes is None and not self.accepted and self.tolerance <= TOLERANCE

    @functools.cached_property
    def computed(self) -> dict[str, Value]:
        return {value.name: value for node in self.graph.nodes for value in node.writes}

    @functools.cached_property
    def has_halves(self) -> bool:
        return any(value.dtype.name in NARROW for value in self.graph.values() if value.known_dtype is not None)

    def fed(self, sample: Sample) -> Arrays:
        return {value: sample[value.name] for value in self.graph.inputs}

    def run(self, sample: Sample) -> Run | CannotRun:
        wanted, function = self._function
        try:
            return Run(self, sample, self._named(dict(zip(wanted, function(self.fed(sample))))))
        except CannotRun as failure:
            return failure

    def run_pinned(self, sample: Sample, pins: Tensors) -> Tensors:
        """The outputs and the pinned tensors as they are computed when the readers of those get the `pins`."""
        edits = {self.computed[name]: functools.partial(_pin, pin) for name, pin in pins.items()}
        return self._named(execution.compute_with([*self.graph.outputs, *edits], self.fed(sample), edits))

    @functools.cached_property
    def _function(self) -> tuple[list[Value], Any]:
        wanted = [*self.graph.outputs, *decisions.ranked(self.graph)]
        return wanted, execution.as_function(wanted, self.graph.inputs)

    def _named(self, results: Arrays) -> Tensors:
        tensors, outputs = {v.name: array for v, array in results.items()}, {v.name for v in self.graph.outputs}
        return tensors | {
            name: split.join(tensors) for name, split in self.split_outputs.items() if name not in outputs
        }


@dataclass(frozen=True)
class Run:
    step: Step
    sample: Sample
    tensors: Tensors  # the outputs, and the scores that are ranked

    @property
    def outputs(self) -> Tensors:
        return {value.name: self.tensors[value.name] for value in self.step.graph.outputs}

    def overflows_float16(self) -> bool:
        """Whether a tensor is out of any NPU's range, and not as a mask is. Passes may then change what follows."""
        return any((array > HALF_RANGE).any() for _, array in self._floats())

    def masks_a_whole_row(self) -> bool:
        """Whether a query may see no key, by a finite mask. Its row need not keep its values."""
        nodes = [node for node in self.step.graph.nodes if node.kind == "Softmax" or "Attention" in node.op]
        read = execution.compute([value for node in nodes for value in node.reads], self.step.fed(self.sample))
        peaks = (
            read[x].max(node.arg("axis"), initial=-np.inf) if node.kind == "Softmax" else read[x]
            for node in nodes
            for x in node.reads
            if is_float(read[x])
        )
        return any((np.isfinite(peak) & (peak < HIDDEN)).any() for peak in peaks)

    def is_spoiled(self) -> bool:
        """Whether the model is not meant for the sample: a NaN is not caught by a guard, or a sum overflows."""
        peaks = {value: float(np.abs(array).max(initial=0)) for value, array in self._floats()}
        with_nan = {value for value, peak in peaks.items() if math.isnan(peak)}
        losers = {node.kind for value in with_nan for node in value.readers if with_nan.isdisjoint(node.writes)}
        overflows = any(node.kind not in TAKE_MASKS for value in peaks if peaks[value] > HUGE for node in value.readers)
        return overflows or any(value.is_output for value in with_nan) or not losers <= NAN_GUARDS

    def _floats(self) -> Iterator[tuple[Value, np.ndarray]]:
        results = execution.stream(list(self.step.computed.values()), self.step.fed(self.sample))
        return ((value, array) for value, array in results if is_float(array))


def _pin(pin: Any, computed: Any) -> Any:
    return pin if is_like(pin, computed) else computed


def is_like(a: Any, b: Any) -> bool:
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and (a.shape, a.dtype) == (b.shape, b.dtype)
