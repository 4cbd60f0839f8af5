"""Two passes around the pinning of shapes: the first chooses the largest shapes, and the second pads to them."""

from __future__ import annotations

import logging
from collections.abc import Mapping

import numpy as np

from rkpatch import (
    CannotRun,
    Draft,
    Graph,
    Obstacle,
    Sample,
    Severity,
    Stage,
    Unfit,
    UsageError,
    Value,
    graph_pass,
    spell_shape,
    terminal,
)
from rkpatch_sequence import branches, calibration, long_inputs
from rkpatch_sequence.counters import decides_shapes, find_counters
from rkpatch_sequence.open_axes import OpenAxes, find_open_axes
from rkpatch_sequence.padding.padder import Unpaddable
from rkpatch_sequence.portable.steps import Pieces, Prompt
from rkpatch_sequence.probes import Probe, leave_out_emptying_lengths, lengths_at, run_probes, sample_at
from rkpatch_sequence.sequence import SEQUENCE, Sequence
from rkpatch_sequence.states import pair_states, state_shapes
from rkpatch_sequence.static_model import StaticModel
from rkpatch_sequence.verification import agrees, case_of, verified_model

log = logging.getLogger("rkpatch")

ADVICE = "give each length with --input-shape, or leave this node to the host with --split or --outputs"


@graph_pass(Stage.INTERFACE)
def choose_largest_shapes(job: Draft) -> bool:
    options, graph = job.options, job.graph
    if "sequence" in options.skip:
        if options.max_length or options.state:
            raise UsageError("--max-length and --state need the plugin sequence. Leave it out of --skip.")
        return False
    states = {y: x for y, x in pair_states(graph, options.state).items() if x not in options.input_value}
    job.stash[SEQUENCE] = sequence = Sequence(options, OpenAxes(), states, {})
    if limits := _limits(options.max_length):
        branches.inline(graph, lambda value: options.input_value.get(value.name))
    shapes = state_shapes(graph, states, options)
    job.options = options.replace(input_shape=shapes | dict(options.input_shape))
    if limits:
        sequence.axes, shapes = find_open_axes(job, limits)
        job.options = job.options.replace(input_shape=shapes | dict(job.options.input_shape))
    if sequence.axes.inputs or states:  # the second pass reads the samples
        job.options = job.options.replace(dataset=None)
    return bool(limits)


def _limits(given: int | Mapping[str, int] | None) -> dict[str, int]:
    limits = dict(given) if isinstance(given, Mapping) else {} if given is None else {"": given}
    if not all(isinstance(most, int) and most > 0 for most in limits.values()):
        raise UsageError(f"--max-length takes a whole number above 0, as in 128 or tokens:128, not {given}.")
    return limits


@graph_pass(Stage.INTERFACE)
def pad_open_axes(job: Draft) -> bool:
    if (sequence := job.stash.get(SEQUENCE)) is None:
        return False
    original, axes = job.graph, sequence.axes
    axes.keep_only([value.name for value in original.inputs])
    sequence.outputs = {value.name: str(value.known_dtype) for value in original.outputs}
    job.options = job.options.replace(dataset=sequence.options.dataset)
    if job.options.stays_open:
        find_counters(original, axes)
        sequence.shapes = _open_shapes(original, axes, is_prompted=False)
        sequence.example = sample_at(original, axes, axes.most)
        job.options = job.options.replace(dataset=None)
        return False
    model = None
    if axes.inputs or any(_is_offset(original, value) for value in original.inputs):
        job.progress("Following the lengths")
        try:
            model = _pad(job, sequence)
        except Unpaddable as failure:
            if axes.inputs:
                raise _refusal(job, failure) from failure
            log.debug("%s is not padded: %s", failure.node, failure.why)
    calibration.settle_states(job, sequence, model)
    calibration.convert_datasets(job, sequence, original, model)
    if model:
        job.graph = model.graph
    return model is not None


def _refusal(job: Draft, failure: Unpaddable) -> Unfit:
    report, node = job.report, failure.node
    why = f"{node.kind} cannot be made right for every length: {failure.why}"
    report.obstacles.append(Obstacle(node.origin, node.kind, Severity.BLOCKER, why, advice=ADVICE))
    report.nodes_after, report.opset_after = report.nodes_before, report.opset_before
    report.verdict = f"The model cannot be padded at {node.origin}."
    return Unfit(report)


def _is_offset(graph: Graph, value: Value) -> bool:
    return value.known_dtype is not None and value.dtype.kind == "i" and value.rank < 2 and decides_shapes(graph, value)


