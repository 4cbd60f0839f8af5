"""Nodes that decide: a TopK, a Floor or a comparison turns the last bit of its input into a whole step."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from rkpatch.analysis import uses
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node, Value

RANKINGS = {"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"}
JUMPS = {"NonZero", "Shrink", "ThresholdedRelu"}
BY_CHANCE = 1e-3  # share of a step's results that may flip after a sum of rounded products


def ranked(graph: Graph) -> list[Value]:
    """The computed scores. An index shows little of what is wrong with them."""
    return [value for node in graph.nodes if node.kind in RANKINGS for value in node.reads if _is_rounded(value)]


def deciding(graph: Graph, shared: Container[str]) -> list[Value]:
    """The tensors that decisions depend on. For one whose name is not `shared`, the nearest before it that are."""
    pending = [value for node in graph.nodes if _decides(node) for value in node.reads if _is_rounded(value)]
    pending += [node.output for node in graph.nodes if node.op.startswith(("QLinear", "QGemm"))]  # they round inside
    seen = set(pending)
    for value in pending:
        if value.producer and value.name not in shared:
            pending += [source for source in value.producer.reads if source not in seen]
            seen.update(value.producer.reads)
    return [value for value in dict.fromkeys(pending) if value.producer and value.name in shared]


def flipped_share(step: Node, got: np.ndarray, wanted: np.ndarray) -> float:
    is_same = np.isclose(got, wanted, 1e-3, 1e-3) if step.op == "Mod" else got == wanted
    return float((~is_same & (wanted == wanted)).mean()) if wanted.size else 0


def _decides(node: Node) -> bool:
    is_quantizer = "Quantize" in node.op
    is_nearest = node.kind == "GridSample" and node.arg("mode") == "nearest"
    return node.kind in RANKINGS or node.kind in JUMPS or is_quantizer or is_nearest or uses.is_step(node)


def _is_rounded(value: Value) -> bool:
    return bool(value.producer) and (value.known_dtype is None or value.dtype.kind == "f")
