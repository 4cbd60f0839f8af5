"""What a chip needs whose runtime converts nothing on the CPU: 4-D tensors, and int8 where raw pixels come in."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rkpatch import Builder, Graph, Value, Variable, redirect
from rkpatch_build import TO_CHANNELS_LAST, Problem, Task
from rkpatch_data import Feed

FEWEST_CHANNELS = 8  # fewer, such as a box's four, are split and joined on the CPU in int16


def is_needed(task: Task) -> bool:
    return bool(task.target.settings.get("zero_copy_only"))


def adapt(task: Task) -> Task:
    if not is_needed(task):
        return task
    (variant,), graph = task.variants, task.graph.copy()
    for files in (*variant.calibration, *variant.trials):
        for path, feed in zip(files, variant.feeds):
            if len(feed.shape) != 4:
                array = np.load(path).transpose(2, 0, 1) if feed.channel_axis == 2 else np.load(path)
                np.save(path, np.ascontiguousarray(array).reshape(_fed_shape(feed)))
    pixels = {feed.name for feed in variant.feeds if feed.takes_bytes}
    if task.precision == "int16" and pixels:  # only a mix of precisions can start in int8
        task = replace(task, precision="int8", raised=[node.name for node in graph.nodes])
    for position, (value, feed) in enumerate(zip(graph.inputs, variant.feeds)):
        starts_wide = value.name in pixels and any(reader.name in task.raised for reader in value.readers)
        graph.inputs[position] = _fed_in_four_dimensions(graph, value, feed, starts_wide)
    inner_names = _end_in_four_dimensions(graph)
    graph.sort()
    feeds = [replace(feed, shape=_fed_shape(feed)) for feed in variant.feeds]
    clipping = {inner_names.get(name, name): shares for name, shares in task.clipping.items()}
    return replace(task, graph=graph, variants=[replace(variant, feeds=feeds)], clipping=clipping)


def in_four_dimensions(shape: Sequence[int]) -> tuple[int, ...]:
    """The same elements in the same order, with channels second as the compiler has them inside."""
    if len(shape) >= 4:
        return shape[0], math.prod(shape[1:-2]), *shape[-2:]
    inner = list(shape[1:] if len(shape) > 1 and shape[0] == 1 else shape) or [1]
    if len(inner) == 2 and inner[0] < FEWEST_CHANNELS:
        inner.insert(0, 1)
    return (1, *inner) if len(inner) == 3 else (1, inner[0], 1, math.prod(inner[1:]))


def _fed_shape(feed: Feed) -> tuple[int, ...]:
    if len(feed.shape) == 3 and feed.channel_axis is not None:
        return 1, feed.shape[feed.channel_axis], *feed.picture_size
    return in_four_dimensions(feed.shape)


def _fed_in_four_dimensions(graph: Graph, old: Value, feed: Feed, starts_wide: bool) -> Value:
    if not old.readers or (old.rank == 4 and not starts_wide):
        return old
    op, new = Builder(graph, old.readers[0]), Variable(old.name, old.dtype, _fed_shape(feed))
    # The input has the type of its first layer, and only int8 takes pixels. This one leaves them as they are.
    first = op.Conv(new, np.eye(new.shape[1], dtype=np.float32)[..., None, None]) if starts_wide else new
    if starts_wide:
        first.node.name = first.node.origin = first.name = graph.names.fresh("pixels")
    first = op.Transpose(first, perm=TO_CHANNELS_LAST) if feed.channel_axis == 2 else first
    redirect(old, first if old.rank == 4 else op.Reshape(first, old.shape))
    return new


def _end_in_four_dimensions(graph: Graph) -> dict[str, str]:
    """The outputs keep their names. Returns the new names of the tensors that had them."""
    outputs, inner_names = {value: value for value in graph.outputs}, {}
    for old in outputs:
        if old.rank != 4 and old.producer:
            outputs[old] = new = Builder(graph, old.producer).Reshape(old, in_four_dimensions(old.shape))
            new.name, old.name = old.name, graph.names.fresh(f"{old.name}_inner")
            inner_names[new.name] = old.name
    graph.set_outputs([outputs[value] for value in graph.outputs])
    return inner_names


def problems(task: Task, tensors: Mapping[str, Mapping[str, Any]]) -> list[Problem]:
    """The compiler may still widen an input."""
    advice = "leave the first layers out of --keep-float, or build with --min-cosine 0"
    return [
        Problem(f"the input {feed.name} is int16, and so takes no raw pixels on {task.target.name}", advice)
        for feed in task.variants[0].feeds
        if is_needed(task) and feed.takes_bytes and tensors[feed.name]["npu_dtype"] == "int16"
    ]
