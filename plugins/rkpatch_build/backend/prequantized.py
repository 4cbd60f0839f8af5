"""Recognise a model that comes with scales of its own: QDQ or QOperator."""

from __future__ import annotations

import numpy as np

from rkpatch import Graph, Node, Value

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
INTEGER_PRODUCTS = ("QLinearConv", "QLinearMatMul", "QGemm")


def own_precision(graph: Graph) -> str | None:
    """The type of the tensors that its weighted layers read, if they have fixed scales.

    Quantized weights alone, or a scale at the model's edge, leave the rest to calibration.
    """
    for node in graph.nodes:
        if node.op in INTEGER_PRODUCTS:
            return _type_of(node)
        if node.op in PRODUCTS and (x := _dequantizer(node.inputs[0])) and _dequantizer(node.inputs[1]):
            return _type_of(x)
    return None


def _dequantizer(value: Value) -> Node | None:
    node = value.producer
    if node and node.op == "Transpose":
        return _dequantizer(node.inputs[0])
    is_dynamic = node and any(x.producer and x.producer.op == "DynamicQuantizeLinear" for x in node.inputs)
    return node if node and node.op == "DequantizeLinear" and not is_dynamic else None


def _type_of(node: Node) -> str:
    """Of the first input, which its zero point shares."""
    known = (value.known_dtype for value in node.inputs[:3:2] if value.known_dtype is not None)
    return next(known, np.dtype(np.uint8)).name
