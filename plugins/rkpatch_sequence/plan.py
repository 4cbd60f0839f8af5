"""Tell a session about the open sizes and the states."""

from __future__ import annotations

from typing import Any

from rkpatch_run import as_facts
from rkpatch_sequence.portable.steps import Pad
from rkpatch_sequence.probes import SETTING_SIZE
from rkpatch_sequence.sequence import Sequence


def add_to_plan(plan: dict[str, Any], sequence: Sequence) -> None:
    pad = next((step for step in sequence.steps if isinstance(step, Pad)), None)
    if pad:
        plan["inputs"] = [facts for facts in plan["inputs"] if facts["name"] not in pad.added.values()]
        kept = {facts["name"]: facts for facts in plan["outputs"]}
        plan["outputs"] = [kept.get(name, {"name": name, "dtype": dtype}) for name, dtype in sequence.outputs.items()]
    for facts in plan["inputs"]:
        name = facts["name"]
        if name in sequence.shapes:
            facts["shape"], facts["example_shape"] = sequence.shapes[name], list(sequence.example[name].shape)
            facts.pop("unused", None)  # its shape may still tell a length
        elif pad and facts.get("unused") and facts["shape"]:
            facts["shape"] = [None] * len(facts["shape"])
        elif name in sequence.example and facts["shape"] is not None and sequence.example[name].size <= SETTING_SIZE:
            facts["example"] = sequence.example[name].tolist()
        if name in sequence.states.values() and facts["shape"] is not None:
            facts["start_shape"] = [size or 0 for size in facts["shape"]]
    plan["steps"][:0] = map(as_facts, sequence.steps)
    if sequence.states:
        plan["states"] = sequence.states
