"""Say what the model is: which inputs are frozen, where it ends, and what shapes it takes."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rkpatch import Constant, Graph, Job, Node, Stage, UsageError, Value, graph_pass, redirect, spell_shape, suggest

BATCH_NAME = re.compile(r"batch|^(n|b|bs)$", re.IGNORECASE)
LENGTH_NAME = re.compile(r"seq|len|time|frame|step|token|height|width|^[thw]$", re.IGNORECASE)


@graph_pass(Stage.INTERFACE)
def freeze_inputs(job: Job) -> bool:
    """Turn the inputs named by `--input-value` into constants."""
    graph = job.graph
    for name, given in job.options.input_value.items():
        old = _find(name, graph.inputs, "--input-value", "input")
        array = _frozen_value(old, given, job.options.input_shape.get(name))
        frozen = Constant(graph.names.fresh(f"{name}_frozen") if old.is_output else name, array)
        redirect(old, frozen)
        graph.inputs.remove(old)
        if old.is_output:
            Node("Identity", [frozen], [old], {}, name=frozen.name, opset=graph.opset, library=graph.library)
        shown = array.tolist() if array.size <= 8 else f"{array.size} values"
        job.report.interface.append(f"input {name} is frozen to {shown}, and is no longer an input")
    graph.sort()
    return bool(job.options.input_value)


def _frozen_value(value: Value, given: Any, pinned: Sequence[int] | None) -> np.ndarray:
    try:
        array = np.load(given) if isinstance(given, (str, os.PathLike)) else np.asarray(given)
        typed = array.astype(value.dtype)
        if value.dtype.kind in "biu" and not np.array_equal(typed, array):
            raise ValueError(f"it takes {value.dtype} values")
        declared = pinned or (array.shape if value.known_shape is None else value.known_shape)
        offered = (1,) * (len(declared) - array.ndim) + array.shape
        if array.size == 1 and any(not isinstance(size, int) for size in declared[1:]):
            raise ValueError("its shape is open, so it needs --input-shape too")
        shape = [size if isinstance(size, int) else other for size, other in zip(declared, offered)]
        return typed.reshape(shape) if typed.size == np.prod(shape) == 1 else np.broadcast_to(typed, shape).copy()
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise UsageError(f"Cannot freeze the input {value!r}: {error}. Check --input-value.") from error


@graph_pass(Stage.INTERFACE)
def cut_outputs(job: Job) -> bool:
    """End the graph at the tensors named by `--outputs`."""
    if not job.options.outputs:
        return False
    graph, before = job.graph, ", ".join(value.name for value in job.graph.outputs)
    computed = [value for value in graph.values() if value.producer]
    names = dict.fromkeys(job.options.outputs)
    graph.set_outputs([_find(name, computed, "--outputs", "computed tensor") for name in names])
    graph.sort()
    job.report.interface.append(f"the outputs are {', '.join(names)} instead of {before}")
    return True


@graph_pass(Stage.INTERFACE)
def pin_shapes(job: Job) -> bool:
    """Give every input a static shape: from `--input-shape`, or a batch of 1."""
    graph, given = job.graph, _given_shapes(job)
    for value in [value for value in graph.inputs if job.options.outputs and not value.readers]:
        graph.inputs.remove(value)
        job.report.interface.append(f"input {value.name} is gone, since those outputs do not need it")
    # A symbol stands for one size in all inputs, unless an exporter uses it for every open size.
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
        if (axis := _batch_axis(declared)) is not None and declared[axis] in symbols:
            sizes.setdefault(declared[axis], 1)

    pinned = {
        value: given.get(value, _completed(value, sizes)) for value in graph.inputs if value.known_dtype is not None
    }
    if unpinned := {value: shape for value, shape in pinned.items() if shape is None or None in shape}:
        raise UsageError(" ".join(_ask_for_shape(value, shape) for value, shape in unpinned.items()))
    for value, shape in pinned.items():
        if shape != value.known_shape:
            job.report.interface.append(
                f"input {value.name}: {spell_shape(value.known_shape)} is now {spell_shape(shape)}"
            )
            if value.is_static:  # all that the file says of other shapes was for the old one
                _forget_shapes(graph)
            value.known_shape = shape
    return True


def _given_shapes(job: Job) -> dict[Value, tuple[int, ...]]:
    inputs, given = job.graph.inputs, {}
    for name, shape in job.options.input_shape.items():
        if not name and len(inputs) != 1:
            raise UsageError(f"The model has {len(inputs)} inputs, so --input-shape needs a name, as in NAME:1,3,8,8.")
        if name in job.options.input_value:
            continue
        value = _find(name, inputs, "--input-shape", "input") if name else inputs[0]
        if value.known_shape is not None and len(shape) != value.rank:
            raise UsageError(f"--input-shape gives {len(shape)} sizes, but the input is {value!r}. Give {value.rank}.")
        given[value] = tuple(map(int, shape))
    return given


def _batch_axis(shape: Sequence[int | str | None]) -> int | None:
    """The open axis that is the batch: one that is called so, or else the first of several axes."""
    named = [axis for axis, size in enumerate(shape) if isinstance(size, str) and BATCH_NAME.search(size)]
    is_first = len(shape) > 1 and not isinstance(shape[0], int) and not LENGTH_NAME.search(shape[0] or "")
    return named[0] if named else 0 if is_first else None


def _completed(value: Value, sizes: dict[Any, Any]) -> tuple[int | None, ...] | None:
    if not value.is_used:  # any size serves an input that nothing reads
        return tuple(sizes.get(size, size if isinstance(size, int) and size else 1) for size in value.known_shape or ())
    if value.known_shape is None:
        return None
    declared = tuple(size or None for size in value.known_shape)  # some exporters write an open size as 0
    batch = _batch_axis(declared)
    return tuple(
        size if isinstance(size, int) else sizes.get(size, 1 if axis == batch else None)
        for axis, size in enumerate(declared)
    )


def _ask_for_shape(value: Value, shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return f"The input {value.name} has no shape. Give one with --input-shape {shlex.quote(value.name + ':1,...')}."
    declared = value.known_shape or ()
    open_axes = [f"{axis} ({declared[axis] or '?'})" for axis, size in enumerate(shape) if size is None]
    example = shlex.quote(f"{value.name}:{','.join(str(size or 'SIZE') for size in shape)}")
    return f"The input {value.name} has an open size on axis {' and '.join(open_axes)}. Pin it: --input-shape {example}"


def _forget_shapes(graph: Graph) -> None:
    for node in graph.nodes:
        for value in node.writes:
            value.known_shape = value.known_shape and (None,) * value.rank


def _find(name: str, among: Iterable[Value], flag: str, what: str) -> Value:
    by_name = {value.name: value for value in among}
    if name not in by_name:
        raise UsageError(f"{flag} names {name}, but the model has no such {what}{suggest(name, by_name)}.")
    return by_name[name]
