"""Tell an input's open batch, which may default to 1, from an open length, which may not."""

from __future__ import annotations

import re

from rkpatch import ELEMENTWISE, Node, Value

BATCH_NAME = re.compile(r"batch|^(b|bs|bsz)$", re.IGNORECASE)
LENGTH_NAME = re.compile(r"seq|len|time|frame|step|token|height|width|^[thw]$", re.IGNORECASE)
# What exporters write where the user named nothing.
NO_NAME = re.compile(r"^(|n|none|[^a-z]*|[sud]\d+)$|unk|dynamic|dim|_\d+$", re.IGNORECASE)
ROW_BY_ROW = ELEMENTWISE | {"Gemm", "LayerNormalization", "MatMul"}


def is_named_batch(size: object) -> bool:
    return isinstance(size, str) and bool(BATCH_NAME.search(size))


def batch_axis(value: Value) -> int | None:
    """The open axis that is the batch: one with such a name, or else the first, unless something speaks against it."""
    shape = [size or None for size in value.known_shape or ()]  # some exporters write an open size as 0
    if named := [axis for axis, size in enumerate(shape) if is_named_batch(size)]:
        return named[0]
    if len(shape) == 3 and shape[1] == "N" and LENGTH_NAME.search(str(shape[0])):
        return 1  # as in PyTorch's [T, N, C]
    if len(shape) < 2 or isinstance(first := shape[0] or "", int) or LENGTH_NAME.search(first):
        return None
    return 0 if len(shape) > 3 or (NO_NAME.search(first) and not _is_sequence(value)) else None


def _is_sequence(value: Value) -> bool:
    """Whether the first layers work along the first axis. Time comes first in PyTorch's recurrent layers, say."""
    is_time_major = value.known_shape is not None and value.rank == 3 and value.known_shape[1] == 1
    same_rows = [value]
    for tensor in same_rows:
        for reader in tensor.readers:
            if reader.op == "Conv" and reader.inputs[0] is tensor:
                return False
            if reader.inputs[0] is tensor and _works_along_rows(reader, value.rank):
                return True
            is_lookup = reader.op == "Gather" and reader.inputs[0].is_constant
            if (reader.op in ROW_BY_ROW or is_lookup) and reader.output not in same_rows:
                same_rows.append(reader.output)
    return is_time_major and len(same_rows) > 1


def _works_along_rows(node: Node, rank: int) -> bool:
    if node.op in ("GRU", "LSTM", "RNN"):
        return not node.arg("layout", 0)
    if not all(value.is_constant for value in node.reads[1:]):
        return False
    if node.op in ("CumSum", "LogSoftmax", "Softmax"):
        return node.arg("axis") in (0, -rank)
    return node.op.startswith("Reduce") and not {0, -rank}.isdisjoint(node.arg("axes") or ())
