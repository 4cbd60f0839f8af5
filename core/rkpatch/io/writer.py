"""Write files whole or not at all, streaming a model's large weights from where they lie."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from rkpatch.errors import UsageError
from rkpatch.io import wire
from rkpatch.io.reader import TEXT_SUFFIX
from rkpatch.ir import protos
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Constant, Value
from rkpatch.ir.tensors import LARGE, Stored, is_native

PROTOBUF_LIMIT = 2**31 - 2**24


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete."""
    draft = path.with_name(f".rkpatch-{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            if path.exists():  # a private file stays private
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Make room, or choose another output.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def check_destination(path: Path, inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuse, before the slow work, an output that cannot or must not be written."""
    if path.exists() and not path.is_file():
        raise UsageError(f"The output {path} is not a plain file. Name a file, such as {path / 'patched.onnx'}.")
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in inputs):
        raise UsageError(f"The output {path} is also an input. Name another file; --in-place replaces the model.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write into {folder}. Choose another output.")


def check_model_destination(path: Path, inputs: Iterable[str | os.PathLike[str]]) -> None:
    """As `check_destination`, for a model that `save` is to write."""
    check_destination(path, inputs)
    if path.suffix == TEXT_SUFFIX:
        raise UsageError(f"{path} would be binary under a text file's name. Name an .onnx file with -o.")


def is_large(value: Value) -> bool:
    """Whether this is a weight to keep out of protobuf messages."""
    return value.is_constant and is_native(value.dtype) and value.nbytes >= LARGE


def save(graph: Graph, path: Path | str, limit: int = PROTOBUF_LIMIT) -> None:
    """Write one file, or, past protobuf's limit, a model and a data file beside it."""
    model, path = protos.to_model(graph, leave_out=is_large), Path(path)
    large = {value.name: value for value in graph.values() if isinstance(value, Constant) and is_large(value)}
    if model.ByteSize() + sum(map(_length, large.values())) > limit:
        _write_external_data(model, large, path)
        large = {}

    pieces: list[bytes | Constant] = [protos.without(model.graph, "initializer").SerializeToString()]
    for tensor in model.graph.initializer:
        head, weight = tensor.SerializeToString(), large.get(tensor.name)
        if weight is None:
            pieces += [wire.header(wire.INITIALIZER, len(head)), head]
        else:
            head += wire.header(wire.RAW_DATA, _length(weight))
            pieces += [wire.header(wire.INITIALIZER, len(head) + _length(weight)), head, weight]
    with atomic_write(path) as file:
        file.write(protos.without(model, "graph").SerializeToString())
        file.write(wire.header(wire.GRAPH, sum(map(_length, pieces))))
        for piece in pieces:
            file.writelines(_chunks(piece))


def _write_external_data(model: onnx.ModelProto, large: dict[str, Constant], path: Path) -> None:
    # Named by its content, the data never replaces what an earlier model at this path still needs.
    digest = hashlib.sha256()
    for weight in large.values():
        for chunk in _chunks(weight):
            digest.update(chunk)
    location = f"{path.name}.{digest.hexdigest()[:8]}.data"
    with atomic_write(path.with_name(location)) as file:
        for tensor in model.graph.initializer:
            if tensor.name in large:
                tensor.data_location = onnx.TensorProto.EXTERNAL
                entries = {"location": location, "offset": file.tell(), "length": _length(large[tensor.name])}
                for key, entry in entries.items():
                    tensor.external_data.add(key=key, value=str(entry))
                file.writelines(_chunks(large[tensor.name]))


def _length(piece: bytes | Constant) -> int:
    return len(piece) if isinstance(piece, bytes) else piece.nbytes


def _chunks(piece: bytes | Constant) -> Iterable[bytes | memoryview]:
    if isinstance(piece, bytes):
        return [piece]
    if isinstance(piece.data, Stored) and piece.data.extent:
        return piece.data.extent.chunks()
    return [np.ascontiguousarray(piece.values).data.cast("B")]
