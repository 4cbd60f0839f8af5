"""The sliding window of a convolution or a pool, axis by axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rkpatch import Node, require


class Span(NamedTuple):
    """A window along one axis of `size` elements. `before` and `after` are its pads."""

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many windows fit."""
        return (self.before + self.size + self.after - self.reach) // self.stride + 1

    @property
    def positions(self) -> np.ndarray:
        """What each tap of each window reads, as [count, kernel]. The pads are below 0 and from `size` on."""
        return np.add.outer(np.arange(self.count) * self.stride, np.arange(self.kernel) * self.dilation) - self.before

    @property
    def is_identity(self) -> bool:
        return self.kernel == self.stride == 1 and not self.before and not self.after


def written_spans(node: Node) -> list[Span]:
    """A node's window as its attributes list it, whatever `auto_pad` and `ceil_mode` make of that."""
    sizes = node.inputs[0].shape[2:]
    ones, pads = [1] * len(sizes), node.arg("pads", [0, 0] * len(sizes))
    kernel = node.arg("kernel_shape") or node.inputs[1].shape[2:]
    columns = sizes, kernel, node.arg("strides", ones), node.arg("dilations", ones), pads, pads[len(sizes) :]
    return [Span(*row) for row in zip(*columns)]


def padded_spans(node: Node) -> list[Span]:
    """The window of a convolution or a pool, with `auto_pad` worked out."""
    mode = node.arg("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return written_spans(node)
    return [
        _share(span, max((span.size - 1) // span.stride * span.stride + span.reach - span.size, 0), mode)
        for span in written_spans(node)
    ]


def spans(node: Node) -> list[Span]:
    """As `padded_spans`, with as much padding after as the last window of `ceil_mode` hangs over."""
    if not node.arg("ceil_mode"):
        return padded_spans(node)
    return [
        span._replace(after=max((count - 1) * span.stride + span.reach - span.before - span.size, 0))
        for span, count in zip(padded_spans(node), node.output.shape[2:])
    ]


def transposed_spans(node: Node) -> list[Span]:
    """The window of a ConvTranspose. Its pads are what is cut from the full result, so `after` may be negative."""
    mode, found = node.arg("auto_pad"), []
    extras = node.arg("output_padding", [0] * (node.output.rank - 2))
    for span, extra, length in zip(written_spans(node), extras, node.output.shape[2:]):
        surplus = (span.size - 1) * span.stride + span.reach - length
        if mode.startswith("SAME") or node.arg("output_shape"):
            span = _share(span, max(surplus + extra, 0), mode)
        found.append(span._replace(after=surplus - span.before))
    return found


def _share(span: Span, padding: int, mode: str) -> Span:
    before = padding // 2 if mode == "SAME_UPPER" else padding - padding // 2
    return span._replace(before=before, after=padding - before)


def attributes(window: Sequence[Span]) -> dict[str, Any]:
    """The attributes that state a window, also as changes for `op.like`."""
    _, kernel, strides, dilations, before, after = map(list, zip(*window))
    stated = {"kernel_shape": kernel, "strides": strides, "pads": before + after, "auto_pad": None}
    return stated | {"dilations": dilations if max(dilations) > 1 else None}


def require_planar(node: Node) -> None:
    require(node.inputs[0].rank <= 4, "it has more than two spatial axes")
