"""Matrix products and determinants."""

from __future__ import annotations

import functools
import itertools
import math
import operator

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.layout import narrow, pieces, reshape, transpose
from rkpatch_ops.helpers.npu_sizes import LONG_AXIS
from rkpatch_ops.helpers.numeric import as_numbers, scaled
from rkpatch_ops.linalg.einsum import contract

MAX_ORDER = 8  # of a determinant, which has 2 ** order minors


@rule("Gemm")
def gemm_with_plain_factors(op: Builder, node: Node) -> Value | None:
    """Gemm(A', alpha B'^T, beta C) with transB, and one bias for each column: a fully connected layer."""
    a, b = node.inputs[:2]
    c = _gemm_term(node)
    if a.rank != 2 or not b.is_constant or a.dtype.kind != "f":
        return None
    weight = scaled(b if node.arg("transB") else swap(op, b), node.arg("alpha"))
    bias = op.constant(np.zeros(weight.shape[0]), a.dtype)
    if c and c.is_constant and math.prod(c.shape[:-1]) == 1:
        bias, c = bias + reshape(op, c, [c.size]), None
    y = op.Gemm(swap(op, a) if node.arg("transA") else a, weight, bias, transB=1)
    return y + c if c else y


@rule("Gemm")
def gemm_as_matmul(op: Builder, node: Node) -> Value:
    """alpha A' B' + beta C"""
    a, b = node.inputs[:2]
    y = scaled_product(
        swap(op, a) if node.arg("transA") else a, swap(op, b) if node.arg("transB") else b, node.arg("alpha")
    )
    return y + c if (c := _gemm_term(node)) else y


def _gemm_term(node: Node) -> Value | None:
    c, beta = node.input("C"), node.arg("beta")
    return scaled(c, beta) if c and beta else None


def swap(op: Builder, x: Value) -> Value:
    """Each matrix transposed. A vector stays as it is."""
    return x if x.rank < 2 else transpose(op, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def scaled_product(a: Value, b: Value, alpha: float) -> Value:
    """alpha A B. The factor goes into a weight, or else to where it keeps the numbers small."""
    if b.is_constant:
        return a @ scaled(b, alpha)
    return scaled(a, alpha) @ b if a.is_constant or abs(alpha) < 1 else scaled(a @ b, alpha)


@rule("MatMul")
def matmul_of_matrices(op: Builder, node: Node) -> Value | None:
    """A vector is a matrix of one row on the left, and of one column on the right."""
    a, b = node.inputs
    if min(a.rank, b.rank) > 1:
        return None
    a, b = reshape(op, a, [1, a.size]) if a.rank == 1 else a, reshape(op, b, [b.size, 1]) if b.rank == 1 else b
    return reshape(op, a @ b, node.output.shape)


@rule("MatMul")
def outer_product(op: Builder, node: Node) -> Value | None:
    """A column times a row is their broadcast product."""
    a, b = node.inputs
    return a * b if min(a.rank, b.rank) > 1 and a.shape[-1] == 1 else None


@rule("MatMul")
def matmul_without_broadcast(op: Builder, node: Node) -> Value | None:
    """Axes that only one operand has join its rows or columns, and those that both have are merged to fit in four."""
    a, b = node.inputs
    if min(a.rank, b.rank) < 2 or (a.shape[:-2] == b.shape[:-2] and a.rank <= 4):
        return None
    return contract(op, "...ij,...jk->...ik", [a, b])


@rule("MatMul")
def matmul_in_parts(op: Builder, node: Node) -> Value | None:
    """A B = A1 B1 + A2 B2 + ..., each over at most 8192 of the inner axis."""
    a, b = node.inputs
    if (depth := a.shape[-1]) <= LONG_AXIS:
        return None
    spans = itertools.pairwise([*range(0, depth, LONG_AXIS), depth])
    products = (narrow(op, a, -1, *span) @ narrow(op, b, max(b.rank - 2, 0), *span) for span in spans)
    return functools.reduce(operator.add, products)


@rule("Mul(product := MatMul(_, _), factor)")
def unfolded_factor(op: Builder, node: Node, product: Value, factor: Value) -> Value | None:
    """(0 - A B) * -factor, so that no compiler folds into the weights a factor that does not belong there."""
    return op.Sub(0.0, product) * -factor if factor.is_constant else None


@rule("Add(a := Gemm(x, ...), b := Gemm(x, ...))", "Add(a := MatMul(x, _), b := MatMul(x, _))")
def summed_products_as_one(op: Builder, node: Node, x: Value, a: Value, b: Value) -> Value | None:
    """x V + x W = x (V + W), as for the two heads of a distilled classifier."""
    first, second = a.node, b.node
    weights = [*first.reads[1:], *second.reads[1:]]
    if not all(w.is_constant for w in weights) or first.inputs[1].shape != second.inputs[1].shape:
        return None
    require(first.defaults | first.attrs == second.defaults | second.attrs, "their attributes differ")
    biases = [*first.reads[2:], *second.reads[2:]]
    bias = [functools.reduce(operator.add, biases)] if biases else []
    return op.like(first, x, first.inputs[1] + second.inputs[1], *bias)


@rule("GroupedMatMul")
def grouped_matmul(op: Builder, node: Node) -> Value:
    """Multiply each token by all the groups' weights at once, and pick its groups with a one-hot matrix."""
    x, weights, chosen = node.inputs[:3]
    weights = transpose(op, weights, [2, 0, 1] if node.arg("transB") else [1, 0, 2])
    depth, groups, width = weights.shape
    every = x @ reshape(op, weights, [depth, groups * width])
    if bias := node.input("bias"):
        every += reshape(op, bias, [groups * width])
    picks = as_numbers(op, op.Equal(reshape(op, chosen, [*chosen.shape, 1]), np.arange(groups)), x)
    return picks @ reshape(op, every, [x.shape[0], groups, width])


@rule("Det")
def determinant(op: Builder, node: Node) -> Value:
    """Laplace's expansion: all the minors of the first k rows, from row k and the minors of the rows before it."""
    (x,) = node.inputs
    order = x.shape[-1]
    require(order <= MAX_ORDER, f"its matrices have more than {MAX_ORDER} rows")
    minors, *rows = pieces(op, reshape(op, x, [x.size // order**2, order**2]), 1, order)
    for size, row in enumerate(rows, 2):
        entries, cofactors, signs = _expansion(order, size)
        minors = ((row @ entries) * (minors @ cofactors)) @ signs
    return reshape(op, minors, x.shape[:-2])


def _expansion(order: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the minors of one size, the matrices that pick each term's entry and smaller minor, and add the terms up."""
    smaller, larger = (list(itertools.combinations(range(order), count)) for count in (size - 1, size))
    entries = [column for columns in larger for column in columns]
    cofactors = [smaller.index(columns[:at] + columns[at + 1 :]) for columns in larger for at in range(size)]
    signs = np.kron(np.eye(len(larger)), (-1.0) ** np.arange(size)[::-1, None])
    return np.eye(order)[:, entries], np.eye(len(smaller))[:, cofactors], signs
