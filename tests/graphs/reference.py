"""What a network computes, and how much of that its own float32 rounding decides. ONNX Runtime is the only judge.

To find the second, the network is run again with the last bits shaken in each operand and result of an operator that
rounds. Short numbers such as 0, 0.5 and 41 are exact, and stay as they are: Floor(41 / 41) has only one right answer.
"""

from functools import cached_property

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphs.edge_layers import ATTENTION
from graphs.masks import LOWEST
from support import session

TOLERANCE = 1e-3  # of an output's largest value
FLOOR = 1e-5  # for an output of zeros
LAST_BITS = 2**-20
SHAKES = 40
MARGIN = 4  # so few shakes do not find the worst case
HIDDEN = -2000  # a score below this is a masked key's

# These move, choose or test their operands, and so round nothing.
EXACT = """Abs And Cast Ceil Clip Concat DepthToSpace Equal Expand Flatten Floor Gather GatherElements GlobalMaxPool
    Greater GreaterOrEqual Identity IsNaN Less LessOrEqual Max MaxPool Min Mod Neg Not Or Pad ReduceMax ReduceMin Relu
    Reshape Round ScatterND Shape Sign Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where Xor"""
# The definitions of these add numbers near 1, so a small result has the error of 1. They are exact only at zero.
CURVES = "Acos Asinh Atanh Celu Cos Elu Erf Gelu Mish Selu Sigmoid Sin Sinh Softplus Tanh"
SETTINGS = {"Resize", "Upsample", "Pow"}  # only the first operand is data: the others are scales or exponents


class Reference:
    """The original network. `shake` is the share by which rounding may move a number."""

    def __init__(self, model, tolerance=TOLERANCE, shake=LAST_BITS):
        self.model, self.tolerance, self.shake = model, tolerance, shake
        self.runner = session(model, optimize=False)
        self._node_runners = {}

    def expect(self, sample):
        return Expectation(self, sample)

    def tensors(self, sample, rng=None):
        """Every tensor by its name, computed a node at a time, and shaken if there is an `rng`."""
        arrays = {item.name: numpy_helper.to_array(item) for item in self.model.graph.initializer} | sample
        for index, node in enumerate(self.model.graph.node):
            operands = {name: arrays[name] for name in node.input if name}
            rounds = rng is not None and node.op_type not in EXACT.split()
            if rounds:
                data = node.input[:1] if node.op_type in SETTINGS else list(operands)
                operands |= {name: self._shaken(operands[name], rng) for name in data}
            results = self._run_node(index, operands)
            if rounds:
                results = [self._shaken_result(node, operands[node.input[0]], result, rng) for result in results]
            arrays.update(zip(node.output, results))
        return arrays

    def _shaken(self, array, rng):
        if array.dtype != np.float32:
            return array
        is_short = array.view(np.uint32) & 0xFF == 0  # at most 16 significant bits; so is infinity
        moved = array * (1 + self.shake * rng.uniform(-1, 1, array.shape))
        return np.where(is_short, array, moved.clip(LOWEST, -LOWEST)).astype(np.float32)

    def _shaken_result(self, node, operand, result, rng):
        if node.op_type in CURVES.split():
            result = result + (self.shake * rng.uniform(-1, 1, result.shape) * (operand != 0)).astype(np.float32)
        if node.doc_string == ATTENTION:  # a row in which every key is masked may hold any weights
            anything = rng.random(result.shape, np.float32) ** rng.integers(8) * (rng.random() < 0.8)
            result = np.where(operand.max(-1, keepdims=True) < HIDDEN, anything, result).astype(np.float32)
        if result.dtype == np.float32 and rng.random() < 0.5:  # a subnormal number is nothing but last bits
            result = result * (np.abs(result) >= np.finfo(np.float32).tiny)
        return self._shaken(result, rng)

    def _run_node(self, index, operands):
        fed = {name: array for name, array in operands.items() if array.size}  # a Resize must see which are empty
        if index not in self._node_runners:
            node = self.model.graph.node[index]
            inputs = [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in fed.items()
            ]
            outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
            empty = [numpy_helper.from_array(array, name) for name, array in operands.items() if name not in fed]
            graph = helper.make_graph([node], "one", inputs, outputs, empty)
            alone = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)
            self._node_runners[index] = session(alone, optimize=False)
        return self._node_runners[index].run(None, fed)


class Expectation:
    """The outputs for one sample."""

    def __init__(self, reference, sample):
        self.reference, self.sample = reference, sample
        self.outputs = reference.runner.run(None, sample)

    def fault(self, index, got):
        """What is wrong with `got` as the output of that index, or None."""
        wanted = self.outputs[index]
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{got.dtype}{list(got.shape)} for {wanted.dtype}{list(wanted.shape)}"
        is_finite = np.isfinite(wanted)
        with np.errstate(all="ignore"):
            error = np.where(is_finite, np.abs(got.astype(float) - wanted), 0)
            excess = error - self.reference.tolerance * np.abs(wanted[is_finite]).max(initial=0) - FLOOR
            if (excess > 0).any() and not np.isnan(excess).any():
                excess = np.where(np.isinf(got), excess, excess - MARGIN * self.spreads[index])
        worst = np.nan_to_num(excess, nan=np.inf, posinf=1e300).argmax()
        return None if excess.flat[worst] <= 0 else f"{got.flat[worst]:.6g} for {wanted.flat[worst]:.6g}"

    @cached_property
    def spreads(self):
        """How far shaking moves each element of each output."""
        rng, names = np.random.default_rng(0), [item.name for item in self.reference.model.graph.output]
        runs = [self.reference.tensors(self.sample, rng) for _ in range(SHAKES)]
        return [
            np.fmax.reduce([np.abs(run[name].astype(float) - wanted) for run in runs], initial=0)
            for name, wanted in zip(names, self.outputs)
        ]
