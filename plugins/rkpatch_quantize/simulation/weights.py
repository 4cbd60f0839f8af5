"""The weights of a Conv, a Gemm or a MatMul, seen as one matrix with a row for each output channel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np

from rkpatch import WEIGHTED, Constant, Node, Value


def is_float(value: Value) -> bool:
    return value.known_dtype == np.float32 and value.is_static and value.size > 0


@dataclass(frozen=True)
class Weights:
    node: Node

    @classmethod
    def of(cls, node: Node) -> Weights | None:
        if node.kind not in WEIGHTED:
            return None
        x, weights = node.inputs[:2]
        is_plain = is_float(x) and not x.is_constant and weights.is_constant and is_float(node.output)
        is_matrix = node.op.startswith("Conv") or (weights.rank == 2 and not node.arg("transA", 0))
        return cls(node) if is_plain and is_matrix else None

    @property
    def constant(self) -> Constant:
        return cast(Constant, self.node.inputs[1])

    @property
    def is_conv(self) -> bool:
        return self.node.op.startswith("Conv")

    @property
    def groups(self) -> int:
        return self.node.arg("group", 1)

    def channel_axis(self, value: Value) -> int:
        """Of its input or its output."""
        return 1 if self.is_conv else value.rank - 1

    def rows(self) -> np.ndarray:
        """[output channels, input channels of a group x taps]"""
        array = self.constant.values
        if self.node.op == "ConvTranspose":
            grouped = array.reshape(self.groups, len(array) // self.groups, array.shape[1], -1)
            return grouped.swapaxes(1, 2).reshape(self.groups * array.shape[1], -1)
        return array.reshape(len(array), -1) if self._has_outputs_first else array.T

    def from_rows(self, rows: np.ndarray) -> np.ndarray:
        shape = self.constant.shape
        if self.node.op == "ConvTranspose":
            rows = rows.reshape(self.groups, shape[1], shape[0] // self.groups, -1).swapaxes(1, 2)
        elif not self._has_outputs_first:
            rows = rows.T
        return np.ascontiguousarray(rows, np.float32).reshape(shape)

    def by_channel(self) -> np.ndarray:
        """[groups, output channels of a group, input channels of a group, taps]"""
        x, rows = self.node.inputs[0], self.rows()
        return rows.reshape(self.groups, len(rows) // self.groups, x.shape[self.channel_axis(x)] // self.groups, -1)

    @property
    def bias(self) -> Constant | None:
        """The constant that is added to each output channel: its own, or that of the Add after a MatMul."""
        y, addends = self.node.output, self.node.inputs[2:]
        if self.node.op == "MatMul" and not y.is_output and [reader.kind for reader in y.readers] == ["Add"]:
            addends = y.readers[0].inputs
        if self.node.arg("alpha", 1) != 1 or self.node.arg("beta", 1) != 1:
            return None
        channels = y.shape[self.channel_axis(y)]
        return next((b for b in addends if isinstance(b, Constant) and b.shape[-1:] == (b.size,) == (channels,)), None)

    @property
    def _has_outputs_first(self) -> bool:
        return self.node.op == "Conv" or bool(self.node.arg("transB", 0))
