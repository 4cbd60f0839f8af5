"""Add a cheap layer that can take in the factors of equalisation, where the model has none."""

from __future__ import annotations

from collections.abc import Container, Iterator

import numpy as np

from rkpatch import RESHAPES, Builder, Graph, Node, Value, redirect, replace
from rkpatch_quantize.rewrites.equalization import equalize
from rkpatch_quantize.simulation.layers import Layer
from rkpatch_quantize.simulation.quantized import Quantized
from rkpatch_quantize.simulation.weights import Weights

SATURATED = 8  # a Sigmoid changes by less than half a step beyond this


def gated_activations(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each HardSwish or SiLU after a convolution: the node that reads its input as a gate, and its last node."""
    for conv in graph.nodes:
        if conv.kind != "Conv" or not Weights.of(conv) or conv.output.is_output:
            continue
        match sorted(conv.output.readers, key=lambda reader: reader.op == "Mul"):
            case [gate] if gate.kind == "HardSwish":
                yield gate, gate
            case [gate, product] if gate.kind in ("Sigmoid", "HardSigmoid") and product.kind == "Mul":
                if gate.output.readers == [product] and not gate.output.is_output:
                    yield gate, product


def open_gates(model: Quantized, names: Container[str]) -> Quantized | None:
    """x * gate(x) becomes (x / s) * gate((x / s) * s), where x or the result has one of these names."""
    graph = model.graph.copy()
    for gate, last in list(gated_activations(graph)):
        if (x := gate.inputs[0]).name in names or last.output.name in names:
            with Builder(graph, last).active() as op:
                replace(last, x * _gate(op, gate), op)
    return _equalized(model, graph)


def _gate(op: Builder, gate: Node) -> Value:
    """Its input passes a depthwise 1x1 convolution. A Clip spares that the wide range of `x`."""
    x = gate.inputs[0]
    channels = x.shape[1]

    def affine(slope: float, offset: float) -> Value:
        weights = np.full((channels, 1, *[1] * (x.rank - 2)), slope, np.float32)
        return op.Conv(x, weights, np.full(channels, offset, np.float32), group=channels)

    if gate.op == "Sigmoid":
        return op.Sigmoid(op.Clip(affine(1, 0), -SATURATED, SATURATED))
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
