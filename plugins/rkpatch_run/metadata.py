"""An ONNX result's manifest. It is an entry of the model's metadata, so that the result stays one file."""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from rkpatch import Graph, Value, to_model

KEY, PART_KEY, FORMAT = "rkpatch", "rkpatch_part", 1


def dtype_name(value: Value) -> str:
    """As NumPy alone knows it. Another float is passed as float32, and what is no tensor as an object."""
    if value.known_dtype is None:
        return "object"
    return value.dtype.name if value.dtype.isbuiltin == 1 else "float32"


def tensors_of(graph: Graph) -> dict[str, list[dict[str, Any]]]:
    def describe(value: Value) -> dict[str, Any]:
        shape = None if value.known_shape is None else [x if isinstance(x, int) else None for x in value.known_shape]
        dtype = "object" if value.known_dtype is None else value.dtype.name
        return {"name": value.name, "onnx_shape": shape, "onnx_dtype": dtype}

    return {"inputs": list(map(describe, graph.inputs)), "outputs": list(map(describe, graph.outputs))}


def unchanged_plan(graph: Graph) -> dict[str, Any]:
    tensors = tensors_of(graph)
    return {
        "inputs": [
            {"name": value.name, "dtype": dtype_name(value), "shape": facts["onnx_shape"]}
            for value, facts in zip(graph.inputs, tensors["inputs"])
        ],
        "outputs": [{"name": value.name, "dtype": dtype_name(value)} for value in graph.outputs],
        "constants": {},
        "steps": [],
    }


def read(graph: Graph) -> dict[str, Any] | None:
    """None if there is none, or if another tool has changed the model's inputs or outputs since."""
    try:
        (manifest,) = (json.loads(entry.value) for entry in graph.shell.metadata_props if entry.key == KEY)
        pairs = (pair for side, now in tensors_of(graph).items() for pair in zip(now, manifest[side], strict=True))
        is_current = all((now["name"], now["onnx_dtype"]) == (old["name"], old["onnx_dtype"]) for now, old in pairs)
        shapes = [facts["onnx_shape"] for facts in manifest["inputs"]]
        is_current &= shapes == [facts["onnx_shape"] for facts in tensors_of(graph)["inputs"]]
        return dict(manifest) if is_current and manifest["plans"] else None
    except (ValueError, KeyError, TypeError):
        return None


def write(graph: Graph, manifest: Mapping[str, Any] | None) -> None:
    """With None, only an earlier entry is taken out."""
    _set_entry(graph, KEY, manifest and json.dumps({"format": FORMAT, **manifest}, sort_keys=True))


def mark_part(graph: Graph) -> str:
    """Put a digest of a host's part into its metadata. Files of one stem may otherwise be mixed up."""
    for key in (KEY, PART_KEY):
        _set_entry(graph, key, None)
    digest = hashlib.sha256(to_model(graph, leave_out=lambda _: True).SerializeToString())
    for value in (value for value in graph.values() if value.is_constant and value.dtype != object):
        digest.update(value.values.tobytes())
    _set_entry(graph, PART_KEY, digest.hexdigest())
    return digest.hexdigest()


def _set_entry(graph: Graph, key: str, text: Any) -> None:
    graph.shell = shell = copy.deepcopy(graph.shell)
    for entry in [entry for entry in shell.metadata_props if entry.key == key]:
        shell.metadata_props.remove(entry)
    if text:
        shell.metadata_props.add(key=key, value=text)
