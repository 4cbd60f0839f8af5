"""Keep the samples apart when `--input-shape` gives a batch to a model that was exported for one sample."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

import rkpatch
from rkpatch import CannotRun, Draft, Graph, Obstacle, Options, Severity, Stage, Value, graph_pass

ADVICE = "export the model with this batch, or leave the batch at 1; --skip batch takes the model as it is"
TOLERANCE = 0.02  # mixed samples are far beyond this, and a sum in another order is not


@graph_pass(Stage.INTERFACE)
def keep_samples_apart(job: Draft) -> bool:
    graph = job.graph
    grown = [value for value in graph.inputs if _has_grown(value, graph)]
    if not grown or {"batch", keep_samples_apart.name} & set(job.options.skip) or _holds_for_two(graph, grown):
        return False
    size, obstacles = grown[0].shape[0], []
    if all(value in grown and value.shape[0] == size for value in graph.inputs if value.known_shape):
        options = Options(target="onnx", batch_agnostic=True, plugin=job.options.plugin)
        single = rkpatch.patch(_with_batch(graph, 1), options, job.progress)
        if single.report.ok:
            job.graph = _with_batch(single.graph, size)
            job.graph.shell = graph.shell
            job.report.interface.append(f"the model assumed one sample, and now keeps the {size} of a batch apart")
            return True
        obstacles = [obstacle for obstacle in single.report.obstacles if obstacle.blocks]
    node, op = (obstacles[0].node, obstacles[0].op) if obstacles else ("(model)", "")
    why = f"the model was exported for one sample, and mixes the {size} of a batch"
    job.report.obstacles.append(Obstacle(node, op, Severity.BLOCKER, why, advice=ADVICE))
    return False


def _has_grown(value: Value, graph: Graph) -> bool:
    declared = [size.dim_value for size in value.info.type.tensor_type.shape.dim] if value.info else []
    is_time_major = (
        declared[:2] == [1, 1] and len(declared) == 3 and any(n.op in ("GRU", "LSTM", "RNN") for n in graph.nodes)
    )
    return declared[:1] == [1] and len(declared) > 1 and value.shape[0] > 1 and not is_time_major


def _holds_for_two(graph: Graph, grown: Collection[Value]) -> bool:
    first, second = ({v.name: rkpatch.noise(v, seed)[:1] for v in grown} for seed in (0, 1))
    shared = {value.name: rkpatch.noise(value) for value in graph.inputs if value not in grown}
    try:
        singles = [rkpatch.run(graph, shared | sample) for sample in (first, second)]
    except CannotRun:
        return True  # there is nothing to compare with
    try:
        together = rkpatch.run(graph, shared | {name: np.concatenate([first[name], second[name]]) for name in first})
    except CannotRun:
        return False
    return all(map(_is_stacked, together, *singles))


def _is_stacked(both: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
    """On the first axis, or on one of size 1."""
    axes = [axis for axis, size in enumerate(first.shape) if (size == 1 or not axis) and first.shape == second.shape]
    ways = [first] if np.array_equal(first, second) else []
    ways += [np.concatenate([first, second], axis) for axis in axes]
    return any((rkpatch.deviation(both, wanted) or 0) <= TOLERANCE for wanted in ways)


def _with_batch(graph: Graph, size: int) -> Graph:
    graph = graph.copy()
    for value in graph.inputs:
        value.known_shape = value.known_shape and (size, *value.shape[1:])
    for value in (value for node in graph.nodes for value in node.writes):
        value.known_shape = value.known_shape and (None,) * value.rank
    return graph
