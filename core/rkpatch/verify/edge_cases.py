"""Ordinary inputs that noise never shows: silence, ties, whole numbers, the ends of a range, padding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from rkpatch.ir.nodes import Node, Value
from rkpatch.runtime.compare import HALF_RANGE
from rkpatch.runtime.execution import Arrays
from rkpatch.verify.domains import SUMMED, Domain

Domains = Mapping[Value, Domain]
Case = tuple[str, Arrays]  # what the inputs are, in words, and the inputs

MASKED_ROW = "a row that is masked whole"
ON_WHOLE_NUMBERS = ("zeros", "whole numbers", "equal values")
PERIOD = 4099  # of the numbers that fill a large tensor; a prime, so that its rows differ
ENOUGH = 64  # numbers that a random case draws, in several feeds if the tensors are tiny
WHOLE_NUMBERS = np.arange(-256, 2049)
EPSILON = 1e-4  # a smaller constant is a floor, and no threshold
APART = 4  # inputs that each take a turn to be unusual


def edge_cases(ordinary: Arrays, domains: Domains, thresholds: Sequence[float] = ()) -> Iterator[Case]:
    """Copies of an `ordinary` feed, with other values for the inputs that have a domain. The best come first."""
    rng = np.random.default_rng(0)
    size = max((ordinary[value].size for value in domains), default=0)
    if not size:
        return
    count, repeats = min(size, PERIOD), min(-(-ENOUGH // size), 16)

    def filled(draw: Callable[[Domain], object]) -> Arrays:
        return ordinary | {v: d.fit(np.asarray(draw(d), float), ordinary[v]) for v, d in domains.items()}

    yield "zeros", filled(lambda _: 0)
    yield from _padded(ordinary, domains)
    yield "quiet input", filled(lambda _: rng.uniform(-1e-3, 1e-3, count))
    ties = [-0.5, 0, 0.5, 1.5, 2.5, -1.5, *thresholds, *(-x for x in thresholds)]
    for _ in range(repeats):
        yield "whole numbers", filled(lambda _: rng.integers(-4, 5, count))
        yield "the ends of the range", filled(lambda domain: rng.choice([domain.low, domain.high], count))
        yield "ties", filled(lambda _: rng.choice(ties, count))
        yield "loud input", filled(lambda _: rng.uniform(-SUMMED, SUMMED, count))
    yield "equal values", filled(lambda _: 3)
    yield "the low end of the range", filled(lambda domain: domain.low)
    yield "the high end of the range", filled(lambda domain: domain.high)
    for value in list(domains)[:APART] if len(domains) > 1 else ():
        yield "zeros in one input", ordinary | {value: domains[value].fit(np.zeros(1), ordinary[value])}


def whole_numbers(ordinary: Arrays, domains: Domains, thresholds: Sequence[float]) -> Iterator[Case]:
    """Every whole number in turn, in as many feeds as that takes. A step's rounding shows on only a few of them."""
    rng = np.random.default_rng(0)
    multiples = np.outer(thresholds, np.arange(1, 65)).round().ravel()
    for number in range(1, 9):  # a sum or a maximum of different numbers hides the small ones
        yield "equal values", ordinary | {v: d.fit(np.array(number), ordinary[v]) for v, d in domains.items()}
    for swept in [value for value in domains if ordinary[value].size][:APART]:
        numbers = np.concatenate([WHOLE_NUMBERS, multiples])
        numbers = np.unique(np.clip(numbers, domains[swept].low, domains[swept].high))
        for start in range(0, len(numbers), ordinary[swept].size):
            part = numbers[start : start + ordinary[swept].size]
            for others in [part, rng.integers(-64, 65, len(part))][: len(domains)]:
                fed = {v: domain.fit(part if v is swept else others, ordinary[v]) for v, domain in domains.items()}
                yield "whole numbers", ordinary | fed


def thresholds_of(nodes: Sequence[Node]) -> list[float]:
    """The numbers that these nodes hold, at which their behaviour may change."""
    read = (value for node in nodes for value in node.reads)
    constants = [v.values.ravel() for v in read if v.is_constant and v.size <= 8 and v.dtype.kind in "iuf"]
    attributes = [[x] for node in nodes for x in (node.defaults | node.attrs).values() if isinstance(x, float)]
    numbers = dict.fromkeys(map(float, itertools.chain(*constants, *attributes)))
    return [number for number in numbers if EPSILON < abs(number) < HALF_RANGE]


def _padded(ordinary: Arrays, domains: Domains) -> Iterator[Case]:
    """Masks of either kind, that hide the end of each row, or the first row whole."""
    flags = {v: domain for v, domain in domains.items() if v.dtype.kind != "f" and domain.low <= 0 < domain.high}
    conditions = [value for value in flags if value.dtype == bool]
    choices = [{v: np.full(ordinary[v].shape, flag) for v in conditions} for flag in (False, True)]
    for name, hide in (("padding", _row_ends), (MASKED_ROW, _first_row)):
        if flags:
            yield name, ordinary | {v: d.fit(~hide(ordinary[v].shape), ordinary[v]) for v, d in flags.items()}
        for number in dict.fromkeys(number for domain in domains.values() for number in domain.sentinels):
            masked = {
                value: np.where(hide(ordinary[value].shape), value.dtype.type(number), ordinary[value])
                for value, domain in domains.items()
                if number in domain.sentinels
            }
            if name == MASKED_ROW and not number < 0:
                continue
            label = name if name == MASKED_ROW else f"{number:.3g} in some places"
            groups = [{value: masked[value]} for value in list(masked)[:APART]] if len(masked) > 1 else []
            for group, chosen in itertools.product([*groups, masked], choices if conditions else [{}]):
                yield label, ordinary | chosen | group


def _row_ends(shape: Sequence[int]) -> np.ndarray:
    width = shape[-1] if shape else 1
    return np.broadcast_to(np.arange(width) >= math.ceil(width / 2), shape or (1,)).reshape(shape)


def _first_row(shape: Sequence[int]) -> np.ndarray:
    return (np.arange(math.prod(shape)) < (shape[-1] if shape else 1)).reshape(shape)
