"""Decompose the fused layers that ONNX Runtime's optimizers write."""

from __future__ import annotations

from typing import Any

import numpy as np

from rkpatch import Builder, Node, Value, require, rule
from rkpatch_ops.helpers.contrib_nodes import MICROSOFT, any_used, operands
from rkpatch_ops.helpers.layout import narrow, transpose
from rkpatch_ops.helpers.numeric import scaled
from rkpatch_ops.linalg.matmul import scaled_product, swap

EPSILON = 1e-12  # the default of these normalizations
# The activations that can be fused, with the names of their numbers.
PARAMETERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "", "gamma"),
    "Clip": ("min", "max"),
}


@rule("FusedMatMul", domain=MICROSOFT)
def fused_matmul(op: Builder, node: Node) -> Value:
    """alpha A' B'"""

    def arranged(x: Value, name: str) -> Value:
        if node.arg(f"transBatch{name}"):
            x = transpose(op, x, [*range(1, x.rank - 1), 0, x.rank - 1])
        return swap(op, x) if node.arg(f"trans{name}") else x

    return scaled_product(arranged(node.inputs[0], "A"), arranged(node.inputs[1], "B"), node.arg("alpha", 1.0))


@rule("FusedGemm", domain=MICROSOFT)
def fused_gemm(op: Builder, node: Node) -> Value:
    """activation(Gemm(A, B, C))"""
    y = op.Gemm(*node.inputs, **{name: node.arg(name) for name in ("alpha", "beta", "transA", "transB")})
    return _activate(
        op, node, y, node.arg("activation_alpha"), node.arg("activation_beta"), node.arg("activation_gamma")
    )


@rule("FusedConv", domain=MICROSOFT)
def fused_conv(op: Builder, node: Node) -> Value:
    """activation(Conv(X, W, B) + Z)"""
    x, weight, bias, addend = operands(node, 4)
    y = op.Conv(x, weight, bias, **{name: node.arg(name) for name in node.attrs if not name.startswith("activation")})
    return _activate(op, node, y + addend if addend else y, *node.arg("activation_params", []))


def _activate(op: Builder, node: Node, x: Value, *numbers: Any) -> Value:
    if not (name := node.arg("activation")):
        return x
    require(name in PARAMETERS, f"its activation {name} is unknown")
    return op.call(name, x, **{key: number for key, number in zip(PARAMETERS[name], numbers) if key})


@rule("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def fused_gelu(op: Builder, node: Node) -> Value:
    """Gelu(x + bias), which for FastGelu is the tanh form."""
    x, bias = operands(node, 2)
    return op.Gelu(x + bias if bias else x, approximate="tanh" if node.op == "FastGelu" else "none")


@rule("QuickGelu", domain=MICROSOFT)
def quick_gelu(op: Builder, node: Node) -> Value:
    """x * sigmoid(alpha x)"""
    (x,) = node.inputs
    return x * op.Sigmoid(scaled(x, node.arg("alpha", 1.702)))


@rule("SimplifiedLayerNormalization")
def simplified_layer_normalization(op: Builder, node: Node) -> Value:
    """RMSNormalization, under the name that ONNX Runtime gave it first."""
    require(not any_used(*node.outputs[1:]), "its statistics outputs are used")
    return op.RMSNormalization(*node.inputs, axis=node.arg("axis", -1), epsilon=node.arg("epsilon", 1e-5))


@rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(op: Builder, node: Node) -> list[Value | None]:
    """LayerNormalization(x + bias + skip), or RMSNormalization of it."""
    require(not any_used(*node.outputs[1:3]), "its statistics outputs are used")
    is_simplified = "Simplified" in node.op
    x, skip, *weights, bias = operands(node, 4 if is_simplified else 5)
    total = (x + bias if bias else x) + skip
    normalize = op.RMSNormalization if is_simplified else op.LayerNormalization
    return [normalize(total, *weights, axis=-1, epsilon=node.arg("epsilon", EPSILON)), None, None, total]


@rule("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(op: Builder, node: Node) -> list[Value]:
    """LayerNormalization of the sum of the word's, the position's and the segment's embeddings."""
    ids, segment_ids, words, positions, segments, scale, bias, mask, position_ids = operands(node, 9)
    batch, length = ids.shape
    placed = op.Gather(positions, position_ids) if position_ids else narrow(op, positions, 0, 0, length)
    total = op.Gather(words, ids) + placed
    if segment_ids:
        total += op.Gather(segments, segment_ids)
    lengths = op.ReduceSum(mask, [1], keepdims=0) if mask else op.constant(np.zeros(batch, np.int32))
    return [op.LayerNormalization(total, scale, bias, axis=-1, epsilon=node.arg("epsilon", EPSILON)), lengths, total]
