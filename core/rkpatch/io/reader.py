"""Read a model file, and say what is wrong with one that cannot be read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from rkpatch.errors import UsageError, summarize
from rkpatch.io import size_limits, wire
from rkpatch.ir import protos, schemas
from rkpatch.ir.graph import Graph
from rkpatch.ir.tensors import LARGE, Extent, Stored, is_native

ModelSource = str | os.PathLike[str] | onnx.ModelProto  # a file, or a model in memory

TEXT_SUFFIX = ".onnxtxt"
OTHER_FORMATS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model. Fetch the real file with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": "a web page, not the model. Download the raw file",
    rb"PK\x03\x04|\x80[\x02-\x05]": "a PyTorch checkpoint or another archive. Export it with torch.onnx.export",
    rb"(?s)....TFL3": "a TensorFlow Lite model. Convert it to ONNX first, for example with tf2onnx",
    rb"RKNN|VPMN": "already compiled. Give the ONNX model that it was made from",
    rb"\x89HDF|(?s:.{8})\{\"": "a Keras or safetensors file of weights. Export the model to ONNX first",
    rb"\x1f\x8b|7z\xbc|Rar!|\xfd7zXZ": "a compressed archive. Unpack it first",
    rb"[\s -~]+\Z": "text, perhaps a server's error message. Download it again; a model as text ends in .onnxtxt",
    rb"\Z": "empty. Export or download the model again",
}


def load(source: ModelSource) -> Graph:
    """Read a model from a file or a ModelProto. Large weights stay on disk until something asks for their values."""
    path = Path("model") if isinstance(source, onnx.ModelProto) else Path(source)
    try:
        model, extents = (source, {}) if isinstance(source, onnx.ModelProto) else _read(path)
        _validate(model, path, is_file=model is not source)
        for tensor in (*model.graph.initializer, *_inner_tensors(model)):
            _check_length(tensor, extents.get(tensor.name))
        return protos.to_graph(model, extents)
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or path}: {error.strerror}. Check the path.") from error
    except EOFError as error:
        raise UsageError(f"{path} is cut short, or is not an ONNX model. Export or download it again.") from error
    except DecodeError as error:
        if re.search("(?i)depth|recursion", str(error)):
            raise UsageError(f"{path} nests subgraphs over 30 deep, which protobuf cannot read. Flatten it.") from error
        raise UsageError(f"{path} is not a valid ONNX model ({summarize(error)}). Export it again.") from error
    except (onnx.parser.ParseError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{path} is not a valid ONNX model ({summarize(error)}). Export it again.") from error


def _read(path: Path) -> tuple[onnx.ModelProto, dict[str, Extent]]:
    if path.suffix == TEXT_SUFFIX:
        return onnx.parser.parse_model(path.read_text(encoding="utf-8-sig")), {}
    with path.open("rb") as file:
        start = file.read(256)
        if found := next((what for magic, what in OTHER_FORMATS.items() if re.match(magic, start)), None):
            raise UsageError(f"{path} is {found}.")
        file.seek(0)
        skeleton, spans = wire.skim(file, path.stat().st_size)
    model = onnx.ModelProto.FromString(skeleton)
    extents = {model.graph.initializer[index].name: Extent(path.resolve(), *span) for index, span in spans.items()}
    for tensor in model.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL and (extent := _detach(tensor, path)):
            extents[tensor.name] = extent
    for tensor in _inner_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL and (extent := _detach(tensor, path)):
            tensor.raw_data = b"".join(extent.chunks())
    return model, extents


def data_files(source: ModelSource) -> set[Path]:
    """The files that a model is read from."""
    if isinstance(source, (onnx.ModelProto, Graph)):
        return set()
    path = Path(source)
    try:
        with path.open("rb") as file:
            model = onnx.ModelProto.FromString(wire.skim(file, path.stat().st_size)[0])
    except (OSError, EOFError, DecodeError):  # text, or something that `load` will explain
        model = onnx.ModelProto()
    entries = (entry for tensor in (*model.graph.initializer, *_inner_tensors(model)) for entry in tensor.external_data)
    return {path, *(path.parent / entry.value for entry in entries if entry.key == "location")}


def _inner_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for node in protos.all_nodes(
        [*model.graph.node, *(node for function in model.functions for node in function.node)]
    ):
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else (*attribute.tensors, *attribute.g.initializer)


def _detach(tensor: onnx.TensorProto, model_path: Path) -> Extent | None:
    """Turn a tensor with external data into a plain one, and return where its data lies if that is large."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    path = model_path.parent / location
    # Model hubs' caches link a model and its data into one store, so a link may lead to where the model itself lies.
    if not any(
        path.resolve().is_relative_to(home) for home in (model_path.parent.resolve(), model_path.resolve().parent)
    ):
        raise UsageError(
            f"{model_path} takes weights from {location}, outside its folder. Put the data file beside it."
        )
    if not path.is_file():
        raise UsageError(f"{model_path} keeps its weights in {path}, which is missing. Copy that file beside it.")
    offset, size = int(entries.get("offset", 0)), path.stat().st_size
    extent = Extent(path.resolve(), offset, int(entries.get("length", size - offset)))
    if min(offset, extent.length) < 0 or offset + extent.length > size:
        raise UsageError(f"{path}, which holds the weights of {model_path}, is cut short. Copy or download it again.")
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    if extent.length >= LARGE:
        return extent
    tensor.raw_data = b"".join(extent.chunks())
    return None


