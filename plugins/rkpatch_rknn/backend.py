"""The backend for rknn-toolkit2."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import rkpatch
from rkpatch import UsageError, is_quantized, suggest
from rkpatch_build import (
    WRITE_A_RULE,
    Backend,
    Compiled,
    Exit,
    Problem,
    Release,
    Task,
    last_error,
    move_zero_points,
    names_of,
    node_behind,
    problems_in,
    run_each,
    run_task,
    unknown_errors,
)
from rkpatch_rknn import config, log_parser, states, tensors, zero_copy
from rkpatch_rknn.calibration_edits import calibration_edits
from rkpatch_rknn.diagnoses import FAULTY_RULE

DRIVER = Path(__file__).with_name("driver.py")
PYTHON = ">=3.10,<3.13"
# The toolkit imports pkg_resources without asking for setuptools, and OpenCV's usual build needs a desktop's libGL.
PINS, LEFT_OUT = ("setuptools<81", "opencv-python-headless<4.12"), ("opencv-python",)
QUANTIZED_DTYPES = {"int8": "w8a8", "int16": "w16a16i_dfp"}  # the other precisions have the toolkit's own names
CALIBRATED = ("model.model", "model.data", "model.quantization.cfg")  # what hybrid_quantization_step2 takes
RANGES = "ranges.json"  # of every tensor, as calibration found them
LARGE_MODEL = 1 << 28  # from this size it is worth calibrating twice: `build` needs an eighth less memory than step 2
MAX_RETRIES = 8


class Rknn2(Backend):
    name, suffix, package = "rknn2", ".rknn", "rknn-toolkit2"
    licence = "https://github.com/airockchip/rknn-toolkit2/blob/master/LICENSE"
    algorithms = ("normal", "mmse", "kl_divergence", "gdq")
    scales_per_channel = fuses_activations = clips = has_python_runtime = True
    simulator = Path(__file__).with_name("simulator.py")
    releases = (
        Release("2.5.0", PYTHON, ("rknn-toolkit2==2.5.0", "onnx==1.18.0", "onnxruntime<1.27", *PINS), LEFT_OUT),
        Release("2.3.2", PYTHON, ("rknn-toolkit2==2.3.2", "onnx==1.16.1", "onnxruntime==1.18.1", *PINS), LEFT_OUT),
    )

    def memory_needed(self, weight_bytes: int, largest_tensor_bytes: int, samples: int) -> int:
        # It holds several copies of the weights, and, layer by layer, the activations of all samples at once.
        calibrating = 4 * weight_bytes + 1.5 * samples * largest_tensor_bytes
        return int(450e6 + max(6.5 * weight_bytes, calibrating))

    def compile(self, task: Task) -> Compiled:
        adapted = zero_copy.adapt(states.adapt(task))
        if task.is_prequantized:
            adapted = replace(adapted, graph=move_zero_points(adapted.graph, _off_centre))
        if adapted is not task:
            rkpatch.save((task := adapted).graph, task.model)
        request, disabled = _request(task), task.log.with_name("disabled_rules")
        if request["dataset"] and task.precision in QUANTIZED_DTYPES:  # the hybrid steps fail on weights alone
            request["edits"] = calibration_edits(task)
            is_large = task.model.stat().st_size > LARGE_MODEL and not (task.raised or task.clipping)
            request["builds_apart"] = is_large or len(task.variants) > 1  # they make no dynamic model
        for _ in range(MAX_RETRIES):
            rules = disabled.read_text().split() if disabled.exists() else []  # kept for later attempts
            if rules:
                request["config"]["disable_rules"] = [*task.settings.get("disable_rules", []), *rules]
            request["output"].unlink(missing_ok=True)
            ended = run_task(DRIVER, task, request, log_parser.phase, greeting="rknn-toolkit2 version")
            faulty = [rule for rule in re.findall(FAULTY_RULE, ended.log, re.VERBOSE) if rule not in rules]
            if ended.status != 1 or not faulty:
                break
            disabled.write_text(" ".join([*rules, faulty[0]]))
        _check_settings(ended)
        compiled = _read(ended, task)
        compiled.settings, compiled.workarounds = request["config"], {"disable_rules": rules} if rules else {}
        if compiled.file:
            compiled.warnings = unknown_errors(ended.log, log_parser.ERROR_LINE, task.diagnoses)
        if request["edits"]:
            compiled.source = [task.folder / name for name in (CALIBRATED if len(task.variants) == 1 else [RANGES])]
        if compiled.file:
            compiled.tensors = tensors.describe(task, log_parser.read_tensors(ended.log))
            compiled.problems += zero_copy.problems(task, compiled.tensors)
        compiled.facts = {
            "min_runtime_version": task.toolchain.version,
            "npu_cores": task.target.settings.get("cores", 1),
            "batch_size": request["batch_size"] or 1,
            "calibrated": bool(request["dataset"]),
        }
        compiled.notes = [
            f"the compiler's optimiser crashed in its rule {rule}, so that rule is disabled" for rule in rules
        ]
        return compiled

    def compile_each(self, tasks: Sequence[Task]) -> list[Compiled]:
        return list(map(_read, run_each(DRIVER, tasks, list(map(_request, tasks))), tasks))


def _off_centre(zero: np.ndarray) -> np.ndarray:
    """The toolkit takes a zero point in the middle for symmetric quantization, and changes the scale by 128/127."""
    return zero - (zero == (0 if zero.dtype == np.int8 else 128)).astype(zero.dtype)


def _read(ended: Exit, task: Task) -> Compiled:
    file = task.folder / "model.rknn"
    compiled = Compiled(file if file.exists() else None, peak_bytes=ended.peak_bytes)
    # Its return codes say little: a file that no board can run is written with a 0.
    compiled.problems = problems_in(ended, task, has_failed=bool(ended.status) and not file.exists())
    if not ended.status:
        compiled.results = task.results
    elif file.exists():
        cause = f"the simulator failed, so the file cannot be checked: {last_error(ended.log)}"
        compiled.problems.append(ended.problem or Problem(cause, status="wrong", is_local=True))
    names = names_of(task.graph)
    layers = log_parser.read_layers(ended.log)
    compiled.layers = [replace(layer, name=node_behind(layer.name, names)) for layer in layers]
    for layer in compiled.layers:
        if layer.device == "cpu" and not task.target.runs_on_cpu(layer.op):
            cause = f"{layer.op} falls back to the CPU, where {task.target.name}'s runtime has no kernel for it"
            compiled.problems.append(Problem(cause, WRITE_A_RULE, layer.name, is_local=True))
    compiled.runtime_memory = log_parser.read_memory(ended.log)
    compiled.remedies = [{"disable_rules": [rule]} for rule in log_parser.applied_rules(ended.log)]
    if (analysis := task.folder / "analysis" / "error_analysis.txt").exists():
        compiled.layer_errors = log_parser.read_errors(analysis.read_text(errors="replace"), task.graph)
    return compiled


def _request(task: Task) -> dict[str, Any]:
    config.check_settings(task)
    largest = max(task.variants, key=lambda variant: sum(math.prod(feed.shape) for feed in variant.feeds))
    settings: dict[str, Any] = {"target_platform": config.platform(task), **config.normalization(largest)}
    if len(task.variants) > 1:
        settings["dynamic_input"] = [[feed.shape for feed in variant.feeds] for variant in task.variants]
    dataset = None
    if task.is_prequantized:
        settings["optimization_level"] = 2  # the third changes the model's own scales
    elif is_quantized(task.precision):
        if not largest.calibration:
            raise UsageError(
                "A dynamic model is calibrated at its largest shapes. Add samples of those to the dataset."
            )
        settings["quantized_dtype"] = QUANTIZED_DTYPES.get(task.precision, task.precision)
        settings["quantized_algorithm"] = task.algorithm or "normal"
        dataset = task.folder / "dataset.txt"
        lines = (" ".join(str(path.relative_to(task.folder)) for path in sample) for sample in largest.calibration)
        dataset.write_text("\n".join(lines) + "\n")
    return {
        "model": task.model.name,
        "output": task.folder / "model.rknn",
        "config": settings | {key: value for key, value in task.settings.items() if key != config.BATCH_SIZE},
        "batch_size": size if (size := config.batch_size(task)) > 1 else None,
        "dataset": dataset and dataset.name,
        "analysis": task.measures_layers and len(task.variants) == 1 and "analysis",
        "edits": None,
        "feedback": task.feedback,
        "transposed": [index for index, y in enumerate(task.graph.outputs) if y.name in states.transposed(task)],
        "trials": [
            {"inputs": sample, "result": path}
            for variant, paths in zip(task.variants, task.results)
            for sample, path in zip(variant.trials, paths)
        ],
    }


def _check_settings(ended: Exit) -> None:
    """Raise for a failure that is not the model's."""
    if unknown := re.search(r"^rkpatch: unknown setting (.*?); known: (.*)", ended.log, re.MULTILINE):
        raise UsageError(f"The toolkit has no setting {unknown[1]}{suggest(unknown[1], unknown[2].split())}.")
    if changed := re.search(r"The (\w+ shape of .*? is changed from .*?) in rknn model", ended.log):
        raise UsageError(
            f"With these settings the {changed[1]}, which the simulator does not show. "
            "Leave remove_reshape out of --vendor-config, and cut the model with --outputs if you need that shape."
        )
    error = last_error(ended.log)
    if re.search(r"^E config:", ended.log, re.MULTILINE):
        raise UsageError(f"The toolkit refuses its settings: {error} Check --vendor-config and --precision.")
