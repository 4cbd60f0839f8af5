"""Give every graph input a static shape."""

from __future__ import annotations

import re
from typing import Any

from rkpatch import Draft, Graph, Stage, UsageError, Value, graph_pass, spell_shape
from rkpatch_shapes.batch_axis import batch_axis
from rkpatch_shapes.dataset_shapes import shapes_in_dataset
from rkpatch_shapes.freeze_and_cut import find_tensor
from rkpatch_shapes.missing_shapes import ask_for_shapes


@graph_pass(Stage.INTERFACE)
def pin_shapes(job: Draft) -> bool:
    """Give every input a static shape: from `--input-shape`, from the dataset's arrays, or a batch of 1."""
    graph, given = job.graph, _given_shapes(job)
    for value in [value for value in graph.inputs if job.options.outputs and not value.readers]:
        graph.inputs.remove(value)
        job.report.interface.append(f"input {value.name} is removed, because the new outputs do not need it")
    given = shapes_in_dataset(job, given) | given
    # A symbol stands for one size in all inputs, unless an exporter uses it for every dynamic size.
    shapes = [value.known_shape or () for value in graph.inputs]
    symbols = {s for shape in shapes for s in shape if isinstance(s, str) and re.search(r"\w", s) and s != "None"}
    symbols -= {size for shape in shapes for size in shape if shape.count(size) > 1}
    sizes: dict[Any, int] = {
        symbol: size
        for value, shape in given.items()
        for symbol, size in zip(value.known_shape or (), shape)
        if symbol in symbols
    }
    for value in graph.inputs:
        declared = value.known_shape or ()
        if (axis := batch_axis(value)) is not None and declared[axis] in symbols:
            sizes.setdefault(declared[axis], 1)

    pinned = {
        value: given.get(value, _completed(value, sizes)) for value in graph.inputs if value.known_dtype is not None
    }
    if unpinned := {value: shape for value, shape in pinned.items() if shape is None or None in shape}:
        raise UsageError(ask_for_shapes(unpinned, symbols))
    for value, shape in pinned.items():
        if shape != value.known_shape:
            job.report.interface.append(
                f"input {value.name}: {spell_shape(value.known_shape)} is now {spell_shape(shape)}"
            )
            if value.is_static:  # all that the file says of other shapes was for the old one
                _forget_shapes(graph)
            value.known_shape = shape
    return True


def _given_shapes(job: Draft) -> dict[Value, tuple[int, ...]]:
    inputs, given = job.graph.inputs, {}
    for name, shape in job.options.input_shape.items():
        if not name and len(inputs) != 1:
            raise UsageError(f"The model has {len(inputs)} inputs, so --input-shape needs a name, as in NAME:1,3,8,8.")
        if name in job.options.input_value:
            continue
        value = find_tensor(name, inputs, "--input-shape", "input") if name else inputs[0]
        if value.known_shape is not None and len(shape) != value.rank:
            raise UsageError(f"--input-shape gives {len(shape)} sizes, but the input is {value!r}. Give {value.rank}.")
        given[value] = tuple(map(int, shape))
    return given


def _completed(value: Value, sizes: dict[Any, Any]) -> tuple[int | None, ...] | None:
    if not value.is_used:  # any size serves an input that nothing reads
        return tuple(sizes.get(size, size if isinstance(size, int) and size else 1) for size in value.known_shape or ())
    if value.known_shape is None:
        return None
    declared = tuple(size or None for size in value.known_shape)  # some exporters write a dynamic size as 0
    batch = batch_axis(value)
    return tuple(
        size if isinstance(size, int) else sizes.get(size, 1 if axis == batch else None)
        for axis, size in enumerate(declared)
    )


def _forget_shapes(graph: Graph) -> None:
    for node in graph.nodes:
        for value in node.writes:
            value.known_shape = value.known_shape and (None,) * value.rank
