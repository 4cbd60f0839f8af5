"""One file to build, and the hook through which a plugin decides what is compiled."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import rkpatch
from rkpatch import Graph, Job, Options, Target, is_quantized
from rkpatch_build.backend.input_files import SampleSets, write_input_files
from rkpatch_build.backend.interface import Backend, Compiled, Task, mixes, settings_for
from rkpatch_build.logs.diagnoses import all_diagnoses
from rkpatch_build.output.report import Built
from rkpatch_build.pipeline.configuration import Configuration
from rkpatch_build.pipeline.draft import Draft


@dataclass(frozen=True)
class Attempt:
    """One way to compile a file."""

    graph: Graph
    precision: str
    raised: Sequence[str] = ()  # as in a `Task`
    clipping: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    is_prequantized: bool = False


@dataclass(frozen=True)
class Compilation:
    """One file to build: what the hook `rkpatch_compile` is given."""

    graph: Graph
    jobs: Sequence[Job]  # one for each set of input shapes that it takes
    built: Built  # its part of the report
    config: Configuration
    log: Path

    @property
    def backend(self) -> Backend:
        """The vendor's compiler."""
        return self.config.backend

    @property
    def options(self) -> Options:
        """The user's."""
        return self.config.options

    def mixes(self, precision: str) -> bool:
        """Whether single layers can be wide. The toolkit's mixed precision drops all shapes but the largest."""
        return mixes(self.config.target, precision) and len(self.jobs) == 1

    def run(self, attempt: Attempt, samples: Sequence[SampleSets]) -> Compiled:
        """Compile once, in a scratch folder of its own. There are `samples` for each job."""
        config, folder = self.config, Path(tempfile.mkdtemp(dir=self.log.parent))
        calibrates = is_quantized(attempt.precision) and not attempt.is_prequantized
        if not calibrates:
            samples = [SampleSets(sets.calibration.subset(()), sets.trials) for sets in samples]
        model = folder / "model.onnx"
        graph, variants = write_input_files(self.backend, attempt.graph, self.jobs, samples, model)
        model_files = list(folder.glob(f"{model.name}*"))  # past 2 GB, its weights lie beside it
        task = Task(
            model=model,
            graph=graph,
            variants=variants,
            target=config.target,
            precision=attempt.precision,
            toolchain=config.toolchain,
            folder=folder,
            log=self.log,
            seconds=self.options.timeout,
            progress=self.jobs[0].progress,
            algorithm=self.options.algorithm if calibrates else None,
            settings=settings_for(config.target, self.options.vendor_config),
            raised=attempt.raised,
            takes_batches=all(job.report.extra.get("holds_for_any_batch") for job in self.jobs),
            diagnoses=all_diagnoses(config.registry),
            measures_layers=self.options.measure_layers and calibrates,
            clipping=attempt.clipping,
            is_prequantized=attempt.is_prequantized,
            states=_states_in(graph, self.jobs[0]),
            is_closed_loop=self.jobs[0].report.extra.get("closed_loop", False),
        )
        compiled = self.backend.compile(task)
        compiled.source += model_files
        return compiled


def _states_in(graph: Graph, job: Job) -> dict[str, str]:
    inputs, outputs = ({value.name for value in side} for side in (graph.inputs, graph.outputs))
    return {y: x for y, x in job.report.extra.get("states", {}).items() if y in outputs and x in inputs}


class Hooks:
    @staticmethod
    @rkpatch.hookspec
    def rkpatch_check_build(config: Configuration) -> None:
        """Before a build's slow work: raise `UsageError` for options that do not suit the target or the backend."""

    @staticmethod
    @rkpatch.hookspec(firstresult=True)
    def rkpatch_variants(graph: Graph, options: Options) -> Sequence[Mapping[str, Any]] | None:
        """For a model that is several in one: the changes to the options that select each. Each gets its own file."""

    @staticmethod
    @rkpatch.hookspec(firstresult=True)
    def rkpatch_compile(compilation: Compilation) -> Compiled | None:
        """Call `compilation.run` as often as needed, fill in `compilation.built`, and return the result to write."""

    @staticmethod
    @rkpatch.hookspec(firstresult=True)
    def rkpatch_repair(draft: Draft, draft_for: Callable[[Target], Draft]) -> Draft | None:
        """Return the draft to write. `draft_for` patches and compiles again for another profile, or raises `Unfit`."""

    @staticmethod
    @rkpatch.hookspec
    def rkpatch_manifest(jobs: Sequence[Job], built: Built, manifest: dict[str, Any]) -> None:
        """Add keys to the manifest of one file. That file has a job for each set of input shapes."""
