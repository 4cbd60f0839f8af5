"""Any chain of Reshapes and Transposes is one permutation of the factors of a tensor's sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rkpatch import RESHAPES, Builder, Node, Value
from rkpatch_ops.helpers.layout import reshape

LAYOUT_OPS = {*RESHAPES, "Transpose"}


@dataclass(frozen=True)
class Factor:
    """A factor of a size, by the distance between its elements in the source."""

    size: int
    stride: int


@dataclass(frozen=True)
class View:
    """The elements of a tensor of the shape `source`, in the order of `factors`, outermost first, as `shape`."""

    source: tuple[int, ...]
    factors: tuple[Factor, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, shape: Sequence[int]) -> View:
        return cls(tuple(shape), _merged([Factor(math.prod(shape), 1)]), tuple(shape))

    @property
    def is_reshape(self) -> bool:
        return len(self.factors) <= 1

    def then(self, node: Node) -> View | None:
        """This view followed by a layout operator, or None if its axes cut across the factors."""
        if node.op in RESHAPES:
            return View(self.source, self.factors, node.output.shape)
        if (axes := _grouped(self.factors, self.shape)) is None:
            return None
        perm = node.arg("perm", range(len(axes))[::-1])
        return View(self.source, _merged([factor for axis in perm for factor in axes[axis]]), node.output.shape)

    def inverse(self) -> View:
        places = _strides([factor.size for factor in self.factors])
        by_source = sorted(zip(self.factors, places), key=lambda pair: -pair[0].stride)
        return View(self.shape, _merged([Factor(factor.size, place) for factor, place in by_source]), self.source)

    def of_broadcast(self, shape: Sequence[int]) -> View | None:
        """The same view of an operand that broadcasts to `source`, if its result can broadcast to `shape`."""
        shape = (1,) * (len(self.source) - len(shape)) + tuple(shape)
        axes = _grouped(self.inverse().factors, self.source)
        if axes is None:
            return None
        kept = sorted((f for size, axis in zip(shape, axes) if size > 1 for f in axis), key=lambda f: -f.stride)
        sizes = [
            math.prod(_overlap(factor, stride, size) for factor in kept)
            for size, stride in zip(self.shape, _strides(self.shape))
        ]
        if math.prod(sizes) != math.prod(shape) or any(
            size not in (1, whole) for size, whole in zip(sizes, self.shape)
        ):
            return None
        in_source = [factor for size, axis in zip(shape, axes) if size > 1 for factor in axis]
        strides = dict(zip(in_source, _strides([factor.size for factor in in_source])))
        return View(shape, _merged([Factor(factor.size, strides[factor]) for factor in kept]), tuple(sizes))

    def build(self, op: Builder, x: Value) -> Value:
        """At most one Transpose, of as few axes as can be, but no fewer than the four that NPUs work on."""
        if not self.is_reshape:
            sizes, perm = self.as_transpose()
            x = op.Transpose(reshape(op, x, sizes), perm=perm)
        return reshape(op, x, self.shape)

    def as_transpose(self) -> tuple[list[int], list[int]]:
        in_source = sorted(self.factors, key=lambda factor: -factor.stride)
        ones = max(4 - len(in_source), 0)
        perm = [*range(ones), *(ones + in_source.index(factor) for factor in self.factors)]
        return [1] * ones + [factor.size for factor in in_source], perm


def _merged(factors: Sequence[Factor]) -> tuple[Factor, ...]:
    merged: list[Factor] = []
    for factor in (factor for factor in factors if factor.size > 1):
        if merged and merged[-1].stride == factor.size * factor.stride:
            factor = Factor(merged.pop().size * factor.size, factor.stride)
        merged.append(factor)
    return tuple(merged)


def _grouped(factors: Sequence[Factor], shape: Sequence[int]) -> list[list[Factor]] | None:
    """The factors of each axis of `shape`, split further where an axis ends inside one."""
    pending, axes = list(factors)[::-1], []
    for size in shape:
        axis = []
        while size > 1:
            factor = pending.pop()
            if size % factor.size and factor.size % size:
                return None
            if factor.size > size:
                rest = factor.size // size
                pending.append(Factor(rest, factor.stride))
                factor = Factor(size, factor.stride * rest)
            axis.append(factor)
            size //= factor.size
        axes.append(axis)
    return axes


def _strides(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[index + 1 :]) for index in range(len(sizes))]


def _overlap(factor: Factor, stride: int, size: int) -> int:
    """How much of a factor lies within the axis of this stride and size."""
    return max(min(factor.size * factor.stride, size * stride) // max(factor.stride, stride), 1)
