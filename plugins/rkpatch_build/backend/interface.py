"""The interface of a vendor's backend: the task that it is given, and its result."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from rkpatch import Graph, Progress, Registry, Target, UsageError, is_quantized, suggest
from rkpatch_build.logs.diagnoses import Diagnosis
from rkpatch_data import Feed


def usual_quantization(target: Target) -> str | None:
    """The precision that a chip is quantized to unless the user names one."""
    return next(filter(is_quantized, target.precisions), None)


def wide_precision(target: Target) -> str | None:
    """The precision for the layers, or the model, that 8 bits do not suit."""
    return next((name for name in target.precisions if name in ("fp16", "int16", "dfp16")), None)


def mixes(target: Target, precision: str) -> bool:
    """Whether single layers of a model in this precision can be wide."""
    return precision in target.settings.get("raisable", ()) and wide_precision(target) is not None


def joined_settings(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """The second's settings win, but lists of names add up."""
    lists = (key for key in second if isinstance(first.get(key), list) and isinstance(second[key], list))
    names = (key for key in lists if all(isinstance(item, str) for item in (*first[key], *second[key])))
    return {**first, **second, **{key: list(dict.fromkeys([*first[key], *second[key]])) for key in names}}


def settings_for(target: Target, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The compiler's settings: those of the target's profile, and then the given ones."""
    return joined_settings(target.settings.get("vendor_config", {}), given or {})


@dataclass(frozen=True)
class Release:
    """One version of a toolchain, with the pins that make it work."""

    version: str
    python: str  # a version specifier
    requirements: tuple[str, ...]
    left_out: tuple[str, ...] = ()  # packages that the requirements ask for, and that others replace


@dataclass(frozen=True)
class Toolchain:
    """A Python environment that has a vendor's compiler."""

    name: str
    version: str
    python: Path
    origin: str  # "installed", or the variable that names it


@dataclass(frozen=True)
class Variant:
    """The model at one set of input shapes. Each sample is one .npy file for each input, before normalisation."""

    feeds: Sequence[Feed]
    calibration: Sequence[Sequence[Path]]
    trials: Sequence[Sequence[Path]]  # the samples to run in the simulator


@dataclass(frozen=True)
class Task:
    """One model to compile."""

    model: Path
    graph: Graph  # the same model, with its weights on disk
    variants: Sequence[Variant]  # several for a dynamic model
    target: Target
    precision: str
    toolchain: Toolchain
    folder: Path  # scratch
    log: Path  # to append to
    seconds: float
    progress: Progress
    algorithm: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    raised: Sequence[str] = ()  # nodes to keep in 16 bits (mixed precision)
    takes_batches: bool = False  # whether the model is correct for any batch size
    diagnoses: Sequence[Diagnosis] = ()
    measures_layers: bool = False  # whether to fill in `layer_errors`, if the toolkit can
    is_probe: bool = False  # whether the result must be valid for every precision
    # By tensor: the share to keep of the lowest and of the highest value that calibration finds.
    clipping: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    is_prequantized: bool = False  # whether the model has scales of its own, and needs no calibration
    states: Mapping[str, str] = field(default_factory=dict)  # the input that each of these outputs feeds
    is_closed_loop: bool = False  # whether each trial gets the states of the one before, unless its own are zero

    @property
    def feedback(self) -> list[tuple[int, int]]:
        """In a closed loop, the position of each state's output and input, for `rkpatch_serving.fed_back`."""
        inputs, outputs = ([value.name for value in side] for side in (self.graph.inputs, self.graph.outputs))
        return [(outputs.index(y), inputs.index(x)) for y, x in self.states.items() if self.is_closed_loop]

    @property
    def results(self) -> list[list[Path]]:
        """Where the simulator's outputs go: by variant and trial, an .npz of the outputs in order."""
        return [
            [self.folder / f"result{index}_{number}.npz" for number in range(len(variant.trials))]
            for index, variant in enumerate(self.variants)
        ]


@dataclass
class LayerError:
    """How far a quantized layer's result is from float, as a share of its norm."""

    name: str
    op: str
    error: float


@dataclass(frozen=True)
class Layer:
    """A layer of the compiled model, under the name of the node that it comes from."""

    name: str
    op: str
    device: str  # "npu" or "cpu"
    dtype: str
    cycles: int = 0
    weight_bytes: int = 0
    read_bytes: int = 0
    input_shapes: Sequence[Sequence[int]] = ()  # the first few, in the compiler's own layout
    output_shape: Sequence[int] = ()


@dataclass(frozen=True)
class Problem:
    """A reason why there is no file, or why the file is useless."""

    cause: str
    advice: str = ""
    node: str = ""
    status: str = "refused"  # as in a target profile
    is_local: bool = False  # whether a few nodes may be at fault, so that a piece of the model would show it


@dataclass
class Compiled:
    """The result of compiling one task."""

    file: Path | None = None
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    tensors: dict[str, dict[str, Any]] = field(default_factory=dict)  # what the manifest says of each input and output
    results: list[list[Path]] = field(default_factory=list)  # the task's, once they are written
    unquantized: Path | None = None  # the first trial's result before quantization, if the toolkit can give it
    layer_errors: list[LayerError] = field(default_factory=list)
    peak_bytes: int = 0
    runtime_memory: dict[str, int] = field(default_factory=dict)  # the bytes that a board needs, by their use
    source: list[Path] = field(default_factory=list)  # files beside the model that compile to the same with no dataset
    settings: dict[str, Any] = field(default_factory=dict)  # the keywords that the compiler was configured with
    facts: dict[str, Any] = field(default_factory=dict)  # further keys for the manifest
    # Settings that the backend found it needs, and some that may each avoid a problem, such as by turning a fusion off.
    workarounds: dict[str, Any] = field(default_factory=dict)
    remedies: list[dict[str, Any]] = field(default_factory=list)


class Backend(abc.ABC):
    """A vendor's compiler. Register one through the hook `rkpatch_backends`."""

    name: ClassVar[str]  # as targets' `toolchain` has it
    suffix: ClassVar[str] = ".bin"  # of the files that it writes
    package: ClassVar[str]  # whose version is the toolchain's
    licence: ClassVar[str]  # the URL of its licence
    releases: ClassVar[Sequence[Release]]  # newest first; with none, the user names a Python that has it
    writes_kit: ClassVar[bool] = False  # whether `compile` only writes a folder, for the user to run elsewhere
    algorithms: ClassVar[Sequence[str]] = ()  # of calibration
    normalizes: ClassVar[bool] = True  # whether its files take raw pictures, with --mean and --std baked in
    joins_shapes: ClassVar[bool] = True  # whether one file can serve several input shapes
    feeds_batches: ClassVar[bool] = False  # whether it calibrates on many samples at once
    rehearses: ClassVar[bool] = False  # whether `compile_each` skips writing the file
    scales_per_channel: ClassVar[bool] = False  # whether each output channel's weights have a scale of their own
    fuses_activations: ClassVar[bool] = False  # whether no activation rounds its input, or only Relu and Clip
    clips: ClassVar[bool] = False  # whether it follows a task's `clipping`
    float_error: ClassVar[float] = 0.05  # the relative error that its simulator may have before quantization
    simulator: ClassVar[Path | None] = None  # the script that runs a source folder, through `rkpatch_serving.answer`
    has_python_runtime: ClassVar[bool] = False  # whether a board's folder gets `session.py` and a demo in C

    @abc.abstractmethod
    def compile(self, task: Task) -> Compiled:
        """Quantize, compile and simulate."""

    def compile_each(self, tasks: Sequence[Task]) -> list[Compiled]:
        """Compile many small models with default settings, for a probe. A backend may do that more cheaply."""
        return [self.compile(task) for task in tasks]

    @abc.abstractmethod
    def memory_needed(self, weight_bytes: int, largest_tensor_bytes: int, samples: int) -> int:
        """An estimate of the compiler's peak, in bytes."""

    def refuse_other_settings(self, task: Task, known: Sequence[str]) -> None:
        """Raise for a key of --vendor-config that the toolkit would not take."""
        for key in task.settings.keys() - known:
            raise UsageError(f"{self.package} has no setting {key}{suggest(key, known)}.")


def all_backends(registry: Registry) -> dict[str, Backend]:
    """Those of every plugin, by name."""
    return {backend.name: backend for _, backend in registry.gather_named("rkpatch_backends", Backend)}


def find_backend(name: str, registry: Registry) -> Backend:
    backends = all_backends(registry)
    if name not in backends:
        raise UsageError(f"There is no toolchain {name}{suggest(name, backends)}.")
    return backends[name]


def backend_for(target: Target, registry: Registry) -> Backend:
    if target.toolchain not in (backends := all_backends(registry)):
        raise UsageError(
            f"rkpatch cannot compile for {target.name}. Use `rkpatch apply`, and give its result to the vendor's tools."
        )
    return backends[target.toolchain]
