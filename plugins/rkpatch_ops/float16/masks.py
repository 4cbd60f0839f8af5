"""Make attention masks small enough for float16."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

import rkpatch
from rkpatch import Builder, Graph, Node, Sample, Value
from rkpatch_ops.float16.emulation import have_same_outputs
from rkpatch_ops.float16.survey import overflows
from rkpatch_ops.helpers.numeric import FLOAT16_MAX

MASKED = -1e4
TOLERANCE = 1e-4
TO_SOFTMAX = rkpatch.LAYOUT | {"Add", "Cast", "Div", "Mul", "Where"}


def with_soft_masks(graph: Graph, samples: Iterable[Sample]) -> Graph | None:
    """A copy with -10000 for the lowest float in attention masks, if it has the same outputs on every sample."""
    if not _masks(graph):
        return None
    for levels_rows in (False, True):  # the Clip keeps a compiler from fusing the attention
        softer = graph.copy()
        masks = _masks(softer)
        for node in [node for node in _reached(masks) if levels_rows and node.kind == "Softmax"]:
            # The lowest float swallows the scores, so a row that is all masked has equal weights.
            rkpatch.redirect(node.inputs[0], Builder(softer, node).Clip(node.inputs[0], MASKED / 2), [node])
        for mask in masks:
            array = np.asarray(np.maximum(mask.values, MASKED), mask.dtype)
            rkpatch.redirect(mask, rkpatch.Constant(softer.names.fresh(mask.name), array))
        softer.sort()
        if have_same_outputs(softer, graph, samples, TOLERANCE):
            return softer
    return None


def _masks(graph: Graph) -> list[Value]:
    """The very negative constants that lead to nothing but Softmax."""
    lowest = [v for v in graph.values() if v.is_constant and overflows(v) and rkpatch.bounds(v).high < FLOAT16_MAX]
    return [value for value in lowest if all(map(_is_for_softmax, _reached([value])))]


def _is_for_softmax(node: Node) -> bool:
    return node.kind == "Softmax" or (node.kind in TO_SOFTMAX and not any(value.is_output for value in node.writes))


def _reached(masks: list[Value]) -> list[Node]:
    return list(rkpatch.reached(masks, lambda node: node.kind in TO_SOFTMAX))
