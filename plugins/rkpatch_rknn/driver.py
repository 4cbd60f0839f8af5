"""Runs in the toolkit's own Python, which may be as old as 3.8, and uses only its public API."""

from __future__ import annotations

import contextlib
import gc
import inspect
import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from rknn.api import RKNN
from rkpatch_serving import fed_back, serve

KEEP_SCALE = {"Reshape", "Transpose", "Split", "Slice", "exDataConvert"}


def must(status: int, step: str) -> None:
    if status:
        raise RuntimeError(f"{step} failed")


def load(task: dict[str, Any]) -> Any:
    rknn = RKNN(verbose=True)
    known = inspect.signature(rknn.config).parameters
    for key in task["config"]:  # `config` takes any keyword, so a misspelt one would do nothing
        if key not in known and key != "disable_rules":
            sys.exit(f"rkpatch: unknown setting {key}; known: {' '.join(name for name in known if name != 'kwargs')}")
    must(rknn.config(**task["config"]), "config")
    must(rknn.load_onnx(task["model"]), "load_onnx")
    return rknn


def build(task: dict[str, Any]) -> Any:
    if task["edits"]:
        files = calibrate(task)
        if not task["builds_apart"]:
            rknn = RKNN(verbose=True)
            must(rknn.hybrid_quantization_step2(*files), "hybrid_quantization_step2")
            return rknn
    rknn = load(task)
    must(
        rknn.build(do_quantization=bool(task["dataset"]), dataset=task["dataset"], rknn_batch_size=task["batch_size"]),
        "build",
    )
    return rknn


def calibrate(task: dict[str, Any]) -> list[str]:
    """Write the three files that compile with no dataset."""
    from ruamel.yaml import YAML

    first = load(task)
    must(first.hybrid_quantization_step1(task["dataset"], task["batch_size"]), "hybrid_quantization_step1")
    first.release()
    del first
    stem = Path(task["model"]).stem
    yaml, path = YAML(typ="safe"), Path(f"{stem}.quantization.cfg")  # the round-trip kind rounds the scales
    settings = yaml.load(path)
    graph = outline(f"{stem}.model")
    clipped = edit(settings, graph, task["edits"])
    clipped |= share_ranges(settings["quantize_parameters"], graph, task["edits"]["states"])
    yaml.dump(settings, path)
    write_ranges(settings["quantize_parameters"], graph, clipped)
    gc.collect()
    return [f"{stem}.model", f"{stem}.data", str(path)]


def outline(path: str) -> Any:
    """The toolkit's own graph, less its weights."""
    graph = onnx.load(path, load_external_data=False).graph
    return onnx.GraphProto(node=graph.node, output=graph.output)


def edit(settings: dict[str, Any], graph: Any, edits: dict[str, Any]) -> set[str]:
    """Returns the tensors whose ranges it has changed."""
    ranges = settings["quantize_parameters"]
    owners = [owner(node.name, edits["owners"]) for node in graph.node]
    wide = {name: edits["dtype"] for name in raised_tensors(graph, owners, set(edits["raised"])) if name in ranges}
    settings["custom_quantize_layers"] = {**(settings["custom_quantize_layers"] or {}), **wide}
    inner = {
        (name, ours) for node, ours in zip(graph.node, owners) for name in node.input if node.op_type not in KEEP_SCALE
    }
    clipped: dict[str, list[float]] = dict(edits["input_clipping"])
    for node, ours in zip(graph.node, owners):
        for name in filter(ranges.__contains__, node.output):
            if node.op_type in KEEP_SCALE or node.op_type == "MaxPool":
                before, own = ranges.get(node.input[0], {}), ranges[name]
                is_same = all(before.get(end) == own.get(end) for end in ("ori_min", "ori_max"))
                shares = is_same and clipped.get(node.input[0])
            else:
                shares = (name, ours) not in inner and edits["clipping"].get(ours)
            if shares and name not in wide and ranges[name].get("max"):
                clipped[name] = shares
                for end, share in zip(("min", "max"), shares):
                    ranges[name][end] = [value * share for value in ranges[name][end]]
                    if node.name.endswith("_select"):  # it only picks every few results of a Conv with a long stride
                        ranges[node.input[0]][end] = list(ranges[name][end])
    return set(clipped)


