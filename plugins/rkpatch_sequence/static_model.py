"""Put a padded graph's inputs and outputs together, with the step that pads and trims them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import rkpatch
from rkpatch import Builder, Graph, Sample, Value
from rkpatch_sequence.caches import cache_behind, source_of
from rkpatch_sequence.open_axes import OpenAxes
from rkpatch_sequence.padding import labels, mixing, moving, windows
from rkpatch_sequence.padding.padder import Axes, Masking, Padded, Padder
from rkpatch_sequence.portable.steps import Pad
from rkpatch_sequence.probes import Probe
from rkpatch_sequence.sizes import as_plain

RULES = {**labels.RULES, **moving.RULES, **mixing.RULES, **windows.RULES}


@dataclass
class StaticModel:
    graph: Graph
    pad: Pad
    padder: Padder
    outputs: dict[str, Axes]
    reach: Fraction | None  # None if some element depends on the whole length, or on its place in it

    @cached_property
    def run_padded(self) -> Callable[[Sample], Sample]:
        return function_of(self.graph)

    def run(self, sample: Sample) -> Sample:
        """As the original is run."""
        return self.pad.run(sample, self.run_padded)


def function_of(graph: Graph) -> Callable[[Sample], Sample]:
    """From its inputs by name to its outputs by name."""
    function = rkpatch.as_function(graph.outputs, graph.inputs)

    def run(tensors: Sample) -> Sample:
        results = function({value: tensors[value.name] for value in graph.inputs})
        return {value.name: array for value, array in zip(graph.outputs, results)}

    return run


def pad_graph(original: Graph, axes: OpenAxes, probes: Sequence[Probe], masking: Masking) -> StaticModel:
    """Raises `Unpaddable` at the node where it cannot be done."""
    graph = original.copy()
    padder = Padder(graph, axes, probes, masking)
    padder.pad(RULES)
    inputs = {value: padder[value] for value in graph.inputs if value.is_used or value.name not in axes.inputs}
    limits = {name: list(ends) for name, ends in axes.limits.items() if ends[0] < ends[1]}
    pad = Pad(
        limits,
        {value.name: as_plain(x.axes) for value, x in inputs.items() if x.axes},
        outputs={},
        added={},
        stated={length: name for length, name in axes.stated.items() if length in limits},
        caches={},
        empty={},
    )
    results = {y.name: x for y in graph.outputs if (x := _for_the_npu(y, padder, pad))}
    reach = max(padder.reach[y] for y in graph.outputs)
    pad.outputs = {name: as_plain(x.axes) for name, x in results.items() if x.axes}
    graph.set_outputs(_named(graph, {name: x.value for name, x in results.items()}))
    graph.inputs = []
    graph.sort()
    live = set(graph.values())
    added = {length: value for length, value in padder.books.added.items() if value in live}
    pad.added = {length: value.name for length, value in added.items()}
    graph.inputs = [*(x.value for x in inputs.values() if x.value in live or not x.axes), *added.values()]
    is_local = padder.is_local and live.isdisjoint(padder.whereabouts)
    return StaticModel(graph, pad, padder, {name: x.axes for name, x in results.items()}, reach if is_local else None)


def _for_the_npu(y: Value, padder: Padder, pad: Pad) -> Padded | None:
    """What is left of an output once the step does what it can: append to a cache, or pass an input on."""
    source = source_of(y)
    if not all(padder.shape(y)):
        pad.empty[y.name] = [list(padder.shape(y)), padder[y].value.dtype.name]
        return None
    has_others = any(source_of(other) not in padder.graph.inputs for other in padder.graph.outputs)
    if has_others and source in padder.graph.inputs and source.known_dtype == y.known_dtype and padder[source].axes:
        pad.caches[y.name] = [source.name, None]
        return None
    if (cache := cache_behind(y, padder.graph)) and cache.axis in padder[cache.past].axes:
        pad.caches[y.name] = [cache.past.name, cache.axis]
        return padder[cache.new]
    return padder[y]


def _named(graph: Graph, results: dict[str, Value]) -> list[Value]:
    """Each under the name of its output."""
    inner = {value.name: value for node in rkpatch.upstream(results.values()) for value in node.writes}
    outputs = []
    for name, value in results.items():
        if value.name != name:
            if name in inner:
                inner[name].name = graph.names.fresh(f"{name}_whole")
            value = Builder(graph, value.producer or graph.nodes[-1]).identity(value)
            value.name = name
        outputs.append(value)
    return outputs
