"""Integer inputs that hold a length or an offset."""

from __future__ import annotations

import re

import numpy as np

from rkpatch import CannotRun, Graph, Value
from rkpatch_sequence.open_axes import OpenAxes
from rkpatch_sequence.probes import dependents, first_true, run_probe

LENGTH_NAME = re.compile(r"len(gth)?s?(?![a-z])|(^|_)(n|num)_(frame|sample|step|token)", re.IGNORECASE)
PAST_NAME = re.compile(r"past|cache|offset", re.IGNORECASE)
MOST_TRIED = 8  # sizes of the inputs, for a counter that must equal one


def find_counters(graph: Graph, axes: OpenAxes) -> None:
    """Tie each to the open axis that it describes. One that only decides a Range or a Slice is a length of its own."""
    described = None  # the latest open length: a counter usually follows its tensor
    for value in graph.inputs:
        layouts = axes.inputs.get(value.name, {}).values()
        described = next((size.length for layout in layouts for size in layout if size.length), described)
        if not _is_counter(value, axes):
            continue
        length = axes.past if axes.past and PAST_NAME.search(value.name) else described or next(iter(axes.limits), None)
        if length and (LENGTH_NAME.search(value.name) or (length == axes.past and PAST_NAME.search(value.name))):
            axes.counters[value.name] = length
            if decides_shapes(graph, value):
                axes.stated.setdefault(length, value.name)
        elif decides_shapes(graph, value):
            axes.counters[value.name] = axes.stated[value.name] = value.name
            axes.limits[value.name] = (1, 1)
    for name in [name for name, length in axes.counters.items() if length == name]:
        axes.limits[name] = least, most = _range_of(graph, axes, name)
        if least == most:  # it must be the size of a static axis. Less is then a length within that axis, and data
            del axes.stated[name]


def _is_counter(value: Value, axes: OpenAxes) -> bool:
    """One number, or one for each sample."""
    is_integer = value.known_dtype is not None and value.dtype.kind == "i"
    return (
        is_integer
        and value.name not in axes.inputs
        and (value.size == 1 or (value.rank == 1 and bool(LENGTH_NAME.search(value.name))))
    )


def decides_shapes(graph: Graph, value: Value) -> bool:
    reached = dependents(graph, [value])
    bounds = (x for node in graph.nodes for x in {"Range": node.inputs, "Slice": node.inputs[1:3]}.get(node.op, ()))
    return not reached.isdisjoint(bounds)


def _range_of(graph: Graph, axes: OpenAxes, name: str) -> tuple[int, int]:
    """The values at which the model runs, with shapes that grow in step. Raises `CannotRun` if there are none."""

    def sizes(count: int) -> np.ndarray | None:
        try:
            shapes = run_probe(graph, axes, axes.most | {name: count}).shapes
        except CannotRun:
            return None
        return np.array([size for _, shape in sorted(shapes.items()) for size in shape])

    own = sorted({size for value in graph.inputs for size in value.shape}, reverse=True)[:MOST_TRIED]
    for anchor in (2, *(size - 1 for size in own if size > 3)):
        if (start := sizes(anchor)) is not None and (step := sizes(anchor + 1)) is not None:
            break
    else:
        only = next((size for size in own if sizes(size) is not None and sizes(size + 1) is None), None)
        if only is None:
            raise CannotRun(graph.nodes[-1], f"no value of {name} is found that the model takes")
        return only, only

    def is_in_step(count: int) -> bool:
        found = sizes(count)
        return found is not None and np.array_equal(found, start + (count - anchor) * (step - start))

    largest = max(size for value in graph.values() if value.is_static for size in (anchor + 1, *value.shape))
    return first_true(is_in_step, 0, anchor), -first_true(lambda count: is_in_step(-count), -largest, -anchor - 1)
