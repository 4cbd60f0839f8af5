"""Seeded random networks, grown a layer at a time."""

import math
import random

import numpy as np
import onnx
from onnx import helper

from graphs.edge_layers import EDGE_LAYERS
from graphs.growth import Growth
from graphs.layers import LAYERS
from support import session

ALL_LAYERS = (*LAYERS, *EDGE_LAYERS)


def grow(seed, layers=ALL_LAYERS):
    """A model of up to 12 layers with one or two inputs beside its masks.

    Its outputs are those of the last layer, of any one layer, and of many edge layers, whose faults later layers hide.
    """
    g = Growth(seed)
    shape = [1, *(g.choice((1, 2, 3, 4, 4, 6, 8)) for _ in range(g.choice((1, 2, 2, 3, 3, 3, 4))))]
    shape[-1] += math.prod(shape) == 1
    inputs = ["x", "z"][: g.choice((1, 1, 2))]
    g.arrays = {name: g.numbers.uniform(-1, 1, shape).astype(np.float32) for name in inputs}
    g.inputs, made, shown, count = list(inputs), list(inputs), [], g.randint(3, 12)
    for _ in range(100):
        nodes_before, inputs_before = len(g.nodes), len(g.inputs)
        try:
            layer = g.choice(layers)
            y = layer(g, made[-1] if g.random() < 0.85 else g.choice(made), made)
            if len(g.shape(y)) < 2 or g.arrays[y].dtype != np.float32 or np.ptp(g.arrays[y]) < 1e-3:
                raise ValueError("nothing more can be learnt from it")
            if not np.abs(g.arrays[y]).max() < 1e3:
                raise ValueError("no network has such a tensor")
            session(g.model(g.nodes, g.inputs, [y]), optimize=False)  # ONNX may infer another size for a pool
            made.append(y)
            shown += [y] if layer in EDGE_LAYERS and g.random() < 0.6 else []
        except Exception:  # this opset, or this shape, has no such layer
            del g.nodes[nodes_before:], g.inputs[inputs_before:]
        if len(made) == len(inputs) + count:
            break
    return g.model(g.nodes, g.inputs, dict.fromkeys([made[-1], g.choice(made[len(inputs) :] or made), *shown]))


def as_exported(model, seed):
    """The same model with some of the habits of real exporters."""
    rng, messy = random.Random(seed), onnx.shape_inference.infer_shapes(model)
    graph = messy.graph
    if rng.random() < 0.3:
        nodes = rng.sample(list(graph.node), len(graph.node))
        del graph.node[:]
        graph.node.extend(nodes)
    if rng.random() < 0.5:
        for index, node in enumerate(graph.node):
            node.name = rng.choice([f"/层.{index}/{node.op_type}", "same", f"слой {index}"])
    for info in graph.value_info if rng.random() < 0.3 else ():
        for dim in info.type.tensor_type.shape.dim:
            dim.dim_value = 77
    for info in graph.input if rng.random() < 0.3 else ():
        info.type.tensor_type.shape.dim[0].dim_value = -1
    if rng.random() < 0.3:
        graph.input.extend(helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in graph.initializer)
    return messy
