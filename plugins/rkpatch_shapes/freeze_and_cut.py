"""Turn graph inputs into constants, and choose other graph outputs."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rkpatch import Constant, Draft, Node, Stage, UsageError, Value, Variable, graph_pass, redirect, suggest, terminal


@graph_pass(Stage.INTERFACE)
def settle_default_inputs(job: Draft) -> bool:
    """An input with a default value is a constant, unless `--input-shape` or `--input-value` names it."""
    graph, named = job.graph, {*job.options.input_shape, *job.options.input_value}
    defaults = [value for value in graph.values() if value.is_constant and value.info]
    for default in (value for value in defaults if value.name in named):
        graph.inputs.append(kept := Variable(default.name, default.dtype, default.shape))
        redirect(default, kept)
    if frozen := [value for value in defaults if value.name not in named]:
        keep = shlex.quote(f"{frozen[0].name}:{','.join(map(str, frozen[0].shape))}")
        job.report.interface.append(
            f"these inputs have default values, and are now constants: {terminal.some([v.name for v in frozen])}; "
            f"to keep one, pass its shape, as in --input-shape {keep}"
        )
    for value in frozen:
        value.info = None
    return len(frozen) < len(defaults)


@graph_pass(Stage.INTERFACE)
def freeze_inputs(job: Draft) -> bool:
    """Turn the inputs named by `--input-value` into constants."""
    graph = job.graph
    for name, given in job.options.input_value.items():
        old = find_tensor(name, graph.inputs, "--input-value", "input")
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
            raise ValueError("its shape is dynamic, so it needs --input-shape too")
        shape = [size if isinstance(size, int) else other for size, other in zip(declared, offered)]
        return typed.reshape(shape) if typed.size == np.prod(shape) == 1 else np.broadcast_to(typed, shape).copy()
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise UsageError(f"Cannot freeze the input {value!r}: {error}. Check --input-value.") from error


@graph_pass(Stage.INTERFACE)
def cut_outputs(job: Draft) -> bool:
    """End the graph at the tensors named by `--outputs`."""
    if not job.options.outputs:
        return False
    graph, before = job.graph, ", ".join(value.name for value in job.graph.outputs)
    computed = [value for value in graph.values() if value.producer]
    names = dict.fromkeys(job.options.outputs)
    graph.set_outputs([find_tensor(name, computed, "--outputs", "computed tensor") for name in names])
    graph.sort()
    job.report.interface.append(f"the outputs are {', '.join(names)} instead of {before}")
    return True


def find_tensor(name: str, among: Iterable[Value], flag: str, what: str) -> Value:
    by_name = {value.name: value for value in among}
    if name not in by_name:
        raise UsageError(f"{flag} names {name}, but the model has no such {what}{suggest(name, by_name)}.")
    return by_name[name]
