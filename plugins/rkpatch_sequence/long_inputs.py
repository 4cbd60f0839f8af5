"""Serve inputs beyond the static size, where that is verified: a prompt token by token, or a signal in pieces."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from rkpatch import Graph
from rkpatch_sequence.open_axes import OpenAxes
from rkpatch_sequence.portable.steps import Pieces, Prompt
from rkpatch_sequence.probes import sample_at
from rkpatch_sequence.sizes import Size
from rkpatch_sequence.static_model import StaticModel
from rkpatch_sequence.verification import agrees, case_of


def prompt_step(original: Graph, axes: OpenAxes, model: StaticModel) -> Prompt | None:
    if axes.past not in model.pad.limits or axes.tokens is None:
        return None
    tokens, least, most = axes.most[axes.tokens], *axes.limits[axes.past]
    lengths = [{axes.past: least, axes.tokens: most - least + 1}, {axes.past: least + 1, axes.tokens: tokens + 2}]
    cases = [case_of(original, sample_at(original, axes, axes.most | each)) for each in lengths]
    if least + tokens + 3 > most or not (cases[0] and cases[1]):
        return None
    caches = {name: past for name, (past, _) in model.pad.caches.items()}
    outputs = {
        name: axis
        for name, array in cases[0][1].items()
        for axis, (size, other) in enumerate(zip(array.shape, cases[1][1][name].shape))
        if name not in caches and [size, other] == [each[axes.tokens] for each in lengths]
    }
    counting = [
        (name, axis, x)
        for name, layouts in axes.inputs.items()
        for axis, x in layouts.items()
        if Size(axes.tokens) in x
    ]
    new, totals = ({name: axis for name, axis, x in counting if (len(x) > 1) == is_total} for is_total in (False, True))
    step = Prompt(tokens, new, totals, outputs, caches)
    return step if all(case and agrees(functools.partial(step.run, inner=model.run), case) for case in cases) else None


def pieces_step(original: Graph, axes: OpenAxes, model: StaticModel) -> Pieces | None:
    if (
        model.reach is None
        or len(model.pad.limits) != 1
        or model.pad.caches
        or axes.counters.keys() - axes.stated.values()
    ):
        return None
    ((length, (least, size)),) = model.pad.limits.items()
    inputs, outputs = ({name: list(x.items()) for name, x in side.items()} for side in (axes.inputs, model.outputs))
    if not inputs or any(len(x) != 1 or len(x[0][1]) != 1 for x in (*inputs.values(), *outputs.values())):
        return None
    # A piece starts where every strided layer starts a window.
    stride = math.lcm(
        *(s.rate.denominator for x in model.padder.layouts_by_name().values() for each in x.values() for s in each)
    )
    overlap = stride * math.ceil(max(model.reach, Fraction(least - 1)) / stride)
    if (hop := (size - 2 * overlap) // stride * stride) < 1:
        return None
    step = Pieces(
        {name: axis for name, ((axis, _),) in inputs.items()},
        {name: [axis, int(hop * layout[0].rate)] for name, ((axis, layout),) in outputs.items()},
        size,
        hop,
        overlap,
        list(axes.stated.values()),
    )
    cases = (case_of(original, sample_at(original, axes, {length: n})) for n in (size + 1, size + hop + hop // 2 + 1))
    return step if all(case and agrees(functools.partial(step.run, inner=model.run), case) for case in cases) else None
