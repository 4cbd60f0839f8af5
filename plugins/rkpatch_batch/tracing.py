"""Follow the batch through a graph, node by node, and rewrite each node that assumes one sample."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

import numpy as np

import rkpatch
from rkpatch import ELEMENTWISE, RESHAPES, Builder, Decline, Graph, Node, Value, Variable, require
from rkpatch_batch import lanes
from rkpatch_batch.carriers import ALONG_AXES, MIXING, Carrier, carriers, worked_axes
from rkpatch_batch.lanes import Batched, Lane

CAN_LIFT = ELEMENTWISE | (ALONG_AXES - {"Pad", "Tile"}) | {"MatMul", "Gather", "Expand"}


class Untraceable(Exception):
    def __init__(self, node: Node, why: str) -> None:
        self.node, self.why = node, why


class Tracer:
    """Samples arrive stacked on axis 0 of every input, and leave stacked on one axis of every output."""

    def __init__(self, graph: Graph, takes_any_lane: bool = False) -> None:
        self.graph, self._takes_any_lane = graph, takes_any_lane  # as a Reshape states it; else only the likeliest
        self.lanes: dict[Value, Lane] = {value: Lane(0) for value in graph.inputs if value.rank}
        self.rewritten: list[Node] = []

    def trace(self) -> Tracer:
        for node in list(self.graph.nodes):
            if any(value in self.lanes for value in node.reads):
                op = Builder(self.graph, node)
                try:
                    with op.active():
                        self._visit(op, node)
                except Decline as reason:
                    raise Untraceable(node, str(reason)) from None
        self.graph.sort()
        return self

    def _visit(self, op: Builder, node: Node) -> None:
        results = self._reshape(op, node) if node.kind in RESHAPES else self._carry(op, node)
        outputs = node.writes
        if any(old.is_output and new.lane != lanes.output_lane(new) for old, new in zip(outputs, results)):
            if not op.nodes:
                results = _with_lanes(op.like_all(node), [result.lane for result in results])
            results = [lanes.reshape(op, x, x.value.shape, lanes.output_lane(x)) for x in results]
        if op.nodes or results[0].value is not outputs[0]:
            values = iter(result.value for result in results)
            rkpatch.replace(node, [next(values) if value else None for value in node.outputs], op)
            self.rewritten.append(node)
        self.lanes |= {value: result.lane for value, result in zip(outputs, results)}

    def _reshape(self, op: Builder, node: Node) -> list[Batched]:
        require(node.inputs[0] in self.lanes, "its target is computed from the samples")
        x, shape = self._batched(node.inputs[0]), node.output.shape
        options = lanes.lanes_at(shape, x.position)
        if node.op == "Unsqueeze":  # a new axis of size 1 is not the batch's
            new = [axis % len(shape) for axis in node.arg("axes")]
            options = [lane for lane in options if lane.axis not in new]
        for lane in options if self._takes_any_lane else options[:1]:
            if node.op == "Reshape" and node.arg("shape") == lanes.target(shape, lane):
                return [Batched(node.output, lane)]
        return [lanes.reshape(op, x, shape, next(iter(options), None))]

    def _carry(self, op: Builder, node: Node) -> list[Batched]:
        """Bring the batch to an axis that the node leaves alone."""
        if node.kind in MIXING and (lane := self.lanes.get(node.inputs[0])) and lane.axis in worked_axes(node):
            require(node.inputs[0].shape[lane.axis] > 1, f"{node.op} works along the batch, so its samples mix")
        if node.kind == "Slice" and (whole := _whole_axes(node)):
            return self._slice_the_rest(op, node, whole)
        if node.kind == "Concat" and (lane := self._stacked_lane(node)):
            return [Batched(node.output, lane)]

        inputs = _without_default_states(node)
        options = [option for option in carriers(node) if self._admits(option, inputs)]
        best = min(options, key=lambda option: self._effort(option, node, inputs), default=None)
        is_awkward = best is None or (self._effort(best, node, inputs) > 1 and node.output.rank < 4)
        if is_awkward and (best is None or node.kind in ELEMENTWISE):
            return self._lift(op, node)
        assert best is not None

        first, axis = next((value, axis) for value, axis in zip(inputs, best.inputs) if value in self.lanes)
        outer = self.lanes[first].outer if self.lanes[first].axis == axis else 1
        for index, (value, axis) in enumerate(zip(inputs, best.inputs)):
            if value in self.lanes:
                assert axis is not None
                inputs[index] = lanes.reshape(op, self._batched(value), value.shape, Lane(axis, outer)).value
            elif axis is not None and _needs_copies(node, value, axis):
                inputs[index] = lanes.spread(op, value, Lane(axis, outer), self._batched(first)).value
        output_lanes = [Lane(axis or 0, outer) for axis, value in zip(best.outputs, node.outputs) if value]
        require(len(output_lanes) == len(node.writes), f"an output of {node.op} counts across the batch")
        changes = _batch_free_arguments(node, output_lanes[0].axis)
        if not changes and inputs == node.inputs:
            return _with_lanes(node.writes, output_lanes)
        return _with_lanes(op.like_all(node, *inputs, **changes), output_lanes)

    def _admits(self, option: Carrier, inputs: list[Value]) -> bool:
        return all(axis is not None for value, axis in zip_longest(inputs, option.inputs) if value in self.lanes)

    def _effort(self, option: Carrier, node: Node, inputs: list[Value]) -> int:
        """Nothing for an input that is in place, 1 for a Reshape, and more for a Transpose or for copies."""
        effort = 0
        for value, axis in zip(inputs, option.inputs):
            if axis is not None and value in self.lanes and self.lanes[value].axis != axis:
                effort += 1 if self._batched(value).position == Lane(axis).position(value.shape) else 4
            elif axis is not None and value not in self.lanes and _needs_copies(node, value, axis):
                effort += 2 if value.shape[axis] == 1 else 8
        return effort

    def _lift(self, op: Builder, node: Node) -> list[Batched]:
        """With no axis to spare, give the batch a new first one."""
        require(node.kind in CAN_LIFT, f"{node.op} has no axis to spare for the batch")
        data = [value for value in node.inputs if value in self.lanes]
        rank = max(value.rank for value in (*node.inputs, *node.writes) if value)
        changes: dict[str, Any] = {}
        if node.kind in ALONG_AXES or node.op == "Gather":
            carried = node.inputs if node.op in ("Concat", "GatherElements", "ScatterElements") else node.inputs[:1]
            require(set(data) <= set(carried), f"each sample gives {node.op} its own arguments")
            rank, axes = carried[0].rank, [axis + 1 for axis in worked_axes(node)]
            changes = {"axes": axes} if node.arg("axis") is None else {"axis": axes[0]}
        else:
            carried = data
            require(node.op != "MatMul" or node.inputs[1].rank > 1, "MatMul takes a vector from each sample")
            if node.op == "MatMul" and node.inputs[0].rank == 1 and node.inputs[1] not in self.lanes:
                rank = node.inputs[1].rank - 1
        if node.op == "Expand":
            changes = {"shape": [1, *node.output.shape]}

        def lifted(value: Value) -> Value:
            shape = [1] * (1 + rank - value.rank) + list(value.shape)
            if value in self.lanes:
                return lanes.reshape(op, self._batched(value), shape, Lane(0)).value
            return lanes.spread(op, op.Reshape(value, shape), Lane(0), self._batched(data[0])).value

        results = op.like_all(node, *(lifted(value) if value in carried else value for value in node.inputs), **changes)
        made = _with_lanes(results, [Lane(0)] * len(node.writes))
        return [lanes.reshape(op, new, old.shape) for new, old in zip(made, node.writes)]

    def _slice_the_rest(self, op: Builder, node: Node, whole: set[int]) -> list[Batched]:
        """A range that takes all of one sample's axis would take only a part of a batch."""
        x, axes = node.inputs[0], worked_axes(node)
        kept = [index for index in range(len(axes)) if index not in whole]
        if not kept:
            return [self._batched(x)]
        columns = {"starts": node.arg("starts"), "ends": node.arg("ends"), "axes": axes}
        columns["steps"] = node.arg("steps", [1] * len(axes))
        narrower = op.Slice(x, **{name: [column[index] for index in kept] for name, column in columns.items()})
        return self._carry(op, narrower.producer)

    def _stacked_lane(self, node: Node) -> Lane | None:
        """A Concat along the batch's own axis stacks whole batches, as the two branches of a siamese network are."""
        (axis,), found = worked_axes(node), [self.lanes.get(value) for value in node.inputs]
        inner = {
            value.shape[axis] // lane.outer if lane and lane.axis == axis else 0
            for value, lane in zip(node.inputs, found)
        }
        return Lane(axis, node.output.shape[axis] // inner.pop()) if len(inner) == 1 and 0 not in inner else None

    def _batched(self, value: Value) -> Batched:
        return Batched(value, self.lanes[value])


def trace_as_it_is(graph: Graph) -> Tracer | None:
    """The lanes of a graph that already holds for any batch."""
    try:
        tracer = Tracer(graph, takes_any_lane=True).trace()
    except Untraceable:
        return None
    return None if tracer.rewritten else tracer


def _with_lanes(results: list[Value], output_lanes: list[Lane]) -> list[Batched]:
    return [Batched(value, lane) for value, lane in zip(filter(None, results), output_lanes)]


def _needs_copies(node: Node, shared: Value, axis: int) -> bool:
    broadcasts = node.kind in ELEMENTWISE or node.op in ("MatMul", "Gemm")
    return bool(shared) and not (broadcasts and shared.shape[axis] == 1)


def _without_default_states(node: Node) -> list[Value]:
    """A recurrent layer's inputs, less the constants that state its defaults for one sample."""
    if node.op not in ("LSTM", "GRU", "RNN"):
        return list(node.inputs)
    defaults = {4: node.inputs[0].shape[node.arg("layout", 0)], 5: 0, 6: 0}  # sequence_lens, initial_h, initial_c
    return [
        Variable() if index in defaults and value.is_constant and (value.values == defaults[index]).all() else value
        for index, value in enumerate(node.inputs)
    ]


def _whole_axes(node: Node) -> set[int]:
    x, steps = node.inputs[0], node.arg("steps")
    same = {index for index, axis in enumerate(worked_axes(node)) if x.shape[axis] == node.output.shape[axis]}
    return {index for index in same if not steps or steps[index] == 1 or x.shape[worked_axes(node)[index]] == 1}


def _batch_free_arguments(node: Node, axis: int) -> dict[str, Any]:
    """Changes to the arguments that name the batch's size."""
    x, y = node.inputs[0], node.output
    if (
        node.op == "Expand"
        and (shape := node.arg("shape"))
        and -len(shape) <= axis - y.rank
        and shape[axis - y.rank] != 1
    ):
        return {"shape": [1 if index == axis else size for index, size in enumerate(y.shape)]}
    if node.op in ("Resize", "Upsample"):
        require(x.shape[0] == y.shape[0], "Resize works along the batch, so its samples mix")
        if node.arg("sizes"):
            scales = np.divide(y.shape, x.shape).astype(np.float32)
            is_short = np.floor(scales.astype(float) * x.shape) < y.shape
            scales = np.where(is_short, np.nextafter(scales, np.float32(np.inf)), scales)
            return {"sizes": None, "scales": scales} | dict.fromkeys(
                node.attrs.keys() & {"axes", "keep_aspect_ratio_policy"}
            )
    return {}
