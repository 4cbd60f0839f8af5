"""The window that a convolution or a pool slides, axis by axis, and the rules that only restate it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.layout import reshape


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
    def is_idle(self) -> bool:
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


@rule("Conv", "ConvTranspose")
def write_window(op: Builder, node: Node) -> Value | None:
    """The same node, with its kernel's shape, strides, dilations and pads written out."""
    window = written_spans(node)
    stated = attributes(window) | {"dilations": [span.dilation for span in window]}
    if node.arg("auto_pad") != "NOTSET" or node.arg("output_shape"):
        del stated["pads"]
    missing = {name: value for name, value in stated.items() if value and name not in node.attrs}
    return op.like(node, **missing) if missing else None


@rule("Conv", "MaxPool", "AveragePool", "LpPool")
def explicit_pads(op: Builder, node: Node) -> Value | list[Value] | None:
    """The same window, with the pads that `auto_pad` and `ceil_mode` stand for."""
    if node.arg("auto_pad") == "NOTSET" and not node.arg("ceil_mode"):
        return None
    window = spans(node)
    if node.op != "Conv":
        require(all(max(span.before, span.after) < span.kernel for span in window), "a pad is as long as the kernel")
    if node.arg("count_include_pad"):
        overhangs = any(span.after > padded.after for span, padded in zip(window, padded_spans(node)))
        require(not overhangs, "what the last window hangs over would count as padding")
    return _like_in_its_version(op, node, *node.inputs, **attributes(window), ceil_mode=None)


@rule("ConvTranspose")
def explicit_transposed_pads(op: Builder, node: Node) -> Value | None:
    """The same window, with the pads that `auto_pad` and `output_shape` stand for."""
    if node.arg("auto_pad") == "NOTSET" and not node.arg("output_shape"):
        return None
    window = transposed_spans(node)
    require(all(-span.after < span.stride for span in window), "the output is longer than a stride can make it")
    stated = attributes([span._replace(after=max(span.after, 0)) for span in window])
    return op.like(node, **stated, output_shape=None, output_padding=[max(-span.after, 0) for span in window])


@rule("Conv", "ConvTranspose", "MaxPool", "AveragePool")
def line_as_row(op: Builder, node: Node) -> Value | None:
    """A window over one axis is a window over a picture that is one row high."""
    if node.inputs[0].rank != 3 or len(node.writes) > 1:
        return None
    rows = [reshape(op, value, [*value.shape[:2], 1, value.shape[2]]) for value in node.inputs[:2]]
    neutral = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_shape": 1, "output_padding": 0}
    changes = {name: [first, *node.attrs[name]] for name, first in neutral.items() if name in node.attrs}
    if pads := node.arg("pads"):
        changes["pads"] = [0, pads[0], 0, pads[1]]
    return reshape(op, op.like(node, *rows, **changes), node.output.shape)


def _like_in_its_version(op: Builder, node: Node, *inputs: Value, **changes: Any) -> Any:
    """`op.like`, which need not be told to leave out what this version of the operator never had."""
    return op.like(node, *inputs, **{name: to for name, to in changes.items() if to is not None or name in node.attrs})
