"""Put the NPU's part in the model's place, and check at the end that the parts together are the model."""

from __future__ import annotations

import dataclasses
import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import rkpatch
from rkpatch import TOLERANCE, Constant, Graph, Job, Obstacle, Sample, Severity, Stage, UsageError, Value, graph_pass
from rkpatch_split.partition import Partition, excerpt, host_nodes, partition

FORMAT = 1
SAMPLES = 3


@dataclass
class Split:
    whole: Job
    before: Graph | None
    after: Graph | None
    folder: tempfile.TemporaryDirectory[str]  # of the samples for the NPU's part, which must last as long as the job


@graph_pass(Stage.INTERFACE)
def split_for_host(job: Job) -> bool:
    options = job.options
    if not options.split:
        return False
    if {"split", verify_parts.name} & set(options.skip):
        raise UsageError("--split cannot do without its own plugin. Leave out one of --split and --skip.")
    # A shape may also be given for a tensor at which the NPU's part starts.
    computed = {value.name for node in job.graph.nodes for value in node.writes}
    own_shapes = {name: shape for name, shape in options.input_shape.items() if name not in computed}
    plain = dataclasses.replace(options, split=False, input_shape=own_shapes)
    tried = rkpatch.patch(job.graph.copy(), dataclasses.replace(plain, skip=[*options.skip, "batch"]), job.progress)
    if tried.report.ok:
        job.options = plain
        job.report.notes.append("nothing is split off, since the whole model fits")
        return False
    simply = {"target": "onnx", "toolkit_version": None, "opset": None, "precision": None, "batch_agnostic": False}
    whole = rkpatch.patch(job.graph, dataclasses.replace(plain, **simply, force=()), job.progress)  # type: ignore[arg-type]

    graph, blocked = whole.graph, {obstacle.node for obstacle in tried.report.obstacles if obstacle.blocks}
    seen = _observe(graph, _samples(whole, 1)[0])
    found = partition(graph, host_nodes(graph, blocked), {value: array.shape for value, array in seen.items()})
    if found is None:
        job.graph, job.options = tried.original, dataclasses.replace(plain, input_value={}, outputs=())
        job.report.warnings.append("--split finds no part that the NPU could run.")
        return True
    for value, array in seen.items():  # a model states the type and the rank of its inputs and outputs
        value.known_dtype, value.known_shape = array.dtype, value.known_shape or (None,) * array.ndim
    _take_apart(job, whole, found, seen)
    return True


def _take_apart(job: Job, whole: Job, found: Partition, seen: dict[Value, np.ndarray]) -> None:
    graph, options = whole.graph, job.options
    handed_over = [value for value in found.inputs if value.producer]
    first = rkpatch.upstream(handed_over)
    given = [*graph.inputs, *found.outputs]
    # What the first part has computed and the last one needs goes round the NPU, so that nothing random is drawn twice.
    last = rkpatch.upstream(graph.outputs, {*given, *(value for node in first for value in node.writes)})
    needed = {*graph.outputs, *(value for node in last for value in node.reads)}
    passed_on = [value for node in first for value in node.writes if value in needed]
    before = excerpt(graph, graph.inputs, list(dict.fromkeys(handed_over + passed_on))) if first else None
    after = (
        excerpt(graph, given + passed_on, [value for value in graph.outputs if value.producer in last])
        if last
        else None
    )

    job.graph = excerpt(graph, found.inputs + found.frozen, found.outputs)
    sizes = {value.name: seen[value] for value in found.frozen}
    shapes = {value.name: options.input_shape.get(value.name, seen[value].shape) for value in found.inputs}
    open_inputs = [value for value in found.inputs if not value.is_static]
    if sizes and any(tuple(shapes[value.name]) != seen[value].shape for value in open_inputs):
        raise UsageError(
            f"The NPU's part reads the size {min(sizes)}, so its shapes are those of the dataset's first sample."
        )
    for value in [value for value in job.graph.inputs if value.name in sizes]:
        rkpatch.redirect(value, Constant(value.name, sizes[value.name]))
        job.graph.inputs.remove(value)

    split = job.memo["split"] = Split(whole, before, after, tempfile.TemporaryDirectory(prefix="rkpatch-"))
    job.options = dataclasses.replace(options, input_shape=shapes, input_value={}, outputs=())
    if found.inputs != graph.inputs:
        job.noise = _handed_over(split, shapes, _samples(whole, 1)[0]) if not whole.dataset else {}
        for index, sample in enumerate(whole.dataset.samples(len(whole.dataset))):
            np.savez(Path(split.folder.name) / f"{index:06}.npz", *_handed_over(split, shapes, sample).values())
        dataset = split.folder.name if whole.dataset else None
        job.options = dataclasses.replace(job.options, dataset=dataset, mean=None, std=None, channel_mean_value=None)
    job.report.interface += whole.report.interface
    job.report.interface.append(
        f"the NPU's part, {found.share:.0%} of the work, goes from {_names(found.inputs)} to {_names(found.outputs)}"
    )
    if open_inputs:
        job.report.warnings.append(
            f"The sizes of {_names(open_inputs)} depend on the data, and are fixed in the NPU's part: "
            "the host must pad them, or feed them in pieces. --input-shape chooses other sizes."
        )


