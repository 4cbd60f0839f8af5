"""What a build adds to the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields

from rkpatch import Report, Section, is_quantized
from rkpatch_build.backend.interface import Compiled, Layer, Problem

MOST_LISTED = 6  # layers, in the terminal


def spell_shares(shares: Mapping[str, float]) -> str:
    return ", ".join(f"{share:.0%} {dtype}" for dtype, share in shares.items())


@dataclass
class OutputAccuracy:
    """One output in the vendor's simulator, against the original model's."""

    name: str
    cosine: float  # over all samples together
    error: float  # the norm of the difference, as a share of the original's
    top1: float | None = None  # share of rows with the same largest element, for an output shaped like a classifier's
    weakest: str = ""  # the slice that is on a scale of its own, if there is one
    weakest_cosine: float | None = None
    collapsed: str = ""  # what is lost, if something is
    measure: str = ""  # by which its task is judged
    loss: float = 0  # by that measure
    allowed: float = 0
    figures: dict[str, float] = field(default_factory=dict)  # what else the measure found: means over the samples

    @property
    def worst_cosine(self) -> float:
        """That of the whole output, or of its weakest slice."""
        return min(self.cosine, 1 if self.weakest_cosine is None else self.weakest_cosine)

    @property
    def excess(self) -> float:
        """The loss as a share of what is allowed."""
        return self.loss / self.allowed if self.allowed else 0

    def describe_loss(self) -> str:
        """For a message."""
        loss = f"{self.loss:.1%}" if self.loss < 1 else "100% or more"
        return f"{loss} {self.measure}, where {self.allowed:.1%} is allowed"


@dataclass
class Round:
    """One run of the compiler."""

    precision: str
    precision_shares: dict[str, float]
    rewrites: list[str]
    passes: bool
    result: str

    def __str__(self) -> str:
        rewrites = f" after {', '.join(self.rewrites)}" if self.rewrites else ""
        return f"{spell_shares(self.precision_shares) or self.precision}{rewrites}: {self.result}"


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
    raised: list[str] = field(default_factory=list)  # nodes that mixed precision keeps in 16 bits
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    peak_memory_bytes: int = 0
    runtime_memory: dict[str, int] = field(default_factory=dict)  # bytes by use, without the inputs and outputs
    layers: list[Layer] = field(default_factory=list)
    source: str | None = None  # the folder that compiles to the same file
    precision: str = ""
    precision_shares: dict[str, float] = field(default_factory=dict)  # of the compiled layers, by type
    held_out: bool = False  # whether calibration has seen none of the samples on which accuracy was measured
    rewrites: list[str] = field(default_factory=list)  # made for quantization
    rounds: list[Round] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # the tensors for which it misses its target

    def take(self, compiled: Compiled) -> None:
        self.layers, self.problems = compiled.layers, list(compiled.problems)
        self.peak_memory_bytes, self.runtime_memory = compiled.peak_bytes, compiled.runtime_memory
        self.npu_layers = sum(layer.device == "npu" for layer in self.layers)
        self.cpu_layers = len(self.layers) - self.npu_layers
        self.cycles = sum(layer.cycles for layer in self.layers)
        self.bytes = compiled.file.stat().st_size if compiled.file and compiled.file.is_file() else 0

    def describe_shares(self) -> str:
        return f"{spell_shares(self.precision_shares)} by layers" if len(self.precision_shares) > 1 else self.precision

    def describe_samples(self) -> str:
        if not self.samples:
            return "noise"
        samples = "1 sample" if self.samples == 1 else f"{self.samples} samples"
        if self.held_out:
            return f"{samples} that calibration has not seen" if is_quantized(self.precision) else samples
        return f"{samples} that calibration has seen, since none are held out; other samples may lose more"

    def lines(self) -> Iterator[str]:
        yield from self.notes
        if self.bytes:
            on_cpu = Counter(layer.op for layer in self.layers if layer.device != "npu")
            which = f" ({', '.join(f'{count} {op}' for op, count in on_cpu.items())})" if on_cpu else ""
            yield f"{self.bytes / 1e6:.2f} MB; {self.npu_layers} layers on the NPU, {self.cpu_layers} on the CPU{which}"
        if memory := self.runtime_memory:
            uses = ", ".join(f"{size / 1e6:.2f} MB for {use}" for use, size in memory.items())
            yield f"the runtime needs {sum(memory.values()) / 1e6:.2f} MB beside the inputs and outputs: {uses}"
        if self.raised:
            more = f", and {rest} more" if (rest := len(self.raised[MOST_LISTED:])) else ""
            yield f"kept in 16 bits: {', '.join(self.raised[:MOST_LISTED])}{more}"
        if len(self.rounds) > 1 or self.rewrites:
            yield from (f"round {number}: {each}" for number, each in enumerate(self.rounds, 1))
        if self.accuracy:
            yield f"in the simulator, against the original, on {self.describe_samples()}:"
        for output in self.accuracy:
            top1 = "" if output.top1 is None else f", top-1 agreement {output.top1:.0%}"
            weakest = f"; {output.weakest}: cosine {output.weakest_cosine:.4f}" if output.weakest else ""
            yield f"  {output.name}: cosine {output.cosine:.4f}, error {output.error:.2%}{top1}{weakest}"
            if output.measure:
                figures = "".join(f"; {name} {figure:.3g}" for name, figure in output.figures.items())
                yield f"    {output.describe_loss()}{figures}"
        yield from (f"at fault: {fault}" for fault in self.faults)
        for problem in self.problems:
            yield f"FAILED{f' at {problem.node}' if problem.node else ''}: {problem.cause}"
            if problem.advice:
                yield f"  {problem.advice}"


@dataclass
class BuildReport(Report):
    """The facts of a build."""

    precision: str = ""
    log: str | None = None
    min_runtime_version: str | None = None  # of the library on the board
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
        return [
            Section(f"{built.file} ({built.describe_shares()}, toolkit {self.toolkit_version})", list(built.lines()))
            for built in self.builds
        ]