def _validate(model: onnx.ModelProto, path: Path, is_file: bool) -> None:
    if not model.graph.output or not model.opset_import:
        raise UsageError(f"{path} is not a whole ONNX model: it has no outputs or no opset. Export it again.")
    size_limits.check_nodes(model)
    if not _is_utf8(model):
        raise UsageError(f"{path} has a name that is not UTF-8, as ONNX requires. Export it from a UTF-8 system.")
    if any(item.domain in schemas.DOMAINS and item.version > schemas.NEWEST for item in model.opset_import):
        raise UsageError(f"{path} has a newer opset than {schemas.NEWEST}, the last that onnx knows. Upgrade onnx.")
    opset = next((item.version for item in model.opset_import if item.domain in schemas.DOMAINS), schemas.NEWEST)
    for node in protos.all_nodes(model.graph.node):
        schema = schemas.find(node.op_type, opset) if node.domain in schemas.DOMAINS else None
        if schema and (fault := next(schemas.faults(schema, node), None)):
            raise UsageError(
                f"The {node.op_type} node {node.name or ', '.join(node.output)} {fault}. Export {path} again."
            )
    if not is_file and any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in model.graph.initializer):
        raise UsageError("The model's external data is not loaded. Pass the model's path instead of a ModelProto.")


def _check_length(tensor: onnx.TensorProto, extent: Extent | None) -> None:
    stored = Stored(tensor)
    if not is_native(stored.dtype):
        return
    length, wanted = extent.length if extent else len(tensor.raw_data), stored.nbytes
    if not length:
        length = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
        wanted = wanted // stored.dtype.itemsize * (2 if stored.dtype.kind == "c" else 1)
    if length != wanted or min(tensor.dims, default=0) < 0:
        raise ValueError(f"the data of the weight {tensor.name} does not fill its shape {list(tensor.dims)}")


def _is_utf8(message: Message) -> bool:
    """protobuf hands over bytes for a string that is not."""
    if isinstance(message, onnx.TensorProto):
        return isinstance(message.name, str)
    for field, content in message.ListFields():
        items = content if field.is_repeated else [content]
        if field.type == field.TYPE_STRING and any(isinstance(item, bytes) for item in items):
            return False
        if field.type == field.TYPE_MESSAGE and not all(map(_is_utf8, items)):
            return False
    return True
