"""Recognise a model that comes with scales of its own: QDQ or QOperator."""

from __future__ import annotations

from rkpatch import WEIGHTED, Graph, Value

INTEGER_PRODUCTS = ("QLinearConv", "QLinearMatMul", "QGemm")


def is_prequantized(graph: Graph) -> bool:
    """Whether a weighted layer has fixed scales for both its input and its weights.

    Quantized weights alone, or a scale at the model's edge, leave the rest to calibration.
    """
    return any(
        node.op in INTEGER_PRODUCTS or (node.op in WEIGHTED and all(map(_has_fixed_scale, node.inputs[:2])))
        for node in graph.nodes
    )


def _has_fixed_scale(value: Value) -> bool:
    if (node := value.producer) is None:
        return False
    if node.op == "Transpose":
        return _has_fixed_scale(node.inputs[0])
    is_dynamic = any(x.producer and x.producer.op == "DynamicQuantizeLinear" for x in node.inputs)
    return node.op == "DequantizeLinear" and not is_dynamic
