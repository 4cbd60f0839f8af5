"""What a model does with a tensor further on."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator

from rkpatch.ir.nodes import Node, Value
from rkpatch.ir.op_kinds import COMPARISONS, ELEMENTWISE, LAYOUT

LOCAL = ELEMENTWISE | LAYOUT  # an element of the result depends on one element of each input
PASS_INFINITY = LAYOUT | {"Abs", "Add", "Cast", "Div", "LeakyRelu", "Mul", "Neg", "PRelu", "Sub", "Sum"}
ABSORB_ONE_SIGN = {"Exp", "GlobalMaxPool", "Max", "MaxPool", "Min", "ReduceLogSumExp", "ReduceMax", "ReduceMin", "Relu"}
ABSORB_INFINITY = {"Clip", "HardSigmoid", "IsInf", "LogSoftmax", "Sigmoid", "Softmax", "Tanh", "Where"}
IGNORE_INFINITY = COMPARISONS | {"ArgMax", "ArgMin", "IsNaN", "Shape", "Size"}


def reached(values: Iterable[Value], through: Callable[[Node], bool], ignored: Container[Node] = ()) -> Iterator[Node]:
    """The readers of these values, nearest first, and the readers of each one that `through` accepts."""
    pending, seen = list(values), set[Node]()
    for value in pending:
        for node in value.readers:
            if node not in seen and node not in ignored:
                seen.add(node)
                yield node
                pending += node.writes if through(node) else []


def absorbs_infinity(value: Value, ignored: Container[Node] = ()) -> bool:
    """Whether an infinite element has a use, as in a mask: something makes it finite, and nothing spreads it first."""
    passing, absorbs = PASS_INFINITY | ABSORB_ONE_SIGN, False
    for node in reached([value], lambda node: node.kind in passing, ignored):
        if node.kind in ABSORB_INFINITY or node.kind in ABSORB_ONE_SIGN or _masks_attention(node, value):
            absorbs = True
        elif node.kind not in passing and node.kind not in IGNORE_INFINITY:
            return False
    return absorbs


def _masks_attention(node: Node, value: Value) -> bool:
    return node.kind == "Attention" and node.input("attn_mask") is value


def is_tested_for_nan(value: Value, ignored: Container[Node] = ()) -> bool:
    tests = reached([value], lambda node: node.kind in LOCAL, ignored)
    return any(node.kind == "IsNaN" or (node.kind == "Equal" and node.inputs[0] is node.inputs[1]) for node in tests)


def absorbs_nan(value: Value, ignored: Container[Node] = ()) -> bool:
    """Whether a Where may put something else in the place of a NaN."""
    return any(node.kind == "Where" for node in reached([value], lambda node: node.kind in LOCAL, ignored))