def _pad(job: Draft, sequence: Sequence) -> StaticModel | None:
    """None if the user has not asked for it, and it cannot be done without a change to the outputs."""
    original, axes = job.graph, sequence.axes
    if not axes.inputs:
        original = original.copy()
    try:
        find_counters(original, axes)
        probes = _probe(original, axes) if axes.limits else []
    except CannotRun as failure:
        lengths = " ".join(getattr(failure, "__notes__", ())) or "every length"
        why = (
            f"the original fails at {lengths}, so it may have a lower limit, or take only some lengths. There {failure}"
        )
        raise Unpaddable(failure.node, why) from failure
    if not probes:
        return None
    samples = calibration.few_samples(job, sequence, original)
    try:
        model, cases = verified_model(original, axes, probes, samples)
    except Unpaddable:
        if not leave_out_emptying_lengths(original, axes, probes[0]):
            raise
        model, cases = verified_model(original, axes, run_probes(original, axes), samples)
    if model.pad.outputs and not job.options.max_length:
        return None
    outer = long_inputs.prompt_step(original, axes, model) or long_inputs.pieces_step(original, axes, model)
    if job.options.may_be_empty:
        _allow_empty(original, axes, model)
    sequence.steps = [outer, model.pad] if outer else [model.pad] if model.pad.limits else []
    sequence.shapes = _open_shapes(original, axes, isinstance(outer, Prompt))
    sequence.example = sample_at(original, axes, lengths_at(axes, [0.5]))
    job.options = job.options.replace(known_noise=_with_padding(original, axes, model))
    _describe(job, model, outer, len(cases))
    return model


def _probe(graph: Graph, axes: OpenAxes) -> list[Probe]:
    def decision(value: Value) -> np.ndarray | None:
        arrays = [probe.values.get(value.name) for probe in probes]
        return arrays[0] if all(x is not None and np.array_equal(x, arrays[0]) for x in arrays) else None  # type: ignore[arg-type]

    limits = dict(axes.limits)
    try:
        probes = run_probes(graph, axes)
        is_apart = all(least < most for name, (least, most) in axes.limits.items() if limits[name][0] < most)
    except CannotRun:
        is_apart = False
    if not is_apart:  # some exporters give each axis a name of its own
        axes.limits = limits
        axes.tie_lengths()
        probes = run_probes(graph, axes)
    while branches.inline(graph, decision):
        probes = run_probes(graph, axes)
    return probes


def _with_padding(original: Graph, axes: OpenAxes, model: StaticModel) -> Sample:
    """Noise that leaves some padding, so that a compiler which gets a mask wrong is found out."""
    padded = model.pad.padded(sample_at(original, axes, lengths_at(axes, [0.75])))
    return {value.name: padded[value.name] for value in model.graph.inputs}


def _allow_empty(original: Graph, axes: OpenAxes, model: StaticModel) -> None:
    """What the host selects may be nothing at all."""
    for length, ends in model.pad.limits.items():
        if ends[0] == 1 and (case := case_of(original, sample_at(original, axes, axes.most | {length: 0}))):
            ends[0] = 0
            ends[0] = 0 if agrees(model.run, case) else 1


def _open_shapes(graph: Graph, axes: OpenAxes, is_prompted: bool) -> dict[str, list[int | None]]:
    def is_open(name: str, axis: int) -> bool:
        lengths = [size.length for size in axes.inputs[name].get(axis, ()) if size.length]
        return any(len(set(axes.limits[x])) > 1 or (is_prompted and x == axes.tokens) for x in lengths)

    used = (value for value in graph.inputs if value.name in axes.inputs and value.is_used)
    return {x.name: [None if is_open(x.name, axis) else size for axis, size in enumerate(x.shape)] for x in used}


def _describe(job: Draft, model: StaticModel, outer: Prompt | Pieces | None, samples: int) -> None:
    pad, lines = model.pad, job.report.interface
    for length, (least, most) in pad.limits.items():
        how = f"the new input {pad.added[length]} states it" if length in pad.added else "no input is added for it"
        lines.append(f"{length} may be from {least} to {most}; {how}")
    if not pad.limits:
        lines += [
            f"input {name} stays an input; the shapes are those for its largest value"
            for name in job.stash[SEQUENCE].axes.counters
        ]
    shapes = {value.name: value.shape for value in model.graph.outputs}
    lines += [
        f"output {y} is only what is new in its cache, {spell_shape(shapes[y])}" for y in pad.caches if y in shapes
    ]
    if gone := [name for name in (*pad.caches, *pad.empty) if name not in shapes]:
        lines.append(f"these outputs are empty or repeat an input, and are left to the session: {terminal.some(gone)}")
    facts: dict[str, object] = {"limits": pad.limits, "method": "mask"}
    if isinstance(outer, Pieces):
        facts |= {"method": "pieces", "overlap": outer.overlap, "hop": outer.hop}
        lines.append(
            f"a longer input is run in pieces that start every {outer.hop}, and overlap by {outer.overlap} on each side"
        )
    elif outer:
        lines.append(f"a prompt is run {outer.tokens} at a time")
    job.report.extra["lengths"] = facts
    job.report.notes.append(f"lengths: {samples} runs agree with the original at its true lengths")
