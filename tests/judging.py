"""Put models to Rockchip's compiler, with its default settings, by way of rknn_judge.py."""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

LAYER = re.compile(r"\] \d+\s+(\S+)\s+\S+\s+(NPU|CPU)\s.*?\s\d+/\d+/(\d+)\s")
FAULT = re.compile(r"No lowering found|^E RKNN.*(REGTASK|(only|not) support)", re.MULTILINE)
# What Rockchip lists as the CPU operators of that chip's runtime.
RV1106_CPU = {"Concat", "DataConvert", "exDataConvert", "Div", "exLayerNorm", "Exp", "Gather", "ReduceL2", "ReduceMax", "Reshape", "ScatterND", "Softmax"}  # fmt: skip


@dataclass
class Judgement:
    verdict: str  # ready: it builds, its log names no fault, and the simulator is within 5% of the original
    seconds: float = 0
    size: int = 0
    cycles: int = 0
    cpu_layers: dict = field(default_factory=dict)

    @property
    def is_ready(self):
        return self.verdict == "ready"


def compile_all(python, chip, paths):
    """Beside each model lies a .npz with its inputs in order."""
    script = Path(__file__).with_name("rknn_judge.py")
    subprocess.run([python, script, chip, *paths], check=True, cwd=paths[0].parent)


def read_judgement(path, expected, rows_are_ranked=False, chip="rk3588"):
    """On the RV1106 the values are not judged, and each CPU layer must be one that its runtime has."""
    log, seconds = path.with_suffix(".log").read_text(errors="replace"), float(path.with_suffix(".seconds").read_text())
    if not path.with_suffix(".rknn").exists():
        return Judgement("fails", seconds)
    layers = [row for row in LAYER.findall(log) if not row[0].endswith("putOperator")]
    results = path.with_suffix(".out.npz")
    got = list(np.load(results).values()) if results.exists() else []
    is_close = len(got) == len(expected) and all(_is_close(*pair, rows_are_ranked) for pair in zip(got, expected))
    on_cpu = Counter(op for op, device, _ in layers if device == "CPU")
    is_unrunnable = FAULT.search(log) or (chip == "rv1106" and on_cpu.keys() - RV1106_CPU)
    return Judgement(
        "unrunnable" if is_unrunnable else "ready" if is_close or chip == "rv1106" else "wrong",
        seconds,
        path.with_suffix(".rknn").stat().st_size,
        sum(int(cycles) for _, _, cycles in layers),
        dict(on_cpu),
    )


def _is_close(got, wanted, rows_are_ranked):
    if got.size != wanted.size:
        return False
    got, wanted = got.reshape(wanted.shape).astype(float), wanted.astype(float)
    if rows_are_ranked:  # rounding reorders near-ties among a detector's rows
        got, wanted = np.sort(got, -2), np.sort(wanted, -2)
    return np.linalg.norm(got - wanted) <= 0.05 * max(np.linalg.norm(wanted), 1e-3, 1e-4 * wanted.size**0.5)
