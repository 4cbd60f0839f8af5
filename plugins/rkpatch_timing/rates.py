"""The model of time: six kinds of work, and what one unit of each takes on a chip."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rkpatch import Target, UsageError


class Work(NamedTuple):
    """What a layer does. In a profile, `nanoseconds` has a rate under each of these names."""

    cycle: float = 0  # of a convolution: its multiplications or its memory traffic, whichever takes longer
    byte: float = 0  # that any other layer reads
    lookup: float = 0  # an element through an activation's table, such as a Sigmoid's
    score: float = 0  # of an attention: one query against one key
    layer: float = 0  # to start one
    cpu_element: float = 0  # of a layer on the CPU

    @classmethod
    def total(cls, works: Iterable[Work]) -> Work:
        return cls(*map(sum, zip(*works)))


@dataclass(frozen=True)
class Rates:
    """The table `[settings.time]` of a profile."""

    nanoseconds: Work
    lanes: tuple[int, int, int]  # the input, output and depthwise channels of one cycle, in 8 bits
    wide_lanes: tuple[int, int, int]  # and in 16 bits
    memory_cycles: float  # for each byte that a convolution moves
    error: float | None  # the largest on networks left out of the fit; None if no board's times were published

    @classmethod
    def of(cls, target: Target) -> Rates | None:
        if (table := target.settings.get("time")) is None:
            return None
        try:
            nanoseconds = Work(**{name: float(rate) for name, rate in table["nanoseconds"].items()})
            (a, b, c), (d, e, f) = (map(int, table[key]) for key in ("lanes", "wide_lanes"))
            return cls(nanoseconds, (a, b, c), (d, e, f), float(table["memory_cycles"]), table.get("error"))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UsageError(f"In {target.name}, [settings.time] is faulty: {error}. See docs/speed.md.") from error

    def nanoseconds_for(self, work: Work) -> float:
        return sum(amount * rate for amount, rate in zip(work, self.nanoseconds))
