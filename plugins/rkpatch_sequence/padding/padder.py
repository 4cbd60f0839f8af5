"""Follow the open axes through a graph, and build each node again on tensors of the largest shapes.

The padding may hold anything. A rule for a node that mixes along an open axis first replaces it with a value that
has no effect there.
"""

from __future__ import annotations

import contextlib
import enum
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np

import rkpatch
from rkpatch import Builder, Decline, Graph, InvalidNode, Node, Value, Variable, require
from rkpatch_sequence.open_axes import OpenAxes
from rkpatch_sequence.padding.bookkeeping import Bookkeeping
from rkpatch_sequence.padding.own_masks import masked_by_the_model
from rkpatch_sequence.probes import Probe
from rkpatch_sequence.sizes import Layout, Lengths, Size, joined, total

Axes = Mapping[int, Layout]
HIDDEN = -1e4  # a score that a Softmax turns into zero, in float16 too


class Masking(enum.Enum):
    """How the padding is replaced, from the cheapest way to the safest."""

    OWN = enum.auto()  # as PRODUCT, but not where the model's own mask has come first
    PRODUCT = enum.auto()
    CHOICE = enum.auto()  # a Where, which also holds against NaN and against any score


@dataclass(frozen=True)
class Padded:
    """A tensor of the static graph, with the layout of each axis that is open in the original."""

    value: Value
    axes: Axes = field(default_factory=dict)
    reach: Fraction = Fraction(0)  # how far along the length its node reads
    zeroed: frozenset[int] = frozenset()  # the axes whose padding is zero


class Unpaddable(Exception):
    def __init__(self, node: Node, why: str) -> None:
        super().__init__(why)
        self.node, self.why = node, why


PaddingRule = Callable[["Padder", Builder, Node], "Padded | Sequence[Padded]"]


