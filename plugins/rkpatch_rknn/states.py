"""Give a state's output the layout, the type and the scale of the input that it feeds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rkpatch import LAYOUT, Builder, Value
from rkpatch_build import TO_CHANNELS_LAST, Task, joined_settings
from rkpatch_rknn import zero_copy

TANH_AS_GELU = "replace_torch_gelu2"  # as the compiler's log calls it


def transposed(task: Task) -> list[str]:
    """The runtime takes a 4-D input as NHWC, and gives an output as it is. A zero-copy chip has NHWC at both ends."""
    outputs = () if zero_copy.is_needed(task) or len(task.variants) > 1 else task.graph.outputs
    return [y.name for y in outputs if y.name in task.states and y.rank == 4]


def adapt(task: Task) -> Task:
    if not task.states:
        return task
    graph = task.graph.copy()
    ends = {value.name: value for value in (*graph.inputs, *graph.outputs)}
    raised, clipping = dict.fromkeys(task.raised), dict(task.clipping)
    for y, x in task.states.items():
        layers = [*_nearest_layers(ends[x], forward=True), *_nearest_layers(ends[y], forward=False)]
        if not raised.keys().isdisjoint(layers):
            raised |= dict.fromkeys(layers)
        for name in (x, y):
            clipping.pop(name, None)
    outputs = {value: value for value in graph.outputs}
    for old in (value for value in outputs if value.name in transposed(task)):
        outputs[old] = new = Builder(graph, old.node).Transpose(old, perm=TO_CHANNELS_LAST)
        new.name, old.name = old.name, graph.names.fresh(f"{old.name}_nchw")
    graph.set_outputs([outputs[value] for value in graph.outputs])
    graph.sort()
    return replace(task, graph=graph, raised=list(raised), clipping=clipping, settings=_settings(task))


def _settings(task: Task) -> Mapping[str, Any]:
    """The compiler puts its own GELU in the place of the form with Tanh, and the difference adds up in a cache.

    For one token at a time, the layers that this saves cost next to nothing.
    """
    shapes = {value.name: value.shape for value in (*task.graph.inputs, *task.graph.outputs)}
    has_cache = any(shapes[y] != shapes[x] for y, x in task.states.items())
    if task.precision != "fp16" or not has_cache or not any(node.op == "Tanh" for node in task.graph.nodes):
        return task.settings
    return joined_settings({"disable_rules": [TANH_AS_GELU]}, task.settings)


def _nearest_layers(value: Value, forward: bool) -> list[str]:
    """Those that decide its type: up to the first that does more than move data."""
    names = []
    for node in value.readers if forward else filter(None, [value.producer]):
        names.append(node.name)
        if node.op in LAYOUT:
            further = node.writes if forward else [x for x in node.reads if not x.is_constant]
            names += [name for x in further for name in _nearest_layers(x, forward)]
    return names
