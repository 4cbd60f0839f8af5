"""What a build adds to the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, fields

from rkpatch import Report, Section
from rkpatch_build.backend.interface import Compiled, Layer, Problem
from rkpatch_build.quantization.accuracy import OutputAccuracy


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
    raised: list[str] = field(default_factory=list)  # nodes that mixed precision keeps in float16
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    peak_memory_bytes: int = 0
    layers: list[Layer] = field(default_factory=list)

    def take(self, compiled: Compiled) -> None:
        self.layers, self.problems = compiled.layers, list(compiled.problems)
        self.peak_memory_bytes = compiled.peak_bytes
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
            data = {0: "noise", 1: "1 sample"}.get(self.samples, f"{self.samples} samples")
            yield f"in the simulator, against the original, on {data}:"
        for output in self.accuracy:
            top1 = "" if output.top1 is None else f", top-1 agreement {output.top1:.0%}"
            weakest = f"; {output.weakest}: cosine {output.weakest_cosine:.4f}" if output.weakest else ""
            yield f"  {output.name}: cosine {output.cosine:.4f}, error {output.error:.2%}{top1}{weakest}"
        for problem in self.problems:
            yield f"FAILED{f' at {problem.node}' if problem.node else ''}: {problem.cause}"
            if problem.advice:
                yield f"  {problem.advice}"


@dataclass
class BuildReport(Report):
    """The facts of a build."""

    precision: str = ""
    log: str | None = None
    builds: list[Built] = field(default_factory=list)

    @classmethod
    def from_patch(cls, patched: Report, toolkit_version: str, precision: str) -> BuildReport:
        """Continue the report of patching. The two share their lists."""
        report = cls(**{each.name: getattr(patched, each.name) for each in fields(Report)}, precision=precision)
        report.command, report.toolkit_version = "build", toolkit_version
        report.placement, report.extra = patched.placement, patched.extra
        return report

    @property
    def problems(self) -> list[Problem]:
        """Those of all files."""
        return [problem for built in self.builds for problem in built.problems]

    def describe_files(self) -> list[Section]:
        settings = f"{self.precision}, toolkit {self.toolkit_version}"
        return [Section(f"{built.file} ({settings})", list(built.lines())) for built in self.builds]
