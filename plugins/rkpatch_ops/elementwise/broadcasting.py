"""Other shapes and types for any operator that works element by element."""

from __future__ import annotations

import math

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.layout import reshape
from rkpatch_ops.helpers.numeric import cast

BROADCASTING = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "Where", "PRelu", "Equal", "Greater", "Less")
UNARY = ("Abs", "Clip", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Softplus", "Sqrt", "Tanh")
# On narrow integers, these give what they give on wide ones, cut to the same bits.
INTEGRAL = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Abs", "Neg", "Relu", "Clip", "Equal", "Greater", "Less")
ROW = 8  # elements that an NPU keeps together, so that it can reshape by them


def _operands(node: Node) -> list[Value]:
    return node.inputs[:1] if node.op in UNARY else list(node.inputs)


@rule(*BROADCASTING, *UNARY)
def pointwise_in_four_dimensions(op: Builder, node: Node) -> Value | None:
    """The same operator on views with four dimensions. A vector is cut into rows, if they come out even."""
    if op.needs_respelling(node) or node.opset < 7:
        return None
    shape, operands = node.output.shape, _operands(node)
    require(node.output.size > 0, "its output is empty")
    aligned = [(1,) * (len(shape) - x.rank) + x.shape for x in operands]
    groups = _groups(shape, aligned)
    views = [
        x if x.is_constant and x.size == 1 and x.rank <= 4 else reshape(op, x, _view(sizes, groups))
        for x, sizes in zip(operands, aligned)
    ]
    return None if views == operands else reshape(op, op.like(node, *views), shape)


def _groups(shape: tuple[int, ...], operands: list[tuple[int, ...]]) -> list[list[int]]:
    """The batch, and up to three groups of axes. Axes merge only if each operand has both or broadcasts both."""
    if len(shape) == 4 and shape[2:] != (1, 1):
        return [[0], [1], [2], [3]]
    batch = [0] if len(shape) > 1 else []
    groups = [[axis] for axis, size in enumerate(shape) if size != 1 and axis not in batch]
    for index in reversed(range(len(groups) - 1)):
        left, right = groups[index][-1], groups[index + 1][0]
        if len(groups) > 3 and all((sizes[left] == 1) == (sizes[right] == 1) for sizes in operands):
            groups[index] += groups.pop(index + 1)
    require(len(groups) <= 3, "its operands broadcast along too many axes to merge")
    return [batch, *groups]


def _view(shape: tuple[int, ...], groups: list[list[int]]) -> list[int]:
    batch, *sizes = (math.prod(shape[axis] for axis in group) for group in groups)
    if len(sizes) < 2:
        length = math.prod(sizes)
        sizes = [length // ROW, ROW] if length % ROW == 0 else [length, 1]
    return [batch, *sizes] if len(sizes) == 3 else [batch, sizes[0], 1, sizes[1]]


@rule("Add", "PRelu")
def constant_at_full_rank(op: Builder, node: Node) -> Value | None:
    """The same operator, with its vector of constants given the leading axes that broadcasting implies."""
    leading = [1] * (node.output.rank - 1)
    full = [reshape(op, x, [*leading, x.size]) if x.is_constant and x.rank == 1 < x.size else x for x in node.inputs]
    return None if full == list(node.inputs) or node.opset < 7 else op.like(node, *full)


@rule(*BROADCASTING)
def broadcast_by_expanding(op: Builder, node: Node) -> Value | None:
    """The same operator, with an Expand for each computed operand that it would broadcast."""
    if op.needs_respelling(node) or node.opset < 7:
        return None
    shape = node.output.shape
    expanded = [x if x.is_constant or x.shape == shape else op.Expand(x, shape) for x in node.inputs]
    return None if expanded == list(node.inputs) else op.like(node, *expanded)


@rule(*INTEGRAL)
def in_wider_integers(op: Builder, node: Node) -> Value | None:
    """Work on integers of 8 or 16 bits in int32, which old opsets and most kernels ask for."""
    dtype = node.inputs[0].dtype
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return None
    return cast(op, op.like(node, *(x and cast(op, x, np.int32) for x in node.inputs)), node.output.dtype)
