"""Operators that pair the axes of their inputs, as the letters of an Einsum do."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from rkpatch import ELEMENTWISE, Builder, Node, require
from rkpatch_sequence.padding.padder import Masking, Padded, Padder, PaddingRule
from rkpatch_sequence.sizes import Layout

Labels = Sequence[Hashable]
BY_CHANNEL = ("BatchNormalization", "DequantizeLinear", "QuantizeLinear", "RandomNormalLike", "RandomUniformLike")


def broadcast_labels(ranks: Sequence[int]) -> list[list[Hashable]]:
    return [list(range(-rank, 0)) for rank in ranks]


def aligned(
    p: Padder, op: Builder, operands: Sequence[Padded], labels: Sequence[Labels]
) -> tuple[list[Padded], dict[Hashable, Layout]]:
    """The operands with one layout for each label: that of the largest, which is the dearest to move."""
    layouts: dict[Hashable, Layout] = {}
    for x, own in sorted(zip(operands, labels), key=lambda pair: -pair[0].value.size):
        for axis, layout in x.axes.items():
            layouts.setdefault(own[axis], layout)
    results = []
    for x, own in zip(operands, labels):
        for axis in x.axes:
            x = p.in_layout(op, x, axis, layouts[own[axis]])
        results.append(x)
    return results, layouts


def elementwise(p: Padder, op: Builder, node: Node) -> list[Padded]:
    operands = [p[value] for value in node.inputs]
    labels = broadcast_labels([x.value.rank if x.value else 0 for x in operands])
    operands, layouts = aligned(p, op, operands, labels)
    rank = len(p.shape(node.output))
    axes = {axis: layouts[axis - rank] for axis in range(rank) if axis - rank in layouts}
    return [Padded(value, axes, zeroed=_zeroed(node, operands)) for value in p.same(node, *(x.value for x in operands))]


def _zeroed(node: Node, operands: Sequence[Padded]) -> frozenset[int]:
    """Enough to spare attention a second mask after its Softmax, and a convolution one after an activation."""
    if node.op in ("Cast", "Dropout", "Identity", "LeakyRelu", "Relu", "Tanh"):
        return operands[0].zeroed
    if node.op == "Where" and (other := operands[1].value).is_constant and not other.values.any():
        return operands[2].zeroed if operands[2].value.rank == operands[0].value.rank else frozenset()
    return frozenset()


def by_channel(p: Padder, op: Builder, node: Node) -> Padded:
    x, *parameters = (p[value] for value in node.inputs)
    require(node.op == "CastLike" or not any(other.axes for other in parameters), "its parameters have an open axis")
    require(not node.op.startswith("Random"), "it draws other numbers at another shape")
    return Padded(p.same(node)[0], x.axes)


def contraction(p: Padder, op: Builder, node: Node) -> Padded:
    """An open axis that is summed over needs zeros in the padding of one operand."""
    operands = [p[value] for value in node.inputs]
    labels, result = _labels_of(node, [x.value.rank if x.value else 0 for x in operands])
    operands, layouts = aligned(p, op, operands, labels)
    for label in layouts.keys() - set(result):
        p.is_local = False
        sides = [(index, own.index(label)) for index, own in enumerate(labels) if label in own]
        sides = [(index, axis) for index, axis in sides if axis in operands[index].axes]
        sides.sort(key=lambda side: _cost_of_masking(p, operands[side[0]], side[1]))
        for index, axis in sides if p.masking is Masking.CHOICE else sides[:1]:
            operands[index] = Padded(p.filled(op, operands[index], [axis]), operands[index].axes)
    axes = {axis: layouts[label] for axis, label in enumerate(result) if label in layouts}
    return Padded(p.same(node, *(x.value for x in operands))[0], axes)


def _cost_of_masking(p: Padder, x: Padded, axis: int) -> int:
    return 0 if axis in x.zeroed or x.value in p.self_masked else x.value.size


def _labels_of(node: Node, ranks: Sequence[int]) -> tuple[Sequence[Labels], Labels]:
    if node.op == "Gemm":
        a, b = "km" if node.arg("transA") else "mk", "nk" if node.arg("transB") else "kn"
        return [list(a), list(b), *(list("mn")[2 - rank :] for rank in ranks[2:])], list("mn")
    if node.op == "MatMul":
        first, second = broadcast_labels([max(rank - 2, 0) for rank in ranks])
        rows, columns = ["m"] * (ranks[0] > 1), ["n"] * (ranks[1] > 1)
        return [[*first, *rows, "k"], [*second, "k", *columns]], [*max(first, second, key=len), *rows, *columns]
    terms, arrow, result = node.arg("equation").replace(" ", "").partition("->")
    require(arrow, "its equation does not state the result")
    labels = [_spelt_out(term, rank) for term, rank in zip(terms.split(","), ranks)]
    spare = max(sum(isinstance(label, int) for label in own) for own in labels)
    return labels, _spelt_out(result, len(result.replace("...", "")) + spare)


def _spelt_out(term: str, rank: int) -> Labels:
    before, dots, after = term.partition("...")
    return [*before, *(range(len(before + after) - rank, 0) if dots else ()), *after]


RULES: dict[str, PaddingRule] = {
    **dict.fromkeys(ELEMENTWISE, elementwise),
    **dict.fromkeys((*BY_CHANNEL, "CastLike"), by_channel),
    **dict.fromkeys(("Einsum", "Gemm", "MatMul"), contraction),
}
