"""The axes along which each operator treats every slice alike, and which can therefore carry the batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rkpatch import ELEMENTWISE, Decline, Node, Value

Axes = Sequence[int | None]


class Carrier(NamedTuple):
    """One axis of each input and output. An input with None, or past the end, must be the same for all samples."""

    inputs: Axes
    outputs: Axes


BATCH_FIRST = {
    "AveragePool", "BatchNormalization", "Col2Im", "Conv", "ConvInteger", "ConvTranspose", "DFT", "DepthToSpace",
    "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "GroupNormalization", "InstanceNormalization", "LRN",
    "LpPool", "MaxPool", "QLinearConv", "Resize", "STFT", "SpaceToDepth", "Upsample",
}  # fmt: skip
SOFTMAXES = {"Softmax", "LogSoftmax", "Hardmax"}
# Operators whose every result draws on all that lies along their axes.
MIXING = SOFTMAXES | {
    "ArgMax", "ArgMin", "CumProd", "CumSum", "LayerNormalization", "LpNormalization", "MeanVarianceNormalization",
    "RMSNormalization", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
    "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare", "TopK",
}  # fmt: skip
ALONG_AXES = MIXING | {"Concat", "GatherElements", "Pad", "ScatterElements", "Slice", "Split", "Tile", "Trilu"}


def carriers(node: Node) -> list[Carrier]:
    if node.kind in ELEMENTWISE:
        return [Carrier(broadcast(node.inputs, node.output, k), [k, k]) for k in range(node.output.rank)]
    if node.kind in BATCH_FIRST:
        return [Carrier([0], [0])]
    if node.kind in ALONG_AXES:
        return list(_beside_worked_axes(node))
    if node.kind in SPECIAL:
        return list(SPECIAL[node.kind](node))
    raise Decline(f"the batch cannot be followed through {node.kind}")


def worked_axes(node: Node) -> list[int]:
    """The axes of the first input along which a node does its work."""
    x = node.inputs[0]
    if node.op in ("LayerNormalization", "RMSNormalization") or (node.op in SOFTMAXES and node.opset < 13):
        return list(range(node.arg("axis") % x.rank, x.rank))
    if node.op == "Pad":
        pads, axes = node.arg("pads"), node.arg("axes", range(x.rank))
        return [axis % x.rank for index, axis in enumerate(axes) if any(pads[index :: len(axes)])]
    if node.op == "Tile":
        return [axis for axis, count in enumerate(node.arg("repeats")) if count != 1]
    if node.op == "Trilu":
        return [x.rank - 2, x.rank - 1]
    if (axis := node.arg("axis")) is not None:
        return [(axis[0] if isinstance(axis, list) else axis) % x.rank]
    everything = range(
        len(node.arg("starts")) if node.op == "Slice" else 0 if node.arg("noop_with_empty_axes") else x.rank
    )
    return [axis % x.rank for axis in node.arg("axes") or everything]


def broadcast(inputs: Sequence[Value], output: Value, axis: int) -> list[int | None]:
    """The axis of each input that becomes this axis of the output, unless that input is stretched along it."""
    back = axis - output.rank
    return [v.rank + back if v and -back <= v.rank and v.shape[back] == output.shape[axis] else None for v in inputs]


def _beside_worked_axes(node: Node) -> Iterator[Carrier]:
    worked, rank = worked_axes(node), node.inputs[0].rank
    count = len(node.inputs) if node.op in ("Concat", "GatherElements", "ScatterElements") else 1
    for axis in sorted(set(range(rank)) - set(worked)):
        if len({value.shape[axis] for value in node.inputs[:count]}) == 1:
            lost = sum(other < axis for other in worked) if node.output.rank < rank else 0
            yield Carrier([axis] * count, [axis - lost] * len(node.outputs))


def _transpose(node: Node) -> Iterator[Carrier]:
    perm = node.arg("perm", range(node.output.rank)[::-1])
    return (Carrier([source], [axis]) for axis, source in enumerate(perm))


def _gather(node: Node) -> Iterator[Carrier]:
    data, indices = node.inputs
    axis = node.arg("axis") % data.rank
    yield from (Carrier([k], [k if k < axis else k + indices.rank - 1]) for k in range(data.rank) if k != axis)
    yield from (Carrier([None, k], [axis + k]) for k in range(indices.rank))


def _matmul(node: Node) -> Iterator[Carrier]:
    (a, b), y = node.inputs[:2], node.output
    if b.rank == 1:
        yield from (Carrier([k], [k]) for k in range(y.rank))
    elif a.rank == 1:
        yield from (Carrier([None, k + (k == y.rank - 1)], [k]) for k in range(y.rank))
    else:
        yield from (Carrier(broadcast([a, b], y, k), [k]) for k in range(y.rank - 2))
        yield Carrier([a.rank - 2], [y.rank - 2])
        yield Carrier([None, b.rank - 1], [y.rank - 1])


def _gemm(node: Node) -> Iterator[Carrier]:
    bias, y = node.inputs[2:], node.output
    yield Carrier([node.arg("transA"), None, *broadcast(bias, y, 0)], [0])
    yield Carrier([None, 1 - node.arg("transB"), *broadcast(bias, y, 1)], [1])


def _recurrent(node: Node) -> Iterator[Carrier]:
    state = 0 if node.arg("layout") else 1
    yield Carrier([state, None, None, None, 0, state, state], [2 * state, state, state])


def _einsum(node: Node) -> Iterator[Carrier]:
    terms, _, result = node.arg("equation").replace(" ", "").partition("->")
    for axis, label in enumerate("" if "." in terms else result):
        yield Carrier([term.index(label) if term.count(label) == 1 else None for term in terms.split(",")], [axis])


def _quantization(node: Node) -> Iterator[Carrier]:
    scaled = node.arg("axis", 1) % node.output.rank if node.inputs[1].size > 1 else None
    return (Carrier([k], [k]) for k in range(node.output.rank) if k != scaled)


SPECIAL: dict[str, Callable[[Node], Iterator[Carrier]]] = {
    "Transpose": _transpose,
    "Gather": _gather,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "GridSample": lambda _: iter([Carrier([0, 0], [0])]),
    "Expand": lambda node: (Carrier(broadcast(node.inputs[:1], node.output, k), [k]) for k in range(node.output.rank)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _recurrent),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantization),
}
