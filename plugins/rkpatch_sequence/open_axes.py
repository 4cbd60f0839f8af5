"""Which axes of the inputs stay open, and which lengths decide them."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rkpatch import Draft, Graph, UsageError, Value, suggest
from rkpatch_sequence.caches import cache_behind
from rkpatch_sequence.sizes import Layout, Size, joined, total
from rkpatch_sequence.whisper import ENCODER, encoder_frames
from rkpatch_shapes import batch_axis

UNNAMED = "length"

Layouts = dict[Value, dict[int, Layout]]  # for each axis that the model leaves open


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
        used = _lengths_in(self.inputs.values())
        self.limits = {name: ends for name, ends in self.limits.items() if name in used}

    def tie_lengths(self) -> None:
        """Make one length of all that have the same limit."""
        free = [name for name in self.limits if name not in (self.past, self.tokens, *self.counters)]
        same = {name: next(other for other in free if self.limits[other] == self.limits[name]) for name in free}
        for layouts in self.inputs.values():
            for axis, layout in layouts.items():
                layouts[axis] = tuple(Size(same.get(x.length or "", x.length), x.steps) for x in layout)
        self.limits = {name: ends for name, ends in self.limits.items() if same.get(name, name) == name}
        self.counters = {name: same.get(length, length) for name, length in self.counters.items()}
        self.stated = {same.get(length, length): name for length, name in self.stated.items()}


def find_open_axes(job: Draft, limits: Mapping[str, int]) -> tuple[OpenAxes, dict[str, list[int]]]:
    """Also the inputs' largest shapes. In `limits`, the name "" stands for every length that has none of its own."""
    graph, options, found = job.graph, job.options, OpenAxes()
    inputs = [x for x in graph.inputs if x.known_shape is not None and x.name not in options.input_value]
    given = {x: options.input_shape.get(x.name, options.input_shape.get("")) for x in inputs}
    fixed = {name: size for x in inputs for name, size in zip(x.known_shape or (), given[x] or ()) if _is_name(name)}
    if ENCODER not in limits and (frames := encoder_frames(graph, Path(job.report.model))):
        fixed.setdefault(ENCODER, frames)
    layouts = _declared([x for x in inputs if given[x] is None and x.is_used], fixed, limits)
    _recognize_decoder(found, layouts, graph)
    names = _lengths_in(layouts.values())
    for name in limits.keys() - {"", *names}:
        raise UsageError(f"--max-length names {name}, which is no open size of the inputs{suggest(name, names)}.")
    for name in names:
        if (most := limits.get(name, 1 if name == found.tokens else limits.get(""))) is None:
            raise UsageError(f"The size {name} is open too. Pass --max-length {name}:N, or --input-shape.")
        found.limits[name] = (0 if name == found.past else 1, most)
    shapes = {}
    for x, axes in layouts.items():
        declared = enumerate(x.known_shape or ())
        shapes[x.name] = [total(axes[axis], found.most) if axis in axes else int(size or 0) for axis, size in declared]
        if open_ones := {axis: _merged(each, found) for axis, each in axes.items() if any(s.length for s in each)}:
            found.inputs[x.name] = open_ones
    return found, shapes


def _lengths_in(layouts: Iterable[Mapping[int, Layout]]) -> list[str]:
    return list(dict.fromkeys(x.length for axes in layouts for layout in axes.values() for x in layout if x.length))


def _is_name(size: object) -> bool:
    return isinstance(size, str) and size != "None" and bool(re.search(r"\w", size))


def _declared(inputs: list[Value], fixed: Mapping[Any, int], limits: Container[str]) -> Layouts:
    """A batch is 1, unless it is all that is open. Exporters write sums and multiples as the name of an axis."""
    sizes = {
        (x, a): size
        for x in inputs
        for a, size in enumerate(x.known_shape or ())
        if not (isinstance(size, int) and size)
    }
    batches = {place for place, size in sizes.items() if place[1] == batch_axis(place[0]) and size not in limits}
    batches |= {place for place, size in sizes.items() if _is_name(size) and size in map(sizes.get, batches)}
    if all(place in batches or size in fixed for place, size in sizes.items()) and not fixed:
        batches = set()
    found: Layouts = {x: {} for x in inputs}
    for (x, axis), size in sizes.items():
        if size in fixed or (x, axis) in batches:
            found[x][axis] = (Size.fixed(fixed.get(size, 1)),)
        else:
            found[x][axis] = tuple(_term(word.strip(), fixed) for word in str(size or "").split("+"))
    return found


def _term(word: str, fixed: Mapping[Any, int]) -> Size:
    factor, name = match.groups() if (match := re.fullmatch(r"(\d+) *\* *(\w+)", word)) else (1, word)
    if name.isdecimal() or name in fixed:
        return Size.fixed(int(factor) * (fixed.get(name) or int(name)))
    return Size(name if _is_name(name) else UNNAMED).then(int(factor))


def _merged(layout: Layout, found: OpenAxes) -> Layout:
    """Only after a cache is there a gap."""
    *others, last = layout = joined(layout)
    if len(others) == 1 and last.length is None and others[0].length != found.past:
        return (others[0].then(b=last.at({})),)
    return layout


def _recognize_decoder(found: OpenAxes, layouts: Layouts, graph: Graph) -> None:
    """All caches share one length, and a mask with a length of its own covers the cache and the new tokens."""
    appended = filter(None, (cache_behind(y, graph) for y in graph.outputs))
    caches = {x: axis for x, axis, _ in appended if any(size.length for size in layouts.get(x, {}).get(axis, ()))}
    if not caches:
        return
    past = _lengths_in({0: layouts[x][axis]} for x, axis in caches.items())[0]
    found.past = past = "past_length" if past == UNNAMED else past
    for x, axis in caches.items():
        layouts[x][axis] = (Size(past),)
    others = [x for x in layouts if x not in caches and "encoder" not in x.name and x.rank > 1]
    masks = [x for x in others if "mask" in x.name.lower()]
    if (ids := next((x for x in others if x not in masks), None)) is None:
        return
    tokens = layouts[ids].get(1) or (Size.fixed(int((ids.known_shape or ())[1] or 1)),)
    found.tokens = tokens[0].length
    for mask in masks:
        if len(last := layouts[mask].get(mask.rank - 1, ())) == 1 and last[0].length:
            layouts[mask][mask.rank - 1] = (Size(past), *tokens)
