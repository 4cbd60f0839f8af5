"""Run a graph layer by layer, so that any of its tensors and weights can be rounded."""

from __future__ import annotations

import contextvars
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np

import rkpatch
from rkpatch import Graph, Sample, Value
from rkpatch_quantize.simulation.arithmetic import Rounder
from rkpatch_quantize.simulation.layers import Layer, fuse
from rkpatch_quantize.simulation.weights import is_float

T = TypeVar("T")
R = TypeVar("R")
Arrays = dict[Value, np.ndarray]

MOST_THREADS = 8
THREADS_BYTES = 1 << 30  # of tensors that all threads together hold


@dataclass(frozen=True)
class Rounding:
    """Where a run differs from float32."""

    tensors: Mapping[Value, Rounder] = field(default_factory=dict)
    constants: Mapping[Value, np.ndarray] = field(default_factory=dict)


class Simulator:
    def __init__(self, graph: Graph, fuses_activations: bool) -> None:
        self.graph, self.layers = graph, fuse(graph, fuses_activations)
        self._fed = {layer: [*layer.inputs, *_constants_of(layer)] for layer in self.layers}
        self._functions = {
            layer: rkpatch.as_function(layer.outputs, fed, threads=1) for layer, fed in self._fed.items()
        }
        self._last_reader = {value: layer for layer in self.layers for value in layer.inputs if not value.is_output}
        self._constants: Arrays = {}

    @cached_property
    def tensors(self) -> dict[Value, list[Layer]]:
        """Each tensor that has a scale of its own, with the layers that write it, pass it on or read it."""
        found: dict[Value, list[Layer]] = {value: [] for value in self.graph.inputs if is_float(value)}
        source = {value: value for value in found}
        for layer in self.layers:
            for value in dict.fromkeys(source[value] for value in layer.inputs if value in source):
                found[value].append(layer)
            passed = source.get(layer.nodes[0].inputs[0]) if layer.keeps_scale else None
            for value in filter(is_float, layer.outputs):
                source[value] = passed or value
                found.setdefault(source[value], [layer])
        return found

    def run(self, sample: Sample, rounding: Rounding) -> list[np.ndarray]:
        """The graph's outputs."""
        return self.rerun({value: sample[value.name] for value in self.graph.inputs}, rounding)

    def trace(self, sample: Sample) -> Arrays:
        """Every tensor between layers, in float32."""
        arrays = {value: sample[value.name] for value in self.graph.inputs}
        for layer in self.layers:
            arrays |= self.run_layer(layer, arrays)
        return arrays

    def rerun(self, trace: Arrays, rounding: Rounding) -> list[np.ndarray]:
        """As `run`, but take from `trace` whatever the rounding does not reach."""
        with np.errstate(all="ignore"):
            changed = {value: rounder(trace[value]) for value, rounder in rounding.tensors.items() if value in trace}
            arrays, stale = {**trace, **changed, **rounding.constants}, {*changed, *rounding.constants}
            for layer in self.layers:
                if layer.outputs[0] not in trace or not stale.isdisjoint(self._fed[layer]):
                    for value, array in self.run_layer(layer, arrays).items():
                        arrays[value] = rounding.tensors[value](array) if value in rounding.tensors else array
                    stale.update(layer.outputs)
                for value in layer.inputs:
                    if self._last_reader.get(value) is layer:
                        del arrays[value]
        return [value.values if value.is_constant else arrays[value] for value in self.graph.outputs]

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Do `work` on several cores. Results come in order, and only a few exist at once."""
        trace_bytes = sum(value.nbytes for value in self.tensors) + 1
        threads = max(1, min(len(os.sched_getaffinity(0)), MOST_THREADS, THREADS_BYTES // trace_bytes))
        running: deque[Future[R]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for item in items:
                running.append(pool.submit(contextvars.copy_context().run, work, item))
                if len(running) > threads:
                    yield running.popleft().result()
            yield from (future.result() for future in running)

    def unload(self) -> None:
        """Let go of the weights that were read from disk, since a compiler may need all the memory."""
        self._constants.clear()

    def run_layer(self, layer: Layer, arrays: Mapping[Value, np.ndarray]) -> Arrays:
        """`arrays` has its inputs, and any constants that are changed."""
        feeds = {value: arrays[value] if value in arrays else self._load(value) for value in self._fed[layer]}
        return dict(zip(layer.outputs, self._functions[layer](feeds)))

    def _load(self, constant: Value) -> np.ndarray:
        if constant not in self._constants:
            self._constants[constant] = constant.values
        return self._constants[constant]


def _constants_of(layer: Layer) -> Sequence[Value]:
    """Those that quantization changes."""
    if layer.weights:
        return list(filter(None, (layer.weights.constant, layer.weights.bias)))
    return list(dict.fromkeys(layer.operands))
