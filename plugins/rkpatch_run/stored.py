"""Read the manifest of what `apply` or `build` wrote, in this release or an earlier one."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import rkpatch
from rkpatch import Graph, UsageError
from rkpatch_build.output import folders
from rkpatch_run import metadata
from rkpatch_run.plans import as_facts
from rkpatch_run.portable.steps import HostParts, Join
from rkpatch_split import AFTER, BEFORE, PLAN

Facts = dict[str, Any]
FORMAT = 1


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def read_json(path: Path) -> Facts:
    try:
        facts = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Keep it with the model, or build again.") from error
    return _in_known_format(facts, path)


def _in_known_format(facts: Facts, path: Path) -> Facts:
    if facts.get("format", FORMAT) > FORMAT:
        raise UsageError(f"{path} is in format {facts['format']}, from a newer rkpatch. Install that release.")
    return facts


def built_manifest(file: Path) -> Facts:
    """The manifest of a compiled file, once it is certain that the source folder compiles to that file."""
    manifest, source = read_json(beside(file, ".json")), beside(file, ".source")
    if manifest["sha256"] != folders.sha256(file):
        raise UsageError(f"{file} is not the file that its manifest describes. Build the model again.")
    if "plans" not in manifest:
        raise UsageError(
            f"{file} was built by an earlier rkpatch, and has no source folder that the simulator can run. "
            "It still works on a board. To run it here, build the model again."
        )
    if not source.is_dir():
        raise UsageError(f"The simulator cannot load a compiled file, and needs {source}. Copy that folder too.")
    contents, found = read_json(source / "contents.json"), folders.contents(source)
    if contents["sha256"] != manifest["sha256"] or not contents["files"].items() <= found.items():
        raise UsageError(f"{source} was edited, or is from another build than {file.name}. Build the model again.")
    return manifest


def kit_manifest(kit: Path) -> Facts:
    """Nothing in a kit is compiled, so this describes its ONNX model, which has no mean and std for 4-D inputs."""
    manifest = read_json(kit / "model.rknn.json")
    if "plans" not in manifest:
        raise UsageError(f"{kit} is from an earlier rkpatch, which did not record its inputs. Build the model again.")
    for facts, own in zip(manifest["inputs"], metadata.tensors_of(rkpatch.load(kit / "model.onnx"))["inputs"]):
        is_map = len(own["onnx_shape"]) == 4
        facts |= {"shape": own["onnx_shape"], "dtype": None} | ({"layout": "NCHW"} if is_map else {"std": None})
    return manifest | {"normalized_by": "the program"}


def onnx_manifest(file: Path) -> Facts:
    graph = rkpatch.load(file)
    if manifest := metadata.read(graph):
        return _in_known_format(manifest, file)
    plan = _from_split_json(file, graph) or metadata.unchanged_plan(graph)
    return {**metadata.tensors_of(graph), "plans": [plan]}


def _from_split_json(file: Path, graph: Graph) -> Facts | None:
    """The plan of a model that 0.2.0 split. Its `split.json` has no `std`, and is all that it recorded."""
    if not (path := file.with_name(file.stem + PLAN)).exists():
        return None
    split = read_json(path)
    parts = {step["suffix"]: step for step in split["steps"]}
    is_its_own = all(
        _names(parts[""][side]) == [v.name for v in getattr(graph, side)] for side in ("inputs", "outputs")
    )
    if not is_its_own or any("std" in facts for facts in split["inputs"]):
        return None
    before, after = (suffix if suffix in parts else None for suffix in (BEFORE, AFTER))
    host = HostParts(before, after, {}, {facts["name"]: facts["shape"] for facts in parts[""]["inputs"]}, {})
    joins = [Join(name, **split_output) for name, split_output in split["split_outputs"].items()]
    return {
        "inputs": [facts | {"preparation_is_unknown": True} for facts in split["inputs"]],
        "outputs": split["outputs"],
        "constants": {},
        "steps": list(map(as_facts, [host, *joins])),
    }


def _names(tensors: list[Mapping[str, Any]]) -> list[str]:
    return [facts["name"] for facts in tensors]