def stored_as(graph: Any) -> dict[str, str]:
    """The tensor that holds a graph input or output in integers."""
    outputs = {value.name for value in graph.output}
    pairs = ((node.input[0], node.output[0]) for node in graph.node if node.op_type == "exDataConvert")
    return dict((after, before) if after in outputs else (before, after) for before, after in pairs)


def share_ranges(ranges: dict[str, Any], graph: Any, states: dict[str, str]) -> set[str]:
    """Give both ends of each state one range, and with them the tensors that only move their values."""
    changed: set[str] = set()
    moves = [
        {*node.input, *node.output} & ranges.keys() for node in graph.node if node.op_type in KEEP_SCALE | {"Concat"}
    ]
    for ends in states.items():
        group = set(ends)
        while more := [names for names in moves if names & group and not names <= group]:
            group = group.union(*more)
        entries = [ranges[name] for name in group if ranges.get(name, {}).get("max")]
        for end, extreme in (("min", min), ("max", max)) if entries else ():
            widest = extreme(extreme(entry[end]) for entry in entries)
            for entry in entries:
                entry[end] = [widest] * len(entry[end])
        changed |= group
    return changed


def write_ranges(ranges: dict[str, Any], graph: Any, clipped: set[str]) -> None:
    current = {name: {**entry, "scale": []} if name in clipped else entry for name, entry in ranges.items()}
    Path("ranges.json").write_text(json.dumps({"stored_as": stored_as(graph), "ranges": current}))


def owner(name: str, owners: dict[str, str]) -> str | None:
    """Our node that one of the toolkit's comes from. It adds suffixes to names."""
    starts = [name[: mark.start()] for mark in re.finditer(r"#|[-_]2?[a-zA-Z]|$", name)]
    return next((owners[start] for start in reversed(starts) if start in owners), None)


def raised_tensors(graph: Any, owners: list[str | None], raised: set[str]) -> list[str]:
    """To name a tensor widens the node that writes it. One that only moves data is as wide as its input."""
    chosen: dict[str, None] = {}
    for node, ours in zip(graph.node, owners):
        follows = node.op_type in KEEP_SCALE or ours is None
        if any(name in chosen for name in node.input) if follows else ours in raised:
            chosen.update(dict.fromkeys(node.output))
    # The toolkit places the conversions at graph inputs and outputs itself, and knows each by its outer name.
    outputs = {value.name for value in graph.output}
    conversions = [node for node in graph.node if node.op_type == "exDataConvert"]
    inner = {name for node in conversions for name in (node.input if node.output[0] in outputs else node.output)}
    return [name for name in chosen if name not in inner]


def convert(task: dict[str, Any]) -> None:
    rknn = build(task)
    must(rknn.export_rknn(task["output"]), "export_rknn")
    must(rknn.init_runtime(), "init_runtime")
    outputs, copies = None, task["batch_size"] or 1
    for number, trial in enumerate(task["trials"], 1):
        print(f"I Simulating : {number}/{len(task['trials'])}")
        inputs = fed_back(list(map(np.load, trial["inputs"])), outputs, task["feedback"])
        batch = [np.concatenate([x] * copies) if copies > 1 else x for x in inputs]
        outputs = [y[: len(y) // copies] if copies > 1 else y for y in rknn.inference(batch, ["nchw"] * len(batch))]
        for index in task["transposed"]:
            outputs[index] = outputs[index].transpose(0, 3, 1, 2)
        np.savez(trial["result"], *outputs)
    if task["analysis"]:
        with contextlib.suppress(Exception):  # the page then has an estimate
            rknn.accuracy_analysis(task["trials"][0]["inputs"], output_dir=task["analysis"])


if __name__ == "__main__":
    serve(convert)
