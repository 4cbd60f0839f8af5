"""What a build adds to the report, and the manifest that goes beside each file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rkpatch import Feed, Job, Report
from rkpatch_build.backend.input_files import feeds_of
from rkpatch_build.backend.interface import Backend, Compiled, Layer, Problem
from rkpatch_build.quantization.accuracy import OutputAccuracy

MANIFEST_FORMAT = 1


@dataclass
class Built:
    """One compiled file."""

    file: str
    input_shapes: list[dict[str, list[int]]]
    manifest: str | None = None
    bytes: int = 0
    npu_layers: int = 0
    cpu_layers: int = 0
    cycles: int = 0  # the compiler's estimate, which leaves out the CPU's layers and many of the NPU's
    samples: int = 0  # on which accuracy was measured; 0 for noise
    accuracy: list[OutputAccuracy] = field(default_factory=list)
    raised: list[str] = field(default_factory=list)  # nodes held in higher precision
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    peak_memory_bytes: int = 0
    layers: list[Layer] = field(default_factory=list)

    def take(self, compiled: Compiled) -> None:
        self.layers, self.problems, self.peak_memory_bytes = (
            compiled.layers,
            list(compiled.problems),
            compiled.peak_bytes,
        )
        self.npu_layers = sum(layer.device == "npu" for layer in self.layers)
        self.cpu_layers = len(self.layers) - self.npu_layers
        self.cycles = sum(layer.cycles for layer in self.layers)
        self.bytes = compiled.file.stat().st_size if compiled.file and compiled.file.is_file() else 0

    def lines(self) -> Iterator[str]:
        yield from self.notes
        if self.bytes:
            on_cpu = Counter(layer.op for layer in self.layers if layer.device != "npu")
            which = f" ({', '.join(f'{count} {op}' for op, count in on_cpu.items())})" if on_cpu else ""
            yield f"{self.bytes / 1e6:.2f} MB; {self.npu_layers} layers on the NPU, {self.cpu_layers} on the CPU{which}"
        if self.cycles:
            yield f"{self.cycles:,} cycles by the compiler's estimate"
        if self.accuracy:
            data = f"{self.samples} sample{'s' * (self.samples > 1)}" if self.samples else "noise"
            yield f"in the simulator, against the original, on {data}:"
        for output in self.accuracy:
            top1 = "" if output.top1 is None else f", top-1 agreement {output.top1:.0%}"
            weakest = f"; {output.weakest}: cosine {output.weakest_cosine:.4f}" if output.weakest else ""
            yield f"  {output.name}: cosine {output.cosine:.4f}, error {output.error:.2%}{top1}{weakest}"
        for problem in self.problems:
            yield f"FAILED{f' at {problem.node}' if problem.node else ''}: {problem.cause}"
            yield from [f"  {problem.advice}"] * bool(problem.advice)


@dataclass
class BuildReport(Report):
    """The facts of a build."""

    precision: str = ""
    log: str | None = None
    builds: list[Built] = field(default_factory=list)

    def sections(self) -> Iterator[tuple[str, list[str]]]:
        for built in self.builds:
            yield f"{built.file} ({self.precision}, toolkit {self.toolkit_version})", list(built.lines())


def manifest(backend: Backend, jobs: Sequence[Job], compiled: Compiled, report: BuildReport) -> dict[str, Any]:
    """What a board's program must know."""
    job = jobs[0]

    def describe(side: str, index: int) -> dict[str, Any]:
        value, *_ = values = [getattr(each.graph, side)[index] for each in jobs]
        facts = {"name": value.name, "onnx_shape": value.known_shape, "onnx_dtype": value.dtype.name}
        shapes = {"onnx_shapes": [each.known_shape for each in values]} if len(jobs) > 1 else {}
        return facts | shapes | compiled.tensors.get(value.name, {})

    def preparation(feed: Feed) -> dict[str, Any]:
        picture = (
            {"channel_order": feed.channel_order, "resize": feed.resize} if job.dataset.takes_pictures(feed) else {}
        )
        return {"mean": feed.mean, "std": feed.std, **picture}

    return {
        "format": MANIFEST_FORMAT,
        "target": report.target,
        "toolchain": job.target.toolchain,
        "toolkit_version": report.toolkit_version,
        "precision": report.precision,
        "normalized_by": "the model" if backend.normalizes else "the program",
        "inputs": [describe("inputs", index) | preparation(feed) for index, feed in enumerate(feeds_of(job))],
        "outputs": [describe("outputs", index) for index in range(len(job.graph.outputs))],
        "split_outputs": {name: {"axis": axis, "parts": parts} for name, (axis, parts) in job.joins.items()},
        "changes": job.report.interface,
    }