class Padder:
    def __init__(self, graph: Graph, axes: OpenAxes, probes: Sequence[Probe], masking: Masking) -> None:
        self.graph, self.probes, self.masking = graph, probes, masking
        self.most = axes.most
        self.self_masked = masked_by_the_model(graph, axes) if masking is Masking.OWN else set()
        self.is_local = True  # whether no node works along a whole open axis
        self.whereabouts: list[Value] = []  # tensors that tell the whole length, or a place in it
        self._tensors: dict[Value, Padded | Unpaddable] = {}
        self.reach: dict[Value, Fraction] = defaultdict(Fraction)  # how far an element's graph inputs may lie
        self._layouts: dict[tuple[int, ...], Layout] = {}  # the usual one for an axis with these sizes in the probes
        for value in graph.inputs:
            layouts = {axis: self.settled(layout) for axis, layout in axes.inputs.get(value.name, {}).items()}
            static = Variable(value.name, value.dtype, probes[0].shapes[value.name])
            static.info = value.info
            self._record(value, Padded(static, {axis: x for axis, x in layouts.items() if any(s.length for s in x)}))
        stated = {
            length: self[value].value
            for value in graph.inputs
            for length, name in axes.stated.items()
            if name == value.name
        }
        self.books = Bookkeeping(graph, axes.most, stated)
        for name in axes.limits:
            self._layouts.setdefault(self.totals((Size(name),)), (Size(name),))
        self._prefer_appended_layouts()

    def __getitem__(self, value: Value) -> Padded:
        found = Padded(value) if value.is_constant or not value else self._tensors[value]
        if isinstance(found, Unpaddable):
            raise found
        return found

    def pad(self, rules: Mapping[str, PaddingRule]) -> None:
        """A node that fails matters only if an output needs it, which arithmetic on shapes mostly does not."""
        for node in list(self.graph.nodes):
            op = Builder(self.graph, node)
            try:
                with op.active():
                    results = self._as_constants(op, node) or self._apply(rules, op, node)
                    for old, new in zip(node.writes, results):
                        self._check(old, new)
                        self._record(old, new)
            except (Decline, InvalidNode) as reason:
                self._tensors |= dict.fromkeys(node.writes, Unpaddable(node, str(reason)))
            except Unpaddable as failure:
                self._tensors |= dict.fromkeys(node.writes, failure)

    def _apply(self, rules: Mapping[str, PaddingRule], op: Builder, node: Node) -> list[Padded]:
        require(all(value.name in self.probes[0].shapes for value in node.writes), "its result is no tensor")
        if not any(map(self.open_axes, (*node.reads, *node.writes))) and node.kind not in SHAPING:
            return [Padded(value) for value in self.same(node)]
        require(node.kind in rules, f"rkpatch cannot pad {node.kind} along an open axis")
        found = rules[node.kind](self, op, node)
        results = [found] if isinstance(found, Padded) else list(found)
        for value, x in zip(node.writes, results):
            self.reach[value] = x.reach + max(self.reach[read] for read in node.reads)
        return [replace(x, reach=Fraction(0)) for x in results]

    def _as_constants(self, op: Builder, node: Node) -> list[Padded] | None:
        """Where the lengths alone decide a result, that for the largest may hold those for all others."""
        results = []
        for value in node.writes:
            if (arrays := self.values(value)) is None:
                return None
            try:
                axes = {axis: self.usual_layout(value, axis) for axis in self.open_axes(value)}
            except Decline:
                return None
            if not all(
                np.array_equal(self.trimmed(arrays[0], axes, p.lengths), x) for p, x in zip(self.probes, arrays)
            ):
                return None
            results.append(Padded(op.constant(arrays[0], arrays[0].dtype), axes))
            if any(np.diff(arrays[0], axis=axis).any() for axis in axes):
                self.whereabouts.append(results[-1].value)
        return results

    def _check(self, old: Value, new: Padded) -> None:
        shape = new.value.known_shape or ()
        for probe in self.probes:
            found = tuple(total(new.axes[a], probe.lengths) if a in new.axes else size for a, size in enumerate(shape))
            require(found == probe.shapes[old.name], "its shape does not follow from the lengths alone")
        require(shape == self.probes[0].shapes[old.name], "its shape does not grow with the lengths")

    def _record(self, old: Value, new: Padded) -> None:
        self._tensors[old] = new
        if old in self.self_masked:
            self.self_masked.add(new.value)
        for layout in new.axes.values():
            self._layouts.setdefault(self.totals(layout), layout)

    def _prefer_appended_layouts(self) -> None:
        """A mask or a Range for a cache and its new tokens is then made in the layout that their Concat has."""
        for node in self.graph.nodes:
            if node.op == "Concat" and node.inputs[0] in self.graph.inputs and self.open_axes(node.output):
                axis = node.arg("axis") % len(self.shape(node.output))
                with contextlib.suppress(Decline):
                    layout = joined(size for x in node.inputs for size in self.usual_layout(x, axis))
                    self._layouts.setdefault(self.totals(layout), layout)

    def layouts_by_name(self) -> dict[str, Axes]:
        return {value.name: x.axes for value, x in self._tensors.items() if isinstance(x, Padded)}

    # What the probes have seen

    def shape(self, value: Value) -> tuple[int, ...]:
        """The largest."""
        return value.shape if value.is_constant else self.probes[0].shapes[value.name]

    def shapes(self, value: Value) -> list[tuple[int, ...]]:
        return [value.shape if value.is_constant else probe.shapes.get(value.name, ()) for probe in self.probes]

    def open_axes(self, value: Value) -> list[int]:
        shapes = self.shapes(value)
        require(len(set(map(len, shapes))) == 1, "its rank depends on the length")
        return [axis for axis, sizes in enumerate(zip(*shapes)) if len(set(sizes)) > 1]

    def values(self, value: Value) -> list[np.ndarray] | None:
        """In each probe, if the lengths alone decide them."""
        if value.is_constant:
            return [value.values] * len(self.probes)
        is_known = all(value.name in probe.values for probe in self.probes)
        return [probe.values[value.name] for probe in self.probes] if is_known else None

    def argument(self, node: Node, name: str, default: Any = None) -> Any:
        """As `node.arg`, for one that is computed but the same at every length."""
        return node.arg(name, default) if (x := node.input(name)) is None else self[x].value.values.tolist()

    def totals(self, layout: Layout) -> tuple[int, ...]:
        return tuple(total(layout, probe.lengths) for probe in self.probes)

    def settled(self, layout: Layout) -> Layout:
        """With a fixed size for each length that has only one value."""
        return joined(Size.fixed(sizes[0]) if len(set(sizes := self.totals((x,)))) == 1 else x for x in layout)

    def usual_layout(self, value: Value, axis: int) -> Layout:
        """For an axis that a node makes anew: that of another of its size, or a multiple of one."""
        sizes = tuple(shape[axis] for shape in self.shapes(value))
        if len(set(sizes)) == 1:
            return (Size.fixed(sizes[0]),)
        if sizes in self._layouts:
            return self._layouts[sizes]
        for known, layout in self._layouts.items():
            if len(layout) == 1 and (span := max(known) - min(known)):
                a = (max(sizes) - min(sizes)) // span
                if a > 0 and self.totals(fitted := (layout[0].then(a, sizes[0] - a * known[0]),)) == sizes:
                    return fitted
        raise Decline(f"the size of its axis {axis} is no simple function of the lengths")

    def trimmed(self, array: np.ndarray, axes: Axes, lengths: Lengths) -> np.ndarray:
        for axis, layout in axes.items():
            starts = np.cumsum([0, *(size.at(self.most) for size in layout)])
            slots = [start + np.arange(size.at(lengths)) for start, size in zip(starts, layout)]
            array = array.take(np.concatenate(slots), axis, mode="clip")
        return array

    # What rules build with

    def same(self, node: Node, *inputs: Value) -> list[Value]:
        """The node again, under its own names, with these as its first inputs."""
        given = [*inputs, *(self[value].value for value in node.inputs[len(inputs) :])]
        outputs = [
            Variable(value.name, value.known_dtype, self.probes[0].shapes.get(value.name)) for value in node.outputs
        ]
        captures = {name: self[value].value for name, value in zip(node.capture_names, node.captured)}
        made = Node(
            node.op, given, outputs, dict(node.attrs), name=node.name, opset=node.opset, library=node.library,
            domain=node.domain, source=node.source, origin=node.origin, captures=captures,
        )  # fmt: skip
        rkpatch.infer(made)
        for value in made.writes:
            value.known_shape = value.known_shape if value.is_static else self.probes[0].shapes[value.name]
        return made.writes

    def filled(self, op: Builder, x: Padded, axes: Iterable[int], fill: float = 0) -> Value:
        """With this value in the padding of these axes. `HIDDEN` may be added to what is there."""
        value = x.value
        for axis in (axis for axis in axes if axis in x.axes and (fill or axis not in x.zeroed)):
            place = (x.axes[axis], value.rank, axis)
            if value in self.self_masked and fill in (0, HIDDEN):
                break
            if self.masking is Masking.CHOICE or value.dtype.kind != "f" or fill not in (0, HIDDEN):
                value = op.Where(
                    self.books.valid(*place), value, op.constant(-np.inf if fill == HIDDEN else fill, value.dtype)
                )
            elif fill:
                value = value + self.books.bias(*place, value.dtype, fill)
            else:
                value = value * self.books.mask(*place, value.dtype)
        return value

    def taken(self, op: Builder, x: Padded, axis: int, indices: Value) -> Value:
        """The elements at these places of the original's axis. An index in its own padding may be anything."""
        slots = self.books.slots(x.axes[axis], indices) if axis in x.axes else indices
        return op.Gather(x.value, self.books.clipped(slots, x.value.shape[axis]), axis=axis)

    def in_layout(self, op: Builder, x: Padded, axis: int, layout: Layout) -> Padded:
        if axis not in x.axes or [self.totals((s,)) for s in x.axes[axis]] == [self.totals((s,)) for s in layout]:
            return x
        return Padded(self.taken(op, x, axis, self.books.positions(layout)), {**x.axes, axis: layout})

    def without_gaps(self, op: Builder, x: Padded, axes: Iterable[int]) -> Padded:
        """With all the padding of these axes at their end."""
        for axis in (axis for axis in axes if len(x.axes.get(axis, ())) > 1):
            first, *others = x.axes[axis]
            require(not any(size.length for size in others), f"its axis {axis} is a sum of several open lengths")
            x = self.in_layout(op, x, axis, (first.then(b=total(tuple(others), {})),))
        return x


SHAPING = {"ConstantOfShape", "Expand", "Range", "Reshape", "Slice", "Tile"}  # the values of their inputs decide shapes
