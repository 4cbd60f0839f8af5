"""Take open sizes from the dataset's arrays."""

from __future__ import annotations

from collections.abc import Container
from pathlib import Path

from rkpatch import Draft, UsageError, Value, spell_shape
from rkpatch_data import list_samples, stored_arrays
from rkpatch_shapes.batch_axis import batch_axis, is_named_batch

MOST_READ = 32  # samples; the others are checked when the dataset is


def shapes_in_dataset(job: Draft, given: Container[Value]) -> dict[Value, tuple[int, ...]]:
    """For the inputs that are open beyond a batch. A picture is resized, so it says nothing of a size."""
    inputs = job.graph.inputs
    asked = [value for value in inputs if value not in given and value.known_dtype is not None and _is_open(value)]
    if job.options.dataset is None or not asked:
        return {}
    names = [value.name for value in inputs]
    samples = [stored_arrays(names, entry) for entry in list_samples(Path(job.options.dataset), names)[:MOST_READ]]
    found = {}
    for value in asked:
        shapes = sorted(
            {_completed(value, sample[value.name].shape) for sample in samples if value.name in sample} - {()}
        )
        if len(shapes) > 1:
            raise UsageError(
                f"The dataset has the input {value.name} in several shapes, from {spell_shape(shapes[0])} to "
                f"{spell_shape(shapes[-1])}. Give its samples one shape, or choose with --input-shape."
            )
        if shapes:
            found[value] = shapes[0]
    return found


def _is_open(value: Value) -> bool:
    shape, batch = value.known_shape, batch_axis(value)
    if shape is None:
        return True
    is_surely_batch = batch is not None and (is_named_batch(shape[batch]) or len(shape) > 3)
    return any(
        not (isinstance(s, int) and s) and not (axis == batch and is_surely_batch) for axis, s in enumerate(shape)
    )


def _completed(value: Value, stored: tuple[int, ...]) -> tuple[int, ...]:
    """With its batch axis, if that is left out. Empty if it does not fit the input."""
    if (declared := value.known_shape) is None:
        return stored
    shape = stored if len(stored) == len(declared) else (1, *stored)
    fits = all(size == own for size, own in zip(shape, declared) if isinstance(own, int) and own)
    return shape if len(shape) == len(declared) and fits and all(shape) else ()
