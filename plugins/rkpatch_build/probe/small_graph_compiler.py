"""Compile many small graphs without patching them, with the compiler's default settings."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import rkpatch
from rkpatch import CannotRun, Graph, Progress, Registry, Sample, Target, is_quantized
from rkpatch_build.backend.interface import (
    Backend,
    Compiled,
    Problem,
    Task,
    Toolchain,
    Variant,
    backend_for,
    settings_for,
)
from rkpatch_build.backend.prequantized import is_prequantized
from rkpatch_build.logs.diagnoses import Diagnosis, all_diagnoses
from rkpatch_build.toolchain.environments import choose_toolchain
from rkpatch_data import Feed

QUANTIZED_ERROR = 0.3

Case = tuple[Graph, Sample]


@dataclass(frozen=True)
class Bench:
    """A chip with its installed compiler, for `toolchain probe`, `reduce` and repairs."""

    backend: Backend
    toolchain: Toolchain
    target: Target
    precision: str
    diagnoses: Sequence[Diagnosis]
    is_probe: bool = False
    in_full: bool = False  # whether to compile as `build` does, even if the backend could skip writing the file

    @classmethod
    def of(cls, target: Target, registry: Registry, version: str | None, precision: str | None = None) -> Bench:
        """In float16 by default, if the chip has that."""
        backend = backend_for(target, registry)
        precision = precision or ("fp16" if "fp16" in target.precisions else target.precisions[0])
        return cls(backend, choose_toolchain(backend, version), target, precision, all_diagnoses(registry))

    def compile(
        self, cases: Sequence[Case], seconds: float, progress: Progress, settings: Sequence[Mapping[str, Any]] = ()
    ) -> list[Compiled]:
        """Each result's problems include values that differ from ONNX Runtime's. Its files are gone.

        `settings` are the compiler's, for each case.
        """
        with tempfile.TemporaryDirectory(prefix="rkpatch-") as scratch:
            tasks = [
                self._task(*case, own, Path(scratch, str(index)), seconds, progress)
                for index, (case, own) in enumerate(zip(cases, settings or [{}] * len(cases)))
            ]
            results = (
                list(map(self.backend.compile, tasks))
                if self.in_full or not tasks
                else self.backend.compile_each(tasks)
            )
            for compiled, case in zip(results, cases):
                with contextlib.suppress(CannotRun):
                    if not compiled.problems and not self._agrees(compiled.results[0][0], rkpatch.run(*case)):
                        compiled.problems.append(
                            Problem("the simulator gives other values", status="wrong", is_local=True)
                        )
        return results

    def _task(
        self,
        graph: Graph,
        sample: Sample,
        settings: Mapping[str, Any],
        folder: Path,
        seconds: float,
        progress: Progress,
    ) -> Task:
        rkpatch.save(graph, model := folder / "model.onnx")
        files = [folder / f"input{position}.npy" for position in range(len(graph.inputs))]
        for path, value in zip(files, graph.inputs):
            np.save(path, sample[value.name])
        variant = Variant([Feed(value.name, value.shape, value.dtype) for value in graph.inputs], [files], [files])
        return Task(
            model=model,
            graph=graph,
            variants=[variant],
            target=self.target,
            precision=self.precision,
            toolchain=self.toolchain,
            folder=folder,
            log=folder / "log",
            seconds=seconds,
            progress=progress,
            settings=settings_for(self.target, settings),
            diagnoses=self.diagnoses,
            is_probe=self.is_probe,
            is_prequantized=is_quantized(self.precision) and self._has_own_scales(graph),
        )

    def _has_own_scales(self, graph: Graph) -> bool:
        """A probe of the pairs themselves has no weighted layer."""
        return is_prequantized(graph) or (self.is_probe and graph.nodes[0].op == "QuantizeLinear")

    def _agrees(self, file: Path, expected: Sequence[np.ndarray]) -> bool:
        tolerance = QUANTIZED_ERROR if is_quantized(self.precision) else self.backend.float_error
        with np.load(file) as simulated:
            results = [array.ravel().astype(float) for array in simulated.values()]
        wanted = [np.ravel(array).astype(float) for array in expected]
        return [x.size for x in results] == [x.size for x in wanted] and all(
            np.linalg.norm((got - right)[known]) <= tolerance * np.linalg.norm(right[known]) + 1e-3
            for got, right, known in zip(results, wanted, map(np.isfinite, wanted))
        )
