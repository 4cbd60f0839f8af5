"""Rules that keep a convolution or a pool, and only write its window attributes in another way."""

from __future__ import annotations

from typing import Any

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.sliding_window import (
    attributes,
    padded_spans,
    spans,
    transposed_spans,
    written_spans,
)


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
    """A window over one axis is a window over a image that is one row high."""
    if node.inputs[0].rank != 3 or len(node.writes) > 1:
        return None
    rows = [reshape(op, value, [*value.shape[:2], 1, value.shape[2]]) for value in node.inputs[:2]]
    neutral = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_shape": 1, "output_padding": 0}
    changes = {name: [first, *node.attrs[name]] for name, first in neutral.items() if name in node.attrs}
    if pads := node.arg("pads"):
        changes["pads"] = [0, pads[0], 0, pads[1]]
    return reshape(op, op.like(node, *rows, **changes), node.output.shape)


def _like_in_its_version(op: Builder, node: Node, *inputs: Value, **changes: Any) -> Any:
    """`op.like`, but it ignores a request to remove an attribute that the node does not have."""
    return op.like(node, *inputs, **{name: to for name, to in changes.items() if to is not None or name in node.attrs})
