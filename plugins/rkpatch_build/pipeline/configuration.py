"""Check the options of a build, and choose its target, backend, precision and toolchain."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property

from rkpatch import Options, Registry, Target, UsageError, is_quantized, suggest
from rkpatch_build.backend.interface import Backend, Toolchain, backend_for, usual_quantization
from rkpatch_build.toolchain.environments import choose_toolchain, external_toolchain


@dataclass(frozen=True)
class Configuration:
    """All that is decided before the model is read."""

    options: Options
    partial: bool
    registry: Registry
    target: Target
    backend: Backend
    precision: str
    is_prequantized: bool = False  # whether the model is built with scales of its own

    @cached_property
    def toolchain(self) -> Toolchain:
        """Where the compiler is. It is looked for last, so that a wrong option is named before a missing compiler."""
        if self.backend.writes_kit:
            return external_toolchain(self.target)
        return choose_toolchain(self.backend, self.options.toolkit_version)


def configure(options: Options, partial: bool, is_prequantized: bool) -> Configuration:
    registry = Registry.current()
    target = registry.target(options.target, options.toolkit_version)
    backend = backend_for(target, registry)
    is_prequantized &= not backend.writes_kit
    precision = _own_precision(target, options) if is_prequantized else _choose_precision(target, options)
    _check_options(options, backend, precision)
    is_batched = (
        target.calibrates_in_batches and backend.feeds_batches and is_quantized(precision) and not is_prequantized
    )
    target = dataclasses.replace(target, calibrates_in_batches=is_batched)
    config = Configuration(options, partial, registry, target, backend, precision, is_prequantized)
    registry.hook.rkpatch_check_build(config=config)
    return config


def _choose_precision(target: Target, options: Options) -> str:
    precision = options.precision or ("fp16" if options.dataset is None else usual_quantization(target) or "fp16")
    if is_quantized(precision) and options.dataset is None:
        raise UsageError(f"{precision} needs samples to calibrate on. Give a folder of pictures with --dataset.")
    if options.precision is None and precision not in target.precisions:
        raise UsageError(f"{target.name} runs only quantized models. Give a folder of pictures with --dataset.")
    return precision


def _own_precision(target: Target, options: Options) -> str:
    if options.algorithm is not None:
        raise UsageError("The model comes quantized, so it is not calibrated. Leave out --algorithm.")
    return usual_quantization(target) or target.precisions[0]


def _check_options(options: Options, backend: Backend, precision: str) -> None:
    algorithm = options.algorithm
    if algorithm is not None and algorithm not in backend.algorithms:
        raise UsageError(f"{backend.name} has no algorithm {algorithm}{suggest(algorithm, backend.algorithms)}.")
    if algorithm is not None and not is_quantized(precision):
        raise UsageError(
            "--algorithm is for calibration. Give a --dataset and a quantized --precision, or leave it out."
        )
    if not options.timeout > 0:
        raise UsageError(f"--timeout is in seconds, and must be above 0, not {options.timeout}.")
