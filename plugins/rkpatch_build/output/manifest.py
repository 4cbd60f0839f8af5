"""The manifest that is written beside each compiled file."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from rkpatch import Job
from rkpatch_build.backend.input_files import feeds_of
from rkpatch_build.backend.interface import Backend, Compiled
from rkpatch_build.output.report import BuildReport, Built
from rkpatch_data import Feed

MANIFEST_FORMAT = 1


def manifest(
    backend: Backend, jobs: Sequence[Job], compiled: Compiled, built: Built, report: BuildReport
) -> dict[str, Any]:
    """What a board's program must know."""
    job = jobs[0]

    def describe(side: str, index: int) -> dict[str, Any]:
        value, *_ = values = [getattr(each.graph, side)[index] for each in jobs]
        facts = {"name": value.name, "onnx_shape": value.known_shape, "onnx_dtype": value.dtype.name}
        shapes = {"onnx_shapes": [each.known_shape for each in values]} if len(jobs) > 1 else {}
        return facts | shapes | compiled.tensors.get(value.name, {})

    return {
        "format": MANIFEST_FORMAT,
        "target": report.target,
        "toolchain": job.target.toolchain,
        "toolkit_version": report.toolkit_version,
        "precision": built.precision,
        **compiled.facts,
        "normalized_by": "the model" if backend.normalizes else "the program",
        "inputs": [describe("inputs", index) | preparation_of(feed) for index, feed in enumerate(feeds_of(job))],
        "outputs": [describe("outputs", index) for index in range(len(job.graph.outputs))],
        "split_outputs": {name: dataclasses.asdict(split) for name, split in job.report.split_outputs.items()},
        "states": job.report.extra.get("states", {}),
        "changes": job.report.interface,
        "compiler_settings": compiled.settings,
        "runtime_memory": built.runtime_memory,
        "precision_shares": built.precision_shares,
        "kept_layers": built.raised,
        "rewrites": built.rewrites,
        "samples": built.samples,
        "held_out": built.held_out,
        "accuracy": [dataclasses.asdict(output) for output in built.accuracy],
        "rounds": [dataclasses.asdict(each) for each in built.rounds],
    }


def preparation_of(feed: Feed) -> dict[str, Any]:
    """How a sample becomes this input."""
    picture = {"channel_order": feed.channel_order, "resize": feed.resize, "channel_axis": feed.channel_axis}
    return {"mean": feed.mean, "std": feed.std, **({} if feed.channel_axis is None else picture)}
