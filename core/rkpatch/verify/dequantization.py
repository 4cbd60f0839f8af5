"""Hold a rewrite that takes quantization out to what the rounding can explain."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from rkpatch.ir.nodes import Node, Value, upstream
from rkpatch.runtime import execution, shaking
from rkpatch.runtime.execution import Arrays
from rkpatch.runtime.shaking import Shakes

STEPS = 255  # over which a dynamic quantizer spreads a tensor's range
LARGEST = 2**30  # a rounded bias beyond this overflows the original's 32-bit sum


def half_steps(nodes: Iterable[Node]) -> Shakes:
    """The tensors that these nodes round, each with half of its step."""
    shakes: dict[Value, Callable[[np.ndarray], float]] = {}
    for node in nodes:
        if node.op.startswith("DynamicQuantize"):
            shakes[node.inputs[0]] = lambda x: _grid(x)[1] / 2
        elif node.op == "QuantizeLinear" and node.inputs[1].is_constant:
            shakes[node.inputs[0]] = _always(float(node.inputs[1].values.max()) / 2)
        elif node.kind in ("Ceil", "Floor", "Round"):
            shakes[node.inputs[0]] = _always(0.5)
        if node.op == "DynamicQuantizeLSTM":  # it also rounds its state, for which the recurrent scale stands
            shakes[node.inputs[10]] = lambda scale: 2 * float(scale.max()) / STEPS
    return shakes


def is_explained(old: Sequence[Value], new: Sequence[Value], feeds: Arrays) -> bool:
    """Whether `new` is `old` but for rounding. An input is put on its quantizer's grid, where it loses nothing."""
    nodes = upstream(old, feeds)
    dynamic = {node.inputs[0] for node in nodes if node.op.startswith("DynamicQuantize")}.intersection(feeds)
    feeds = feeds | {value: _on_grid(feeds[value]) for value in dynamic}
    shakes = {value: step for value, step in half_steps(nodes).items() if value not in dynamic}
    wanted, got = execution.compute([*old, *shakes], feeds), execution.compute(new, feeds)
    if not all(np.abs(wanted[value]).max(initial=0) < LARGEST for value in shakes):
        return True
    furthest = shaking.reach(old, feeds, shakes)
    return all(shaking.is_within(got[mine], wanted[theirs], furthest.get(theirs)) for mine, theirs in zip(new, old))


def _grid(x: np.ndarray) -> tuple[float, float]:
    """The lowest value and the step."""
    low, high = float(x.min(initial=0)), float(x.max(initial=0))
    return low, (high - low) / STEPS


def _on_grid(x: np.ndarray) -> np.ndarray:
    low, step = _grid(x)
    return np.asarray((np.round((x - low) / step) + np.round(low / step)) * step, x.dtype) if step else x


def _always(size: float) -> Callable[[Any], float]:
    return lambda _: size
