"""Add a cheap layer that can take in the factors of equalisation, where the model has none."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from rkpatch import RESHAPES, Builder, Graph, Node, Value, redirect, replace
from rkpatch_quantize.rewrites.equalization import equalize
from rkpatch_quantize.simulation.layers import Layer
from rkpatch_quantize.simulation.quantized import Quantized

SATURATED = 8  # a Sigmoid changes by less than half a step beyond this


def is_gated(layer: Layer) -> bool:
    """Whether it is a convolution with HardSwish or SiLU."""
    ops = [node.kind for node in layer.nodes]
    is_product = (
        ops[1:] in (["Sigmoid", "Mul"], ["HardSigmoid", "Mul"]) and layer.nodes[0].output in layer.nodes[2].inputs
    )
    return ops[0] == "Conv" and layer.weights is not None and (ops[1:] == ["HardSwish"] or is_product)


def open_gates(model: Quantized, names: Container[str]) -> Quantized | None:
    """x * gate(x) becomes (x / s) * gate((x / s) * s), in the gated layers whose results have these names."""
    graph = model.graph.copy()
    nodes = {node.name: node for node in graph.nodes}
    for layer in model.simulator.layers:
        if is_gated(layer) and layer.outputs[0].name in names:
            conv, gate, last = (nodes[layer.nodes[index].name] for index in (0, 1, -1))
            with Builder(graph, last).active() as op:
                replace(last, conv.output * _gate(op, gate, model.arithmetic.fuses_activations), op)
    return _equalized(model, graph)


def _gate(op: Builder, gate: Node, is_fused: bool) -> Value:
    """Its input passes a depthwise 1x1 convolution. A Clip spares that the wide range of `x`."""
    x = gate.inputs[0]
    channels = x.shape[1]

    def affine(slope: float, offset: float) -> Value:
        weights = np.full((channels, 1, *[1] * (x.rank - 2)), slope, np.float32)
        return op.Conv(x, weights, np.full(channels, offset, np.float32), group=channels)

    if gate.op == "Sigmoid":
        return op.Sigmoid(affine(1, 0) if is_fused else op.Clip(affine(1, 0), -SATURATED, SATURATED))
    return op.Clip(affine(gate.arg("alpha", 1 / 6), gate.arg("beta", 0.5)), 0, 1)


def embedding_end(layer: Layer) -> Value | None:
    """For a patch embedding: the tokens once positions are added.

    A compiler would fold a factor that came earlier back into the weights.
    """
    if not layer.weights or len(layer.nodes) > 1:
        return None
    value = layer.outputs[0]
    channels = value.shape[layer.weights.channel_axis(value)]
    while len(readers := value.readers) == 1 and sum(not x.is_constant for x in readers[0].reads) == 1:
        node, value = readers[0], readers[0].output
        if node.kind == "Add" and value.shape[-1] == channels and min(x.size for x in node.inputs) > channels:
            return None if value.is_output else value
        if node.kind not in RESHAPES | {"Transpose", "Concat"}:
            break
    return None


def open_embeddings(model: Quantized, names: Container[str]) -> Quantized | None:
    """Multiply the tokens by a factor for each channel, after the patch embeddings whose results have these names."""
    graph = model.graph.copy()
    values = {value.name: value for value in graph.values()}
    for layer in model.simulator.layers:
        if layer.outputs[0].name in names and (end := embedding_end(layer)):
            tokens = values[end.name]
            readers = tokens.readers
            with Builder(graph, tokens.node).active():
                redirect(tokens, tokens * np.ones(tokens.shape[-1], np.float32), readers)
    return _equalized(model, graph)


def _equalized(model: Quantized, graph: Graph) -> Quantized | None:
    graph.sort()
    return equalize(model.with_graph(graph)) if len(graph.nodes) > len(model.graph.nodes) else None
