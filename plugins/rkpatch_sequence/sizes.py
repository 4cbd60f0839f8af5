"""The size of an open axis as a function of a length, and where its elements lie once it is padded."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

Lengths = Mapping[str, Any]  # a value for each length, by its name


@dataclass(frozen=True)
class Size:
    """A length after some steps of `t = (a * t + b) // c`. With no length, `t` starts at 0."""

    length: str | None
    steps: tuple[tuple[int, int, int], ...] = ()

    @classmethod
    def fixed(cls, size: int) -> Size:
        return cls(None, ((1, size, 1),))

    def at(self, lengths: Lengths) -> Any:
        size = lengths[self.length] if self.length else 0
        for a, b, c in self.steps:
            size = (a * size + b) // c
        return size

    def then(self, a: int = 1, b: int = 0, c: int = 1) -> Size:
        if self.length is None:
            return Size.fixed((a * self.at({}) + b) // c)
        steps = self.steps
        if steps and (steps[-1][2] == 1 or a == 1):
            *earlier, (a0, b0, c0) = steps
            steps, a, b, c = tuple(earlier), a * a0, a * b0 + b * c0, c * c0
        if a % c == 0:
            a, b, c = a // c, b // c, 1
        return Size(self.length, steps if (a, b, c) == (1, 0, 1) else (*steps, (a, b, c)))

    @property
    def rate(self) -> Fraction:
        """Its elements for each one of the length."""
        return math.prod((Fraction(a, c) for a, _, c in self.steps), start=Fraction(1))


# The segments of a padded axis. Each has room for its largest size, and its elements come first in that room.
# A cache and its new tokens are two segments, so that joining them moves nothing.
Layout = tuple[Size, ...]


def joined(segments: Iterable[Size]) -> Layout:
    """A segment of a fixed size leaves no gap, so it is one with the next."""
    layout: list[Size] = []
    for size in segments:
        layout.append(size.then(b=layout.pop().at({})) if layout and layout[-1].length is None else size)
    return tuple(size for size in layout if size.length or size.at({}) or len(layout) == 1)


def total(layout: Layout, lengths: Lengths) -> int:
    return int(sum(size.at(lengths) for size in layout))


def as_plain(axes: Mapping[int, Layout]) -> dict[str, list[Any]]:
    """As a plan stores it."""
    return {str(axis): [[x.length, list(map(list, x.steps))] for x in layout] for axis, layout in sorted(axes.items())}
