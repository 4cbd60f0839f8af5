"""A last layer with as many classes as a vocabulary has, and its Softmax."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from rkpatch import RESHAPES, Builder, Node, Value, require, rule
from rkpatch_ops.helpers.axes import along
from rkpatch_ops.helpers.layout import narrow, reshape, transpose
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.parts import (
    cut_up,
    stretches,
)

LAST_LAYERS = ("Add(MatMul(a, b), bias)", "MatMul(a, b)", "Gemm(a, b, bias)", "Gemm(a, b)")


def _logits_in_parts(op: Builder, y: Value, a: Value, b: Value, bias: Value | None) -> list[Value] | None:
    """The columns of a fully connected layer `y` with over 8192 of them, in parts of three axes."""
    layer = y.node
    if not b.is_constant or b.rank != 2 or y.shape[-1] <= LONG_AXIS:
        return None
    if bias and not (bias.is_constant and bias.shape == y.shape[-1:]):
        return None
    if layer.op == "Gemm":
        require(layer.arg("alpha") == layer.arg("beta") == 1 and not layer.arg("transA"), "it is no plain layer")
        b = transpose(op, b, [1, 0]) if layer.arg("transB") else b
    rows = reshape(op, a, [1, a.size // a.shape[-1], a.shape[-1]])
    parts = [(rows @ narrow(op, b, 1, *stretch), stretch) for stretch in stretches(y.shape[-1])]
    return [part + narrow(op, bias, 0, *stretch) if bias else part for part, stretch in parts]


@rule(*LAST_LAYERS)
def classes_in_parts(op: Builder, node: Node, a: Value, b: Value, bias: Value | None = None) -> Value | None:
    """A (B1 B2 ...) = (A B1, A B2, ...), each for at most 8192 of a last layer's classes."""
    if (parts := _logits_in_parts(op, node.output, a, b, bias)) is None:
        return None
    later = _downstream(node.output.readers)
    require(all(each.op in (*RESHAPES, "Softmax") for each in later), "other layers would meet the wide result")
    return reshape(op, op.Concat(*parts, axis=-1), node.output.shape)


def _downstream(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from _downstream([reader for value in node.writes for reader in value.readers])


@rule(*(f"Softmax({layer})" for layer in LAST_LAYERS), "Softmax", last_resort=True)
def long_softmax_in_parts(op: Builder, node: Node, **layer: Value) -> Value | None:
    """exp(x - max(x)) / sum(exp(x - max(x))), with the maximum and the sum gathered from parts of a long axis."""
    x, (axis, *others) = node.inputs[0], along(node)
    if math.prod(x.shape[each] for each in (axis, *others)) <= LONG_AXIS or op.needs_respelling(node):
        return None
    if not layer:
        parts = cut_up(op, reshape(op, x, [*x.shape[:axis], math.prod(x.shape[axis:])]) if others else x, axis)
    elif axis == x.rank - 1 and (logits := _logits_in_parts(op, x, layer["a"], layer["b"], layer.get("bias"))):
        parts, axis = logits, 2
    else:
        return None
    peak = op.ReduceMax(op.Concat(*(op.ReduceMax(part, [axis]) for part in parts), axis=axis), [axis])
    powers = [op.Exp(part - peak) for part in parts]
    share = 1 / functools.reduce(op.Add, (op.ReduceSum(power, [axis]) for power in powers))
    return reshape(op, op.Concat(*(power * share for power in powers), axis=axis), x.shape)
