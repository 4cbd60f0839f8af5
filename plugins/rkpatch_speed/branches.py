"""Convolutions side by side, or one after another, as more Convs or as fewer."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from rkpatch import RESHAPES, Builder, Node, Value, require, rule
from rkpatch_ops.helpers.indexing import sliced
from rkpatch_ops.helpers.layout import join, resized
from rkpatch_speed.layers import Affine, Convolution, activated, again, formula_of
from rkpatch_timing.fusion import Activation, activation_ending_in

LANES = 32  # channels that an NPU multiplies at a time


class Branch(NamedTuple):
    """A Conv with its scales folded in, and its activation."""

    conv: Convolution
    activation: Activation | None

    @classmethod
    def ending_in(cls, y: Value) -> Branch | None:
        activation = activation_ending_in(y.producer) if y.producer else None
        affine = Affine.ending_in(activation.x if activation else y)
        conv = Convolution.of(affine.x.producer)
        return cls(conv.then(affine) if affine.steps else conv, activation) if conv and conv.groups == 1 else None

    def build(self, op: Builder, weights: np.ndarray, bias: np.ndarray) -> Value:
        return activated(op, self.activation, self.conv._replace(weights=weights, bias=bias).build(op))


@rule("Split", "Slice", for_speed=True)
def split_into_convs(op: Builder, node: Node) -> list[Value] | None:
    """Each part of a Conv's channels comes from a Conv of its own, with that part of the weights."""
    x = node.inputs[0]
    if node.op == "Split" and x.rank > 2 and node.arg("axis") % x.rank == 1:
        edges = [0, *itertools.accumulate(y.shape[1] for y in node.outputs)]
        return [_channels(op, x, *ends) for ends in itertools.pairwise(edges)]
    if node.op == "Split" or x.rank < 3 or list(kept := sliced(node)) != [1]:
        return None
    if kept[1].step != 1 or len(kept[1]) == x.shape[1]:
        return None
    require(all(reader.op == "Slice" for reader in x.readers) and not x.is_output, "other layers need all channels")
    return [_channels(op, x, kept[1].start, kept[1].stop)]


def _channels(op: Builder, x: Value, start: int, stop: int) -> Value:
    """x[:, start:stop], made without x."""
    if (start, stop) == (0, x.shape[1]):
        return x
    node = x.node
    if node.kind in RESHAPES and node.inputs[0].shape[:2] == x.shape[:2]:
        return op.Reshape(_channels(op, node.inputs[0], start, stop), resized(x, 1, stop - start))
    if node.kind == "Concat" and node.arg("axis") % x.rank != 1:
        return again(op, node, *(_channels(op, part, start, stop) for part in node.inputs))
    if node.kind == "Concat":
        edges = itertools.pairwise([0, *itertools.accumulate(part.shape[1] for part in node.inputs)])
        spans = [(part, max(start, low) - low, min(stop, high) - low) for part, (low, high) in zip(node.inputs, edges)]
        return join(op, [_channels(op, *span) for span in spans if span[1] < span[2]], 1)
    require(branch := Branch.ending_in(x), "no Conv makes these channels")
    assert branch is not None
    return branch.build(op, branch.conv.weights[start:stop], branch.conv.bias[start:stop])


@rule("Concat", for_speed=True)
def joined_convs_as_one(op: Builder, node: Node) -> Value | None:
    """Neighbours in a Concat that are the same kind of Conv of one tensor are one Conv, with all their filters."""
    if node.output.rank < 3 or node.arg("axis") % node.output.rank != 1:
        return None
    branches = {x: Branch.ending_in(x) for x in node.inputs}

    def kind(x: Value) -> Hashable:
        return (b.conv.x, *b.conv.window, formula_of(b.activation)) if (b := branches[x]) else object()

    runs, parts = [list(run) for _, run in itertools.groupby(node.inputs, kind)], []
    if len(runs) == len(node.inputs):
        return None
    for run in runs:
        alike = [branch for x in run if (branch := branches[x]) and len(run) > 1]
        weights, biases = [each.conv.weights for each in alike], [each.conv.bias for each in alike]
        parts.append(alike[0].build(op, np.concatenate(weights), np.concatenate(biases)) if alike else run[0])
    return join(op, parts, 1)


@rule("Add(a := Conv(x, ...), b := Conv(x, ...))", for_speed=True)
def summed_convs_as_one(op: Builder, node: Node, x: Value, a: Value, b: Value) -> Value | None:
    """V x + W x = (V + W) x, with the smaller kernel filled up with zeros."""
    first, second = Convolution.of(a.producer), Convolution.of(b.producer)
    if not (first and second) or a.shape != b.shape or first.groups != second.groups:
        return None
    window = []
    for p, q in zip(first.window, second.window):
        require(p.stride == q.stride and p.dilation == q.dilation == 1, "their strides differ, or one is dilated")
        before = max(p.before, q.before)
        kernel = before + max(p.kernel - p.before, q.kernel - q.before)
        window.append(p._replace(kernel=kernel, before=before, after=p.after + kernel - before - p.kernel + p.before))

    def filled(conv: Convolution) -> np.ndarray:
        leads = [(whole.before - own.before, whole.kernel - own.kernel) for own, whole in zip(conv.window, window)]
        return np.pad(conv.weights, [(0, 0), (0, 0), *((lead, spare - lead) for lead, spare in leads)])

    return first._replace(weights=filled(first) + filled(second), bias=first.bias + second.bias).build(op, window)


@rule("Conv(inner := Conv(...), ...)", for_speed=True)
def chained_convs_as_one(op: Builder, node: Node, inner: Value) -> Value | None:
    """V (W x) = (V W) x, where V is 1 x 1 and no activation stands between them."""
    first, second = Convolution.of(inner.producer), Convolution.of(node)
    if not (first and second and second.is_pointwise) or first.groups > 1:
        return None
    outputs, depth, *kernel = first.weights.shape
    old, new = math.prod(kernel) * _blocks(depth) + _blocks(len(second.weights)), math.prod(kernel) * _blocks(depth)
    require(new * _blocks(len(second.weights)) <= old * _blocks(outputs), "one Conv would multiply more than the two")
    mix = functools.partial(np.tensordot, second.weights.reshape(second.weights.shape[:2]), axes=1)
    return first._replace(weights=mix(first.weights), bias=mix(first.bias) + second.bias).build(op)


def _blocks(channels: int) -> int:
    return math.ceil(channels / LANES)


@rule("Conv", for_speed=True)
def narrow_groups_merged(op: Builder, node: Node) -> Value | None:
    """Several narrow groups as one, with zeros between them. A compiler makes a layer of each group."""
    groups = node.arg("group")
    if groups == 1 or node.inputs[1].shape[1] == 1 or not (conv := Convolution.of(node)):
        return None
    outputs, depth, *kernel = conv.weights.shape
    most = LANES // max(depth, outputs // groups)
    if (count := max((n for n in range(1, most + 1) if groups % n == 0), default=1)) == 1:
        return None
    by_group = conv.weights.reshape(groups // count, count, outputs // groups, depth, -1)
    diagonal = np.einsum("gaoik,ab->gaobik", by_group, np.eye(count))
    return conv._replace(weights=diagonal.reshape(outputs, count * depth, *kernel)).build(op, group=groups // count)
