"""Which axes of the inputs stay open, and which lengths decide them."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rkpatch import Draft, Graph, UsageError, Value, suggest
from rkpatch_sequence.caches import cache_behind
from rkpatch_sequence.sizes import Layout, Size, joined, total
from rkpatch_shapes import batch_axis

UNNAMED = "length"
ENCODER = "encoder_sequence_length"
WHISPER_POSITIONS, WHISPER_FRAMES = 448, 1500  # the same in every size of it


@dataclass
class OpenAxes:
    """An input's open axis is a sum of lengths."""

    limits: dict[str, tuple[int, int]] = field(default_factory=dict)  # the least and the most of each length
    inputs: dict[str, dict[int, Layout]] = field(default_factory=dict)
    past: str | None = None  # the length of a decoder's cache
    tokens: str | None = None  # that of its new tokens
    counters: dict[str, str] = field(default_factory=dict)  # the length that each of these inputs holds
    stated: dict[str, str] = field(default_factory=dict)  # by length: the counter from which the model takes shapes

    @property
    def most(self) -> dict[str, int]:
        return {name: most for name, (_, most) in self.limits.items()}

    def keep_only(self, names: Container[str]) -> None:
        """Forget the inputs that a cut or a frozen value has taken away."""
        self.inputs = {name: axes for name, axes in self.inputs.items() if name in names}
        used = {size.length for axes in self.inputs.values() for layout in axes.values() for size in layout}
        self.limits = {name: ends for name, ends in self.limits.items() if name in used}


def tie_lengths(axes: OpenAxes) -> None:
    """Make one length of all that have the same limit."""
    free = [name for name in axes.limits if name not in (axes.past, axes.tokens, *axes.counters)]
    same = {name: next(other for other in free if axes.limits[other] == axes.limits[name]) for name in free}
    for layouts in axes.inputs.values():
        for axis, layout in layouts.items():
            layouts[axis] = tuple(Size(same.get(size.length or "", size.length), size.steps) for size in layout)
    axes.limits = {name: ends for name, ends in axes.limits.items() if same.get(name, name) == name}
    axes.counters = {name: same.get(length, length) for name, length in axes.counters.items()}
    axes.stated = {same.get(length, length): name for length, name in axes.stated.items()}


def find_open_axes(job: Draft, limits: Mapping[str, int]) -> tuple[OpenAxes, dict[str, tuple[int, ...]]]:
    """Also the inputs' largest shapes. In `limits`, the name "" stands for every length that has none of its own."""
    graph, options = job.graph, job.options
    inputs = [x for x in graph.inputs if x.known_shape is not None and x.name not in options.input_value]
    given = {x: options.input_shape.get(x.name, options.input_shape.get("")) for x in inputs}
    fixed = {s: size for x in inputs for s, size in zip(x.known_shape or (), given[x] or ()) if isinstance(s, str)}
    if ENCODER not in limits and (frames := _whisper_frames(graph, Path(job.report.model))):
        fixed.setdefault(ENCODER, frames)
    terms = {x: _terms(x, fixed, limits, job) for x in inputs if given[x] is None and x.is_used}
    found = OpenAxes()
    appended = filter(None, (cache_behind(y, graph) for y in graph.outputs))
    if caches := [(x, axis) for x, axis, _ in appended if axis in terms.get(x, ())]:
        _recognize_decoder(found, terms, caches)
    names = dict.fromkeys(
        term for axes in terms.values() for each in axes.values() for term in each if isinstance(term, str)
    )
    for name in limits.keys() - names.keys() - {""}:
        raise UsageError(f"--max-length names {name}, which is no open size of the inputs{suggest(name, names)}.")
    for name in names:
        if (most := limits.get(name, 1 if name == found.tokens else limits.get(""))) is None:
            raise UsageError(f"The size {name} is open too. Pass --max-length {name}:N, or --input-shape.")
        found.limits[name] = (0 if name == found.past else 1, most)
    shapes = {}
    for x, axes in terms.items():
        layouts = {
            axis: tuple(Size(t) if isinstance(t, str) else Size.fixed(t) for t in each) for axis, each in axes.items()
        }
        shapes[x.name] = tuple(
            total(layouts[a], found.most) if a in layouts else size for a, size in enumerate(x.known_shape or ())
        )
        if open_ones := {axis: joined(layout) for axis, layout in layouts.items() if any(s.length for s in layout)}:
            found.inputs[x.name] = open_ones
    return found, shapes  # type: ignore[return-value]


def _terms(x: Value, fixed: Mapping[str, int], limits: Mapping[str, int], job: Draft) -> dict[int, list[str | int]]:
    """For each axis that the model leaves open. Optimum writes a sum as the name of an axis."""
    batches = {v.known_shape[axis] for v in job.graph.inputs if v.known_shape and (axis := batch_axis(v)) is not None}
    batches -= {None, "", "?", *limits}
    found: dict[int, list[str | int]] = {}
    for axis, size in enumerate(x.known_shape or ()):
        if isinstance(size, int) and size:
            continue
        is_only_open = sum(not (isinstance(s, int) and s) for v in job.graph.inputs for s in v.known_shape or ()) == 1
        is_batch = size in batches or (axis == batch_axis(x) and size not in limits)
        if size in fixed or (is_batch and not is_only_open):
            found[axis] = [fixed.get(str(size), 1)]
        else:
            words = [word.strip() for word in size.split("+")] if isinstance(size, str) else [""]
            found[axis] = [
                int(w) if w.isdigit() else fixed.get(w, w if re.search(r"\w", w) else UNNAMED) for w in words
            ]
    return found


def _recognize_decoder(
    found: OpenAxes, terms: dict[Value, dict[int, list[str | int]]], caches: list[tuple[Value, int]]
) -> None:
    """All caches share one length, and a mask with a length of its own covers the cache and the new tokens."""
    past = next((t for x, axis in caches for t in terms[x][axis] if isinstance(t, str)), None)
    if past is None:
        return
    found.past = past = "past_length" if past == UNNAMED else past
    for x, axis in caches:
        terms[x][axis] = [past]
    others = {
        x: axes for x, axes in terms.items() if all(x is not cache for cache, _ in caches) and "encoder" not in x.name
    }
    masks = [x for x in others if "mask" in x.name.lower()]
    lengths = (each[0] for x, axes in others.items() if x not in masks for each in axes.values() if len(each) == 1)
    found.tokens = next((name for name in lengths if isinstance(name, str) and name != past), None)
    if found.tokens is None:
        first = next((x for x in others if x not in masks and x.rank > 1), None)
        count = 1 if first is None else others[first].get(1, [(first.known_shape or ())[1]])[0]
    for mask in masks:
        last = others[mask].get(mask.rank - 1, [0])
        if len(last) == 1 and isinstance(last[0], str):
            others[mask][mask.rank - 1] = [past, found.tokens or count]  # type: ignore[list-item]


def _whisper_frames(graph: Graph, model: Path) -> int | None:
    """Whisper's encoder always gives this many, although Optimum leaves the size open in the decoder."""
    if not any(ENCODER in (value.known_shape or ()) for value in graph.inputs):
        return None
    if (config := model.with_name("config.json")).is_file():
        try:
            return int(json.loads(config.read_bytes())["max_source_positions"])
        except (ValueError, KeyError, TypeError):
            pass
    tables = (value for value in graph.values() if value.is_constant and "decoder.embed_positions" in value.name)
    return WHISPER_FRAMES if any(table.shape[0] == WHISPER_POSITIONS for table in tables) else None
