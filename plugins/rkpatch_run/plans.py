"""Record how to get from the tensors of the model as it was given to those of the patched one."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from rkpatch import Draft, Graph, Job, Stage, StashKey, UsageError, graph_pass
from rkpatch_build import preparation_of
from rkpatch_data import dataset_of
from rkpatch_run import metadata
from rkpatch_run.metadata import dtype_name
from rkpatch_run.portable.runner import Step
from rkpatch_run.portable.steps import Cast, HostParts, Join
from rkpatch_split import AFTER, BEFORE, host_parts_of

Facts = dict[str, Any]
LARGEST_CONSTANT = 1024  # elements up to which a frozen input's value is recorded
MOST_DEFAULTS = 16  # with more, they are weights that the exporter has listed


@dataclass(frozen=True)
class Given:
    """The model before any pass."""

    dtypes: dict[str, str]  # of its inputs and outputs
    inputs: dict[str, object]  # their shapes
    outputs: list[str]
    defaults: dict[str, Any]
    earlier: Facts | None  # its plan, if rkpatch wrote it


GIVEN = StashKey[Given]()


@graph_pass(Stage.INTERFACE)
def note_given_model(job: Draft) -> bool:
    graph = job.graph
    defaults = [value for value in graph.values() if value.is_constant and value.info]
    job.stash[GIVEN] = Given(
        {value.name: dtype_name(value) for value in (*graph.inputs, *graph.outputs) if value.known_dtype is not None},
        {value.name: value.known_shape for value in graph.inputs},
        [value.name for value in graph.outputs],
        {value.name: _small(value.values) for value in defaults if len(defaults) <= MOST_DEFAULTS},
        (manifest := metadata.read(graph)) and manifest["plans"][0],
    )
    return False


def check_preparation(job: Job) -> None:
    """Each run reads its samples by its own options, so those of an earlier `apply` are easily forgotten."""
    earlier, dataset = job.stash[GIVEN].earlier, dataset_of(job)
    had_std = {facts["name"] for facts in (earlier or {}).get("inputs", ()) if facts.get("std")}
    for feed in (feed for feed in dataset.feeds if feed.name in had_std and feed.std is None):
        cause = f"This model was patched with a mean and a std for {feed.name}, which are not inside it."
        if dataset.takes_pictures(feed):
            raise UsageError(f"{cause} Give --mean, --std and the other options for pictures again.")
        job.report.warnings.append(f"{cause} Without --mean and --std, the result takes normalised values.")


def plan_of(job: Job) -> Facts:
    """The original's inputs and outputs, and the steps in between, the outermost first."""
    own = _own_plan(job)
    if (host := host_parts_of(job)) is None:
        return own
    whole, takes_raw_pixels = _own_plan(host.whole), any(feed.std for feed in dataset_of(job).feeds)
    step = HostParts(
        host.before and BEFORE,
        host.after and AFTER,
        {feed.name: preparation_of(feed) for feed in dataset_of(host.whole).feeds if feed.std},
        {} if takes_raw_pixels else {facts["name"]: facts["shape"] for facts in own["inputs"]},
        {suffix: metadata.mark_part(part) for suffix, part in ((BEFORE, host.before), (AFTER, host.after)) if part},
    )
    return whole | {"steps": [*whole["steps"], as_facts(step), *own["steps"]]}


def onnx_manifest_of(job: Job) -> Facts | None:
    """None if the patched model is run as the original is."""
    plan, manifest = plan_of(job), metadata.tensors_of(job.graph)
    feeds = {feed.name: feed for feed in dataset_of(job).feeds}
    has_preparation = any(
        x.get("std") or x.get("channel_order") == "bgr" or x.get("resize") == "letterbox" for x in plan["inputs"]
    )
    inputs = [{key: facts[key] for key in ("name", "dtype", "shape")} for facts in plan["inputs"]]
    if not has_preparation and plan | {"inputs": inputs} == metadata.unchanged_plan(job.graph):
        return None
    for facts in manifest["inputs"]:
        facts |= preparation_of(feed) if (feed := feeds.get(facts["name"])) and feed.std else {}
    return {**manifest, "plans": [plan]}


def _own_plan(job: Job) -> Facts:
    given, feeds = job.stash[GIVEN], {feed.name: feed for feed in dataset_of(job).feeds}
    constants = {name: value for name, value in given.defaults.items() if name not in feeds}
    constants |= {name: _small(value) for name, value in job.options.input_value.items()}
    read = {value.name for value in job.graph.inputs}
    pinned = {value.name: value for value in job.original.inputs}
    inputs = [
        {"name": name, "dtype": given.dtypes.get(name) or dtype_name(pinned[name])}
        | {"shape": list(pinned[name].shape) if name in pinned else None}
        | ({} if name in read else {"unused": True})
        for name in dict.fromkeys([*given.inputs, *pinned])
        if name not in constants
    ]
    outputs = [{"name": y.name, "dtype": given.dtypes.get(y.name, dtype_name(y))} for y in job.original.outputs]
    retyped = {y["name"]: y["dtype"] for y, now in zip(outputs, job.original.outputs) if y["dtype"] != dtype_name(now)}
    steps: list[Step] = [Cast(retyped)] if retyped else []
    steps += [Join(name, split.parts, split.axis) for name, split in job.report.split_outputs.items()]
    plan: Facts = {"inputs": inputs, "outputs": outputs, "constants": constants, "steps": list(map(as_facts, steps))}
    job.plugins.hook.rkpatch_plan(job=job, plan=plan)
    plan = _after_earlier(given, plan, job.original)
    for facts in plan["inputs"]:  # samples are read as this run's options say
        if feed := feeds.get(facts["name"]):
            facts |= preparation_of(feed)
    return plan


def _after_earlier(given: Given, plan: Facts, pinned: Graph) -> Facts:
    """A model that rkpatch has patched before still stands for its own original, unless the user has reshaped it."""
    now = {value.name: value.known_shape for value in pinned.inputs}, [value.name for value in pinned.outputs]
    if (earlier := given.earlier) is None or now != (given.inputs, given.outputs) or has_host_parts(earlier):
        return plan
    return earlier | {"steps": [*earlier["steps"], *plan["steps"]]}


def has_host_parts(plan: Facts) -> bool:
    return any(step["step"] == HostParts.__name__ for step in plan["steps"])


def for_any_batch(plan: Facts) -> Facts:
    """With the first axis open, if each step keeps the samples apart."""
    if all(step["step"] == Cast.__name__ or (step["step"] == Join.__name__ and step["axis"]) for step in plan["steps"]):
        for facts in plan["inputs"]:
            if facts["shape"] and facts["shape"][0] == 1:
                facts["shape"] = [None, *facts["shape"][1:]]
    return plan


def as_facts(step: Step) -> Facts:
    """A step, which is a dataclass, as a plan stores it."""
    return {"step": type(step).__name__, **dataclasses.asdict(step)}  # type: ignore[call-overload]


def _small(value: Any) -> Any:
    array = np.load(value) if isinstance(value, (str, os.PathLike)) else np.asarray(value)
    if array.size > LARGEST_CONSTANT or array.dtype.kind not in "biuf":
        return None
    is_whole = array.dtype.kind != "f" or np.array_equal(array, np.clip(array.round(), -(2**31), 2**31))
    return np.squeeze(array.astype(int) if is_whole else array).tolist()  # the same, however it was written
