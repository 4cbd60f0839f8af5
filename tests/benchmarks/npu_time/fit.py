"""Fit the rates of the time estimate to Rockchip's published frame rates, and measure its error.

    uv run tests/benchmarks/zoo_timed.py FOLDER; uv run tests/benchmarks/zoo.py FOLDER ppocr_v4_det ppocr_v4_rec
    python tests/benchmarks/npu_time/fit.py FOLDER [CHIP ...]

It prints each chip's lines for `plugins/rkpatch_rknn/chips/`, and each network's error when the fit leaves it out.
The compiler's logs are kept in FOLDER/CHIP. It needs `rkpatch toolchain install rknn2`.
"""

import csv
import itertools
import json
import os
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent.parent))

import rkpatch
from judging import compile_all
from rkpatch_build import clean_log, find_toolchains
from rkpatch_rknn.backend import Rknn2
from rkpatch_rknn.log_parser import read_layers
from rkpatch_timing import Work, work_of_layer

CHIPS = ("rk3588", "rk3568", "rk3562", "rk3576")
# Microseconds and elements of five CPU layers on boards, from figures 8-3 and 8-5 of Rockchip's RKNN SDK User Guide 2.3.2.
# Their median is the rate on a chip where fewer than FEWEST of the networks have CPU layers to speak of.
CPU_LAYERS = ((7441, 83 * 60 * 80), (7389, 83 * 60 * 80), (6677, 3 * 300 * 300), (4684, 24 * 150 * 150), (16159, 192 * 38 * 38))  # fmt: skip
CPU_RATE = np.median([1000 * time / elements for time, elements in CPU_LAYERS])
FEWEST = 3  # networks with a kind of work, from which its rate is fitted


def published():
    lines = Path(__file__).with_name("board_fps.tsv").read_text().splitlines()
    return list(csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t"))


def work_of(row, chip, folder):
    source, patched = folder / f"{row['model']}.onnx", folder / chip / f"{row['model']}.onnx"
    if not patched.with_suffix(".seconds").exists():
        (spec,), shape = json.loads(source.with_suffix(".json").read_text())["inputs"], json.loads(f"[{row['input']}]")
        patched.parent.mkdir(exist_ok=True)
        options = {"precision": row["precision"], "skip": ["speed", "split_mixed_outputs"]}
        rkpatch.apply(source, patched, target=chip, input_shape={spec["name"]: shape}, **options)
        np.savez(patched.with_suffix(".npz"), np.random.default_rng(0).uniform(*spec["range"], shape).astype("f"))
        os.environ["JUDGE_INT8"] = "1" if row["precision"] == "int8" else ""
        compile_all(find_toolchains(Rknn2())[0].python, chip, [patched])
    return Work.total(map(work_of_layer, read_layers(clean_log(patched.with_suffix(".log").read_bytes()))))


def fit(work, nanoseconds):
    """The rates with the least squared relative error, none of them negative."""
    shares, given = work / nanoseconds[:, None], np.zeros(work.shape[1])
    if (shares[:, -1] * CPU_RATE > 0.01).sum() < FEWEST:
        given[-1] = CPU_RATE
    free = [term for term in range(len(given)) if not given[term] and np.count_nonzero(shares[:, term]) >= FEWEST]
    solutions = []
    for terms in (list(each) for count in range(len(free)) for each in itertools.combinations(free, count + 1)):
        rates, scale = given.copy(), shares[:, terms].max(0)
        rates[terms] = np.linalg.lstsq(shares[:, terms] / scale, 1 - shares @ given)[0] / scale
        solutions += [rates] if rates.min() >= 0 else []
    return min(solutions, key=lambda rates: np.square(shares @ rates - 1).sum())


def main(folder, *chips):
    rows = published()
    for chip in chips or CHIPS:
        work = np.array([work_of(row, chip, Path(folder).absolute()) for row in rows], float)
        times = np.array([1e9 / float(row[chip]) for row in rows])
        errors = [
            work[out] @ fit(np.delete(work, out, 0), np.delete(times, out)) / times[out] - 1 for out in range(len(rows))
        ]
        rates = ", ".join(f"{name} = {float(f'{rate:.3g}')}" for name, rate in zip(Work._fields, fit(work, times)))
        print(f"\n# {chip}: the median error is {np.median(np.abs(errors)):.0%}")
        print("# " + ", ".join(f"{row['model']} {error:+.0%}" for row, error in zip(rows, errors)))
        print(f"nanoseconds = {{ {rates} }}\nerror = {np.ceil(100 * np.abs(errors).max()) / 100}")


if __name__ == "__main__":
    main(*sys.argv[1:])
