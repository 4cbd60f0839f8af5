"""The part of a graph around a match."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from rkpatch.analysis.uses import amplifiers
from rkpatch.analysis.values import bounds
from rkpatch.ir.nodes import Constant, Node, Value, Variable
from rkpatch.ir.patterns import Match
from rkpatch.target.findings import Finding
from rkpatch.verify.signature import SMALL, signature


def neighbourhood(nodes: Sequence[Node]) -> list[Node]:
    """These nodes, and those whose findings may change with them."""
    producers = [value.producer for node in nodes for value in node.reads if value.producer]
    readers = [reader for node in nodes for value in node.writes for reader in value.readers]
    return list(dict.fromkeys([*nodes, *producers, *readers]))


def situation(node: Node, matches: Sequence[Match], findings: Sequence[Finding]) -> Hashable:
    """All that decides what the rules make of a node. Blocks repeat in a network, and so do sweeps over it."""
    near = neighbourhood(list(dict.fromkeys([node, *(other for match in matches for other in match.nodes)])))
    written = [value for other in near for value in other.writes]
    inner = set(written)
    leaves = [value for other in near for value in other.reads if value not in inner]
    weights = tuple(value.name for value in node.reads if value.is_constant and value.size > SMALL)
    contents = tuple(_contents(value) for value in node.reads if not value.is_constant)
    after = tuple(other.op for other in amplifiers(node.writes)[0])
    return signature(written, leaves, SMALL), weights, tuple(findings), contents, after


def outline(node: Node, findings: Sequence[Finding]) -> Hashable:
    """What the same layer has in each block of a network, whatever its sizes and weights."""
    return node.kind, tuple(findings), tuple(value.is_constant for value in node.reads)


def _contents(value: Value) -> Hashable:
    """Exact bounds differ from block to block, and would let no two nodes share a search."""
    known = bounds(value)
    signs = known.low < 0, known.high > 0, known.may_be_zero
    return value.range, known.may_be_nan, known.may_be_infinite, known.is_bounded, known.is_whole, signs


def detached(nodes: Sequence[Node]) -> list[Node]:
    """Copies that are linked only to each other, so that they keep their form when the nodes are replaced."""
    twins: dict[Value, Value] = {
        v: Constant(v.name, v.data) if isinstance(v, Constant) else Variable(v.name, v.known_dtype, v.known_shape)
        for node in nodes
        for v in (*node.inputs, *node.captured, *node.outputs)
    }
    return [
        Node(
            node.op,
            [twins[value] for value in node.inputs],
            [twins[value] for value in node.outputs],
            dict(node.attrs),
            name=node.name,
            opset=node.opset,
            library=node.library,
            domain=node.domain,
            captures={name: twins[value] for name, value in zip(node.capture_names, node.captured)},
            origin=node.origin,
        )
        for node in nodes
    ]
