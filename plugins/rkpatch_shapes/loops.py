"""Loops with a fixed number of iterations, unrolled."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from rkpatch import Builder, Node, Value, require, rule

MAX_ITERATIONS = 1024
MAX_INNER_ITERATIONS = 4096  # that the loops in a loop's body take in all


@rule("Loop")
def unroll_loop(op: Builder, node: Node) -> list[Value]:
    """The body, once for each iteration, where constants decide how many there are."""
    limit, condition, state = node.input("M"), node.input("cond"), list(node.inputs[2:])
    require(not limit or limit.is_constant, "the number of iterations is computed")
    going_on = condition or op.constant(True)
    counter = node.arg("body").input[0].type.tensor_type
    iterations: list[list[Value]] = []
    for iteration in range(limit.values.item()) if limit else itertools.count():
        require(going_on.is_constant, "the data decide when it ends")
        if not going_on.values.item():
            break
        require(iteration < MAX_ITERATIONS, f"it takes more than {MAX_ITERATIONS} iterations")
        index = np.full([1] * len(counter.shape.dim), iteration, np.int64)
        going_on, *results = op.inline(node, node.arg("body"), index, going_on, *state)
        state = results[: len(state)]
        iterations.append(results[len(state) :])
    require(iterations or len(node.outputs) == len(state), "it has no iterations")
    inner = (made.input("M") for made in op.nodes if made.kind == "Loop")
    inner_count = sum(min(count.values.item(), MAX_ITERATIONS) for count in inner if count and count.is_constant)
    require(
        inner_count <= MAX_INNER_ITERATIONS, f"the loops in it take more than {MAX_INNER_ITERATIONS} iterations in all"
    )
    return [*state, *(_stack(op, column, 0) for column in zip(*iterations))]


@rule("Scan")
def unroll_scan(op: Builder, node: Node) -> list[Value]:
    """The body, once for each slice of the scanned inputs."""
    if node.opset >= 9:
        return _scan(op, node, node.inputs, node.arg("scan_input_directions"))
    lengths, *inputs = node.inputs  # opset 8 has a batch on the first axis of everything
    require(not lengths or (lengths.values == inputs[-1].shape[1]).all(), "its samples have lengths of their own")
    samples = zip(*(_unstack(op, x, 0) for x in inputs))
    results = [_scan(op, node, sample, node.arg("directions")) for sample in samples]
    return [_stack(op, column, 0) for column in zip(*results)]


def _scan(op: Builder, node: Node, inputs: Sequence[Value], backwards: list[int] | None) -> list[Value]:
    zeros, carried = [0] * (len(inputs) + len(node.outputs)), len(inputs) - node.arg("num_scan_inputs")
    state, iterations = list(inputs[:carried]), []
    scanned = zip(inputs[carried:], node.arg("scan_input_axes", zeros), backwards or zeros)
    for slices in zip(*(_unstack(op, x, axis)[:: -1 if back else 1] for x, axis, back in scanned)):
        results = op.inline(node, node.arg("body"), *state, *slices)
        state = results[:carried]
        iterations.append(results[carried:])
    gathered = zip(zip(*iterations), node.arg("scan_output_axes", zeros), node.arg("scan_output_directions", zeros))
    return [*state, *(_stack(op, column[:: -1 if back else 1], axis) for column, axis, back in gathered)]


def _unstack(op: Builder, x: Value, axis: int) -> list[Value]:
    require(0 < x.shape[axis] <= MAX_ITERATIONS, f"it has no iterations, or more than {MAX_ITERATIONS}")
    parts = op.Split(x, [1] * x.shape[axis], axis=axis) if x.shape[axis] > 1 else [x]
    return [op.Squeeze(part, [axis]) for part in parts]


def _stack(op: Builder, parts: Sequence[Value], axis: int) -> Value:
    slices = [op.Unsqueeze(part, [axis]) for part in parts]
    return op.Concat(*slices, axis=axis) if len(slices) > 1 else slices[0]
