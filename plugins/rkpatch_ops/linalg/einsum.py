"""Einsum, as transposes, sums and matrix products."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from rkpatch import Builder, Node, Value, rule
from rkpatch_ops.helpers.layout import reshape, transpose

ELLIPSIS_LABELS = "0123456789"


class Term(NamedTuple):
    value: Value
    labels: str

    def sizes(self, labels: str) -> list[int]:
        return [self.value.shape[self.labels.index(label)] for label in labels]


@rule("Einsum")
def einsum(op: Builder, node: Node) -> Value:
    """Contract the operands from left to right, each pair as one batched MatMul."""
    return contract(op, node.arg("equation"), node.inputs)


def contract(op: Builder, equation: str, operands: list[Value]) -> Value:
    terms, result = _parse(equation, operands)
    terms = [_without_repeats(op, term) for term in terms]
    terms = [_without_broadcast_axes(op, term, terms) for term in terms]
    left, *rest = terms
    while rest:
        right, *rest = rest
        needed = result + "".join(term.labels for term in rest)
        left = _multiply(op, _sum(op, left, needed + right.labels), _sum(op, right, needed + left.labels), needed)
    return _arrange(op, _sum(op, left, result), result)


def _parse(equation: str, operands: list[Value]) -> tuple[list[Term], str]:
    """The operands with one label for each axis, and the result's labels."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, widest = [], ""
    for text, value in zip(left.split(","), operands):
        hidden = ELLIPSIS_LABELS[: value.rank - len(text.replace("...", ""))][::-1]
        widest = max(widest, hidden, key=len)
        terms.append(Term(value, text.replace("...", hidden)))
    once = sorted(label for label, count in Counter(left).items() if count == 1 and label.isalpha())
    return terms, right.replace("...", widest) if arrow else widest + "".join(once)


def _without_repeats(op: Builder, term: Term) -> Term:
    """Take the diagonal for each label that an operand has twice."""
    value, labels = term
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second = labels.index(repeated[0]), labels.rindex(repeated[0])
        shape = [size if axis in (first, second) else 1 for axis, size in enumerate(value.shape)]
        value = op.ReduceSum(value * np.eye(value.shape[first]).reshape(shape), [second], keepdims=0)
        labels = labels[:second] + labels[second + 1 :]
    return Term(value, labels)


def _without_broadcast_axes(op: Builder, term: Term, terms: list[Term]) -> Term:
    longer = {label for other in terms for label, size in zip(other.labels, other.value.shape) if size > 1}
    kept = "".join(label for label, size in zip(term.labels, term.value.shape) if size > 1 or label not in longer)
    return Term(reshape(op, term.value, term.sizes(kept)), kept)


def _sum(op: Builder, term: Term, needed: str) -> Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    kept = "".join(label for label in term.labels if label in needed)
    return Term(op.ReduceSum(term.value, axes, keepdims=0), kept) if axes else term


def _multiply(op: Builder, a: Term, b: Term, needed: str) -> Term:
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = ("".join(label for label in shared if (label in needed) == keep) for keep in (True, False))
    rows, columns = ("".join(label for label in term.labels if label not in shared) for term in (a, b))
    outer = a.sizes(batch) if len(batch) <= 2 else [math.prod(a.sizes(batch))]  # NPUs stop at four axes

    def matrix(term: Term, down: str, across: str) -> Value:
        shape = [*outer, math.prod(term.sizes(down)), math.prod(term.sizes(across))]
        return reshape(op, _arrange(op, term, batch + down + across), shape)

    left, right = matrix(a, rows, inner), matrix(b, inner, columns)
    product = left @ right if inner else left * right
    return Term(reshape(op, product, a.sizes(batch + rows) + b.sizes(columns)), batch + rows + columns)


def _arrange(op: Builder, term: Term, labels: str) -> Value:
    return transpose(op, term.value, [term.labels.index(label) for label in labels])
