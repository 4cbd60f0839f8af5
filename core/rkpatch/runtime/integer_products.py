"""Make ONNX Runtime's products of quantized tensors exact.

On processors without VNNI it adds pairs of uint8 x int8 products in 16 bits, and saturates. With uint8 weights it
does not.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator

import onnx
from onnx import NodeProto, TensorProto
from onnx.helper import make_node, make_tensor

from rkpatch.ir import protos

# By position: the input that is int8 only in a product of int8 x int8, which is exact; then each operand to shift,
# with its zero point. ConvInteger swaps its operands, so both are shifted.
OPERANDS: dict[str, tuple[int | None, dict[int, int]]] = {
    "ConvInteger": (None, {0: 2, 1: 3}),
    "DynamicQuantizeLSTM": (None, {1: 9, 2: 11}),
    "DynamicQuantizeMatMul": (None, {1: 3}),
    "MatMulInteger": (None, {1: 3}),
    "MatMulIntegerToFloat": (0, {1: 5}),
    "QAttention": (None, {1: 7}),
    "QGemm": (2, {3: 5}),
    "QLinearConv": (2, {3: 5}),
    "QLinearMatMul": (2, {3: 5}),
}


def make_exact(model: onnx.ModelProto, signed: Collection[str]) -> None:
    """Shift int8 operands to uint8, in subgraphs and functions too. `signed` names the main graph's int8 tensors."""
    numbers = itertools.count()
    for body in (model.graph, *model.functions):
        _shift_weights(body, {*signed} if body is model.graph else set(), numbers)


def _shift_weights(body: onnx.GraphProto | onnx.FunctionProto, signed: set[str], numbers: Iterator[int]) -> None:
    signed = signed | {item.name for item in getattr(body, "initializer", ()) if item.data_type == TensorProto.INT8}
    additions: list[tuple[int, NodeProto]] = []
    for place, node in enumerate(body.node):
        if node.op_type == "Constant" and (held := protos.constant_of(node)) and held.data_type == TensorProto.INT8:
            signed.add(node.output[0])
        for attribute in node.attribute:
            if attribute.name == "accuracy_level" and node.op_type == "MatMulNBits":
                attribute.i = 0  # other levels round the input, as the processor allows
            elif attribute.type == attribute.GRAPH:
                _shift_weights(attribute.g, signed, numbers)
        if node.op_type in OPERANDS and node.domain in ("", "com.microsoft"):
            for position in _saturating(node, signed):
                node.input.extend([""] * (position + 1 - len(node.input)))
                shifted = f"rkpatch/unsigned_{next(numbers)}"
                additions += [(place, new) for new in _plus_128(node.input[position], shifted)]
                node.input[position] = shifted
    for place, node in reversed(additions):
        body.node.insert(place, node)


def _saturating(node: NodeProto, signed: Collection[str]) -> list[int]:
    """The positions of the int8 operands that may meet uint8, and of their zero points."""
    witness, weights = OPERANDS[node.op_type]
    if any(name in signed for position, name in enumerate(node.input) if position == witness):
        return []
    return [position for pair in weights.items() if node.input[pair[0]] in signed for position in pair]


def _plus_128(name: str, result: str) -> list[NodeProto]:
    if not name:  # a zero point that is left out
        return [make_node("Constant", [], [result], value=make_tensor("", TensorProto.UINT8, [], [128]))]
    offset, wide, total = (f"{result}/{part}" for part in ("offset", "wide", "total"))
    return [
        make_node("Constant", [], [offset], value=make_tensor("", TensorProto.INT32, [], [128])),
        make_node("Cast", [name], [wide], to=TensorProto.INT32),
        make_node("Add", [wide, offset], [total]),
        make_node("Cast", [total], [result], to=TensorProto.UINT8),
    ]
