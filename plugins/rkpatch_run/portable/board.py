"""The runtime of a Rockchip board, and the test of that board."""

from __future__ import annotations

import json
import re
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rkpatch_run.portable.runner import RunError, Runner

MODEL = "model.rknn"
HERE = Path(__file__).parent
ALLOWED_ERROR = 0.05  # from the simulator, which does not round exactly as the NPU does
TIMED_RUNS = 10


class Npu:
    """All the calls to rknn-toolkit-lite2."""

    def __init__(self, file: Path, core_mask: int) -> None:
        from rknnlite.api import RKNNLite

        self.lite = RKNNLite()
        if self.lite.load_rknn(str(file)) or self.lite.init_runtime(core_mask=core_mask):
            raise RunError(f"The runtime cannot load {file}. Its own message is above; `rkpatch explain` reads it.")

    def __call__(self, inputs: list[np.ndarray]) -> Sequence[np.ndarray]:
        outputs: Sequence[np.ndarray] | None = self.lite.inference(inputs=inputs)
        if outputs is None:
            raise RunError("The runtime failed. Its own message is above; `rkpatch explain` reads it.")
        return outputs

    def version(self) -> str:
        return "".join(re.findall(r"API:\s*(\d+(?:\.\d+)+)", self.lite.get_sdk_version() or "")[:1])

    def close(self) -> None:
        self.lite.release()


class Session(Runner):
    """The model on this board's NPU. `core_mask` has a bit for each core to use; with 0 the runtime chooses one."""

    def __init__(self, path: str | Path = HERE / MODEL, core_mask: int = 0) -> None:
        self.core_mask = core_mask
        super().__init__(path)

    def open(self, file: Path) -> tuple[Mapping[str, Any], Npu]:
        return json.loads(file.with_name(file.name + ".json").read_bytes()), Npu(file, self.core_mask)


def stored(name: str, number: int) -> dict[str, np.ndarray]:
    file = HERE / "test" / f"{name}_{number}.npz"
    return dict(np.load(file)) if file.exists() else {}


def error_of(got: Mapping[str, np.ndarray], wanted: Mapping[str, np.ndarray]) -> float:
    """That of the worst output, as a share of its norm."""
    errors = []
    for name, expected in wanted.items():
        if got[name].shape != expected.shape:
            return np.inf
        known = np.isfinite(expected)
        found, expected = got[name][known].astype(np.float64), expected[known].astype(np.float64)
        errors.append(np.linalg.norm(found - expected) / max(float(np.linalg.norm(expected)), 1e-6))
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def has_right_values(session: Session, number: int) -> bool:
    error = error_of(session.run(stored("inputs", number)), stored("outputs", number))
    print(f"sample {number}: the outputs are {error:.2%} from the simulator's")
    if stored("npu_inputs", number):  # the host's parts may draw random numbers, or flip at a threshold
        error = error_of(session.plans[number].network.run(stored("npu_inputs", number)), stored("npu_outputs", number))
        print(f"sample {number}: the NPU's part is {error:.2%} from the simulator's")
    return error <= ALLOWED_ERROR


def has_new_runtime(session: Session) -> bool:
    found, least = session.runtimes[0].version(), session.plans[0].network.manifest["min_runtime_version"]
    print(f"runtime: {found or 'of unknown version'}; the model needs {least} or later")
    return not found or [int(x) for x in found.split(".")] >= [int(x) for x in re.findall(r"\d+", least)[:3]]


def milliseconds(core_mask: int) -> float:
    feeds, times = stored("inputs", 0), []
    with Session(core_mask=core_mask) as session:
        for _ in range(TIMED_RUNS):
            start = time.perf_counter()
            session.run(feeds)
            times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def test_board() -> str:
    """What is wrong, if anything is."""
    with Session() as session:
        cores, is_new = session.plans[0].network.manifest["npu_cores"], has_new_runtime(session)
        results = [has_right_values(session, number) for number in range(len(session.plans))]
    for count in range(1, cores + 1):
        print(f"time with {count} of {cores} cores: {milliseconds(2**count - 1 if cores > 1 else 0):.1f} ms")
    if not is_new:
        return "The runtime is older than the toolkit. Update librknnrt.so, or build with its --toolkit-version."
    return "" if all(results) else f"The NPU is more than {ALLOWED_ERROR:.0%} from the simulator."


if __name__ == "__main__":
    try:
        fault = test_board()
    except ImportError as missing:
        fault = f"{missing}. Install rknn-toolkit-lite2, and onnxruntime for a model with parts for the host."
    except (RunError, OSError) as error:
        fault = str(error)
    print(f"FAILED: {fault}" if fault else "The board passes.")
    sys.exit(bool(fault))
