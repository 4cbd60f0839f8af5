"""A network while it grows. ONNX Runtime runs each node as it is made, so all are valid."""

import math
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support import session

OPSETS = (9, 11, 11, 13, 13, 14, 17, 18, 19, 20, 22, 23)
LARGEST = 20_000  # elements of a tensor


class Growth(random.Random):
    def __init__(self, seed, largest=LARGEST):
        super().__init__(seed)
        self.largest = largest
        self.numbers, self.opset = np.random.default_rng(seed), self.choice(OPSETS)
        self.inputs, self.nodes, self.weights, self.arrays = [], [], {}, {}

    def normal(self, *shape):
        if math.prod(shape) > 4 * max(self.largest, 1_000_000):
            raise ValueError("no network has such a weight")
        return (self.numbers.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))).astype(np.float32)

    def axis(self, x):
        """One that is not the batch, counted from either end."""
        rank = len(self.shape(x))
        axis = self.randrange(1, rank)
        return axis - rank if self.opset >= 11 and self.random() < 0.3 else axis

    def shape(self, x):
        return list(self.arrays[x].shape)

    def maybe(self, **attributes):
        return {name: value for name, value in attributes.items() if self.random() < 0.5}

    def feed(self, kind, array):
        """Add an input, whose name starts with its kind."""
        name = f"{kind}.{len(self.nodes)}"
        self.arrays[name] = array
        self.inputs.append(name)
        return name

    def __call__(self, op, *operands, outputs=1, **arguments):
        """Add a node. An argument becomes an attribute or an input, as the opset has it."""
        formal = [item.name for item in onnx.defs.get_schema(op, self.opset).inputs]
        inputs = dict(enumerate(operands)) | {formal.index(k): arguments.pop(k) for k in formal if k in arguments}
        names = [self._named(inputs.get(index, "")) for index in range(max(inputs) + 1)]
        node = helper.make_node(op, names, [f"t{len(self.nodes)}_{index}" for index in range(outputs)], **arguments)
        fed = {name: self.arrays[name] for name in names if name in self.arrays}
        alone = self.model([node], fed, node.output)
        for value in onnx.shape_inference.infer_shapes(alone).graph.output:  # before it takes all memory
            if math.prod(dim.dim_value for dim in value.type.tensor_type.shape.dim) > 10 * self.largest:
                raise ValueError("no network has such a tensor")
        for name, array in zip(node.output, session(alone).run(None, fed)):
            if not 0 < array.size <= self.largest:
                raise ValueError("no network has such a tensor")
            self.arrays[name] = array
        self.nodes.append(node)
        return node.output[0] if outputs == 1 else list(node.output)

    def _named(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        name = f"w{len(self.weights)}"
        self.weights[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name

    def model(self, nodes, inputs, outputs):
        def declared(name):
            if (array := self.arrays.get(name)) is None:
                return onnx.ValueInfoProto(name=name)
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

        read = dict.fromkeys(name for node in nodes for name in node.input if name in self.weights)
        weights = [numpy_helper.from_array(self.weights[name], name) for name in read]
        graph = helper.make_graph(nodes, "grown", map(declared, inputs), map(declared, outputs), weights)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", self.opset)])
