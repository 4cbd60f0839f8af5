"""Ask rknn_source_judge.py, and read what it leaves."""

import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rkpatch_build import find_toolchains
from rkpatch_rknn.backend import Rknn2

ROW = re.compile(r"\] \d+ +(\w+) +(\w+) +[NC]PU .* \d+/\d+/(\d+) .*?(\d+) +\w*:(\S*)")


@dataclass
class Simulated:
    outputs: list  # for each sample, a list of arrays
    bytes: int
    seconds: float  # until the file was written
    layers: list  # of operator, type, cycles, kilobytes read, name

    @property
    def cost(self):
        """Roughly milliseconds on an RK3588: 1.4 for a million cycles, and 0.3 for each MB that other layers read."""
        return sum(1.4e-6 * int(cycles) + 3e-4 * int(kb) * (op[:4] != "Conv") for op, _, cycles, kb, _ in self.layers)


def simulate(samples, **request):
    """Each sample is a list of raw inputs, with pictures as NCHW."""
    with tempfile.TemporaryDirectory() as name:
        folder, paths = Path(name), []
        for number, inputs in enumerate(samples):
            paths.append(folder / f"{number}.npz")
            np.savez(paths[-1], *inputs)
        (folder / "request.json").write_text(json.dumps({"samples": paths, **request}, default=str))
        command = [find_toolchains(Rknn2())[0].python, Path(__file__).with_name("rknn_source_judge.py"), "request.json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        assert not done.returncode, done.stdout[-2000:] + done.stderr[-2000:]
        rows = ROW.findall(done.stdout.rpartition("Network Layer Information")[2])
        return Simulated(
            [list(np.load(folder / f"{number}.out.npz").values()) for number in range(len(paths))],
            (folder / "judged.rknn").stat().st_size,
            float((folder / "seconds").read_text()),
            [row for row in rows if not row[0].endswith("putOperator")],
        )
