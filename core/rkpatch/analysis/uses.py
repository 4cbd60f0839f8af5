"""What a model does with a tensor further on."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Iterator

from rkpatch.ir.nodes import Node, Value
from rkpatch.ir.op_kinds import COMPARISONS, ELEMENTWISE, LAYOUT

LOCAL = ELEMENTWISE | LAYOUT  # an element of the result depends on one element of each input
STEPS = COMPARISONS | {"Ceil", "Floor", "Mod", "Round", "Sign"}
# The operand at one of whose values each operator has a pole, or the end of its domain.
SINGULAR = {"Div": 1} | dict.fromkeys(("Acos", "Acosh", "Asin", "Atanh", "Log", "Pow", "Reciprocal", "Sqrt"), 0)
REDUCTIONS = {  # these keep whole numbers exact, or nearly so
    "AveragePool", "CumSum", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean", "ReduceMin",
    "ReduceSum",
}  # fmt: skip
MASK_FACTOR = 1e4  # the least that exporters multiply a mask by
NEAR = 256  # nodes that are looked at; a chain of residual Adds can be as long as the model

# What operators make of an infinite element.
PASS_INFINITY = LAYOUT | {"Abs", "Add", "Cast", "Div", "LeakyRelu", "Mul", "Neg", "PRelu", "Sub", "Sum"}
IGNORE_INFINITY = COMPARISONS | {"ArgMax", "ArgMin", "IsNaN", "Shape", "Size"}
POOLS = {"GlobalMaxPool", "MaxPool"}
ABSORB_ONE_SIGN = POOLS | {"Exp", "Max", "Min", "ReduceLogSumExp", "ReduceMax", "ReduceMin", "Relu", "ThresholdedRelu"}
ABSORB_INFINITY = {"Clip", "HardSigmoid", "IsInf", "LogSoftmax", "Sigmoid", "Softmax", "Tanh", "Where"}
ACTIVATIONS = {"HardSigmoid", "Relu", "Sigmoid", "Tanh"}
SOFTMAXES = {"Attention", "LogSoftmax", "Softmax"}


def reached(values: Iterable[Value], through: Callable[[Node], bool], ignored: Container[Node] = ()) -> Iterator[Node]:
    """The readers of these values, nearest first, and the readers of each one that `through` accepts."""
    pending, seen = list(values), set[Node]()
    for value in pending:
        for node in value.readers:
            if node not in seen and node not in ignored:
                seen.add(node)
                yield node
                pending += node.writes if through(node) else []


def absorbers(value: Value, ignored: Container[Node] = ()) -> set[str]:
    """The operators that make an infinite element finite again. There are none if something spreads it first."""
    passing, found = PASS_INFINITY | ABSORB_ONE_SIGN, set[str]()
    for node in reached([value], lambda node: node.kind in passing, ignored):
        if node.kind in ABSORB_INFINITY or node.kind in ABSORB_ONE_SIGN or _masks_attention(node, value):
            found.add(node.kind)
        elif node.kind not in passing and node.kind not in IGNORE_INFINITY:
            return set()
    return found


def may_be_a_mask(value: Value) -> bool:
    """Whether a caller has a reason to put infinity into this input."""
    near = reached([value], lambda node: node.kind in PASS_INFINITY or node.kind in POOLS)
    gates = (node for node in near if node.kind == "Mul" and not any(x.is_constant for x in node.inputs))
    return bool(absorbers(value) - ACTIVATIONS - POOLS) and not any(gates)  # a gate of 0 would make NaN of it


def is_a_switch(value: Value) -> bool:
    """Whether it is a mask of 0 and 1 that the model turns into a bias, as in (1 - mask) * -10000."""
    near = list(reached([value], lambda node: node.kind in LAYOUT or node.kind in ("Cast", "Sub")))
    is_flipped = any(node.kind == "Sub" and 1 in _numbers(node) for node in near)
    least = MASK_FACTOR if is_flipped else MASK_FACTOR**2  # a smaller factor may be a temperature
    products = (node for node in near if node.kind == "Mul" and any(abs(k) >= least for k in _numbers(node)))
    return any(absorbers(node.output) & SOFTMAXES for node in products)


def _numbers(node: Node) -> list[float]:
    return [float(x.values.item()) for x in node.inputs if x.is_constant and x.size == 1]


def only_hides_keys(value: Value) -> bool:
    """Whether it is added to the scores of Softmaxes, for which only minus infinity has a use."""

    def keeps_the_sign(node: Node) -> bool:
        if node.kind in ("Div", "Mul"):
            return node.inputs[1].is_constant and bool((node.inputs[1].values > 0).all())
        return node.kind in LAYOUT or node.kind in ("Add", "Cast", "Sum")

    return all(keeps_the_sign(node) or node.kind in SOFTMAXES for node in reached([value], keeps_the_sign))


def _masks_attention(node: Node, value: Value) -> bool:
    return node.kind == "Attention" and node.input("attn_mask") is value


def is_tested_for_nan(value: Value, ignored: Container[Node] = ()) -> bool:
    tests = _local_readers(value, ignored)
    return any(node.kind == "IsNaN" or (node.kind == "Equal" and node.inputs[0] is node.inputs[1]) for node in tests)


def absorbs_nan(value: Value, ignored: Container[Node] = ()) -> bool:
    """Whether a Where may put something else in the place of a NaN."""
    return any(node.kind == "Where" for node in _local_readers(value, ignored))


def _local_readers(value: Value, ignored: Container[Node]) -> Iterator[Node]:
    return itertools.islice(reached([value], lambda node: node.kind in LOCAL, ignored), NEAR)


def is_step(node: Node) -> bool:
    """Whether the smallest change of a float input can change its result by a whole step."""
    is_truncated = node.kind == "Cast" and node.output.known_dtype is not None and node.output.dtype.kind in "biu"
    return (is_truncated or node.kind in STEPS) and _is_float(node.inputs[0])


def amplifiers(values: Iterable[Value], ignored: Container[Node] = ()) -> tuple[list[Node], list[Node]]:
    """The steps and poles that these values reach with no weights between; and those with the nodes on the way."""

    def leads_on(node: Node) -> bool:
        return (node.kind in LOCAL or node.kind in REDUCTIONS) and not is_step(node) and _is_float(node.output)

    floats = list(filter(_is_float, values))
    near = list(itertools.islice(reached(floats, leads_on, ignored), NEAR))
    makers = {written: node for node in near if leads_on(node) for written in node.writes}
    moved = {*floats, *makers}
    ends = [n for n in near if is_step(n) or (_has_pole(n) and n.inputs[SINGULAR[n.op]] in moved)]
    path = list(ends)
    for node in path:
        path += dict.fromkeys(makers[x] for x in node.reads if x in makers and makers[x] not in path)
    return ends, path


def _has_pole(node: Node) -> bool:
    is_square = node.kind == "Pow" and node.inputs[1].is_constant and bool((node.inputs[1].values == 2).all())
    return node.kind in SINGULAR and not is_square


def _is_float(value: Value) -> bool:
    return value.known_dtype is not None and value.dtype.kind == "f"