@graph_pass(Stage.LAST, needed=True)
def verify_parts(job: Job) -> bool:
    """Run the parts in a row beside the whole model, and hand the host's parts over to be saved."""
    job.companions |= dict.fromkeys((".before.onnx", ".after.onnx", ".split.json"))
    if (split := job.memo.get("split")) is None:
        return False
    samples = _samples(split.whole, SAMPLES)
    rounding, errors, is_right = rkpatch.Rounding(split.whole.original, samples[:1]), [], True
    for sample in samples:
        known = sample | _run(split.before, sample)
        if all(known[value.name].shape == value.shape for value in job.graph.inputs):
            wanted, patched = _run(split.whole.original, sample), _finish(split, job.graph, job.joins, known)
            errors += [rkpatch.deviation(patched[name], array) or 0 for name, array in wanted.items()]
            if max(errors) > TOLERANCE:  # what the rules do to the NPU's part is judged, and excused, as in any model
                as_cut = _finish(split, job.original, {}, known)
                is_right &= all(rounding.explains(name, as_cut[name], array) for name, array in wanted.items())
    if not errors:
        job.report.warnings.append("The parts are not verified together: no sample gives the NPU's part its shapes.")
    elif is_right:
        job.report.notes.append(f"end to end, the parts are within {max(errors):.1g} of the whole model")
    else:
        why, advice = f"the parts together are off by {max(errors):.2g}", "cut the model with --outputs"
        job.report.obstacles.append(Obstacle("(model)", "", Severity.BLOCKER, why, advice=advice))

    stages = [(".before.onnx", "host", split.before), ("", "npu", job.graph), (".after.onnx", "host", split.after)]
    job.companions |= {suffix: graph for suffix, _, graph in stages if suffix}
    steps = [
        {"suffix": suffix, "runs_on": place, "inputs": _facts(graph.inputs), "outputs": _facts(graph.outputs)}
        for suffix, place, graph in stages
        if graph
    ]
    ends = {"inputs": _facts(split.whole.graph.inputs), "outputs": _facts(split.whole.graph.outputs)}
    joins = {name: {"axis": axis, "parts": parts} for name, (axis, parts) in job.joins.items()}
    job.companions[".split.json"] = json.dumps(
        {"format": FORMAT, **ends, "steps": steps, "split_outputs": joins}, indent=2
    )
    return False


def _finish(split: Split, part: Graph, joins: Mapping[str, tuple[int, list[str]]], known: Sample) -> Sample:
    """Go on from the host's first part to the model's outputs."""
    known = known | _run(part, known)
    known |= {name: np.concatenate([known[piece] for piece in pieces], axis) for name, (axis, pieces) in joins.items()}
    return known | _run(split.after, known)


def _samples(job: Job, most: int) -> list[Sample]:
    return list(job.dataset.samples(most)) or [job.dataset.normalize(job.noise)]


def _observe(graph: Graph, sample: Sample) -> dict[Value, np.ndarray]:
    """Each tensor for one sample. Of a large one, only the type and the shape are kept."""
    values = [value for value in graph.values() if not value.is_constant]
    try:
        return {
            value: array if array.size <= 64 else np.broadcast_to(np.zeros((), array.dtype), array.shape)
            for value, array in rkpatch.stream(values, {value: sample[value.name] for value in graph.inputs})
            if isinstance(array, np.ndarray)
        }
    except rkpatch.CannotRun as failure:
        raise UsageError(
            f"--split must run the model, but {failure}. "
            "Give a custom operator a rule with a reference, and odd inputs a --dataset."
        ) from failure


def _handed_over(split: Split, shapes: Mapping[str, Sequence[int]], sample: Sample) -> Sample:
    """What the host hands to the NPU, cut or padded to its shapes."""
    known, fitted = sample | _run(split.before, sample), {}
    for name, shape in shapes.items():
        cut = known[name][tuple(slice(size) for size in shape)]
        fitted[name] = np.pad(cut, [(0, size - has) for size, has in zip(shape, cut.shape)]) if cut.ndim else cut
    return fitted


def _run(graph: Graph | None, known: Sample) -> Sample:
    return dict(zip((value.name for value in graph.outputs), rkpatch.run(graph, known))) if graph else {}


def _facts(values: Sequence[Value]) -> list[dict[str, object]]:
    return [{"name": value.name, "dtype": str(value.known_dtype), "shape": value.known_shape} for value in values]


def _names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values)
