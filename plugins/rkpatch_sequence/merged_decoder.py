"""Optimum's merged decoder is two models behind one If: one for the prompt, and one for each further token."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import rkpatch
from rkpatch import Companion, Graph, Job, Options, StashKey

SWITCH, SUFFIX = "use_cache_branch", ".prompt.onnx"
PROMPT = StashKey[Job]()


def variants(graph: Graph, options: Options) -> list[dict[str, Any]]:
    """The options for each of the two, the step's first."""
    is_merged = any(value.name == SWITCH for value in graph.inputs) and SWITCH not in options.input_value
    branches = (True, False) if is_merged and options.max_length else ()
    return [{"input_value": {**options.input_value, SWITCH: branch}, "is_branch": True} for branch in branches]


def prepare_both(graph: Graph, options: Options, prepare: Callable[[Graph, Options], Job]) -> Job:
    """For `apply`: the job for the step, with the prompt's model to write beside it."""
    step, prompt = (options.replace(**changes) for changes in variants(graph, options))
    first = rkpatch.fit(prepare(graph.copy(), prompt))
    if not first.report.ok:
        return prepare(graph, prompt)
    job = prepare(graph, step)
    job.stash[PROMPT] = first
    job.report.interface.append(f"this is the model for {SWITCH}=true; the one for the prompt is written beside it")
    return job


def add_switch(plan: dict[str, Any]) -> None:
    """It stays an input of the session, which chooses the model by it."""
    branch = [bool(plan["constants"].pop(SWITCH))]
    plan["inputs"].append({"name": SWITCH, "dtype": "bool", "shape": [1], "only": branch, "example": branch})


def companions(job: Job) -> list[Companion]:
    return [Companion(SUFFIX, job.stash[PROMPT].graph, is_needed=True)]
