"""The files beside the NPU's part: the host's parts, and `split.json`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

from rkpatch import Companion, Job, Value
from rkpatch_data import dataset_of
from rkpatch_split.parts import HOST_PARTS

FORMAT = 1
BEFORE, AFTER, PLAN = ".before.onnx", ".after.onnx", ".split.json"


def companions(job: Job) -> list[Companion]:
    if HOST_PARTS not in job.stash:
        return [Companion(suffix, None) for suffix in (BEFORE, AFTER, PLAN)]
    host = job.stash[HOST_PARTS]
    steps = [(BEFORE, "host", host.before), ("", "npu", job.graph), (AFTER, "host", host.after)]
    plan = {
        "format": FORMAT,
        "inputs": [
            facts | {"mean": feed.mean, "std": feed.std}
            for facts, feed in zip(_facts(host.whole.graph.inputs), dataset_of(host.whole).feeds)
        ],
        "outputs": _facts(host.whole.graph.outputs),
        "steps": [
            {"suffix": suffix, "runs_on": place, "inputs": _facts(graph.inputs), "outputs": _facts(graph.outputs)}
            for suffix, place, graph in steps
            if graph
        ],
        "split_outputs": {name: dataclasses.asdict(split) for name, split in job.report.split_outputs.items()},
    }
    if "lengths" in job.report.extra:
        plan["lengths"] = job.report.extra["lengths"]
    text = json.dumps(plan, indent=2)
    return [Companion(BEFORE, host.before), Companion(AFTER, host.after), Companion(PLAN, text, is_needed=True)]


def _facts(values: Sequence[Value]) -> list[dict[str, object]]:
    return [{"name": value.name, "dtype": str(value.known_dtype), "shape": value.known_shape} for value in values]
