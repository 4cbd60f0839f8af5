"""Weights and tensor types as a file holds them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx_graphsurgeon.ir.tensor import LazyValues

LARGE = 1 << 16  # bytes from which a weight stays on disk
MAX_TENSOR_BYTES = 1 << 32
CHUNK = 1 << 24
FIRST_IR_WITH_PLAIN_WEIGHTS = 4  # before it, each weight must be listed as an input too

Dims = tuple[int | str | None, ...]


@dataclass(frozen=True)
class Extent:
    """A run of bytes in a file."""

    path: Path
    offset: int
    length: int

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.length, CHUNK):
                yield file.read(min(CHUNK, self.length - start))


class Stored(LazyValues):
    """A TensorProto that is written back as it was read. With an `extent`, its raw data is still on disk."""

    def __init__(self, tensor: onnx.TensorProto, extent: Extent | None = None, node: str | None = None) -> None:
        self.tensor, self.extent = tensor, extent
        self.node = node  # the name of the Constant node that held it, if it was not an initializer
        self.shape = tuple(tensor.dims)
        self.dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    def load(self) -> np.ndarray:
        if self.extent and is_native(self.dtype):
            count = math.prod(self.shape)
            return np.fromfile(self.extent.path, self.dtype, count, offset=self.extent.offset).reshape(self.shape)
        return onnx.numpy_helper.to_array(self.whole())

    def whole(self) -> onnx.TensorProto:
        """A copy of the tensor, with its data in it."""
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self.tensor)
        if self.extent:
            tensor.raw_data = b"".join(self.extent.chunks())
        return tensor


def read_type(proto: onnx.TypeProto) -> tuple[np.dtype | None, Dims | None]:
    tensor = proto.tensor_type
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)) if tensor.elem_type else None
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return dtype, dims if tensor.HasField("shape") else None


def is_native(dtype: np.dtype) -> bool:
    """Whether NumPy and ONNX lay this type out alike. Not so for strings, or for types narrower than a byte."""
    return dtype.kind in "biufc" and dtype.isbuiltin != 2


def densify(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = (onnx.numpy_helper.to_array(part) for part in (sparse.values, sparse.indices))
    if math.prod(sparse.dims) * values.itemsize > MAX_TENSOR_BYTES:
        raise ValueError(f"the sparse weight {sparse.values.name} is over {MAX_TENSOR_BYTES >> 30} GiB when dense")
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.put(indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape), values)
    return onnx.numpy_helper.from_array(dense, sparse.values.name)
