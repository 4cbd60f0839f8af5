"""Put random networks of real sizes through `apply` and Rockchip's compiler: how many of those that fit are ready?

    python tests/benchmarks/real_networks.py CHIP FIRST_SEED COUNT [--keep FOLDER]

It needs `rkpatch toolchain install rknn2`. The RV1106 is patched and compiled for int8, other chips for float16.
"""

import argparse
import functools
import multiprocessing
import os
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).parent.parent))

import rkpatch
from graphs.real_sizes import grow
from judging import compile_all, read_judgement
from rkpatch_build import find_toolchains
from rkpatch_rknn.backend import Rknn2
from support import random_feeds, session

SECONDS = 25  # for `apply`, and for the compiler
LOT = 10  # networks for one start of the compiler
shared_registry = functools.cache(rkpatch.Registry)  # the profiles are read once in each process


def judge(seeds, chip, folder):
    verdicts, expected = {}, {}
    os.environ["JUDGE_SECONDS"] = str(SECONDS)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for seed in seeds:
        model, path = grow(seed), folder / f"{seed}.onnx"
        onnx.save(model, path.with_suffix(".original.onnx"))
        signal.alarm(SECONDS)
        try:
            with shared_registry().in_use():
                rkpatch.apply(model, path, target=chip, precision="int8" if chip == "rv1106" else None)
        except rkpatch.Unfit as failure:
            verdicts[seed] = "declined", "; ".join(item.why for item in failure.report.obstacles if item.blocks)
            continue
        except KeyboardInterrupt:
            verdicts[seed] = "slow", f"apply took more than {SECONDS} s"
            continue
        finally:
            signal.alarm(0)
        feeds = random_feeds(model)
        np.savez(path.with_suffix(".npz"), *feeds.values())
        expected[path] = session(model).run(None, feeds)
    if expected:
        compile_all(find_toolchains(Rknn2())[0].python, chip, list(expected))
    for path, outputs in expected.items():
        judgement = read_judgement(path, outputs, chip=chip)
        verdicts[int(path.stem)] = judgement.verdict, ", ".join(judgement.cpu_layers)
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chip")
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--keep", type=Path, help="a folder for the models and their logs")
    parser.add_argument("--jobs", type=int, default=2, help="how many processes share the work")
    arguments, counts = parser.parse_args(), Counter()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    with tempfile.TemporaryDirectory() as scratch, multiprocessing.get_context("spawn").Pool(arguments.jobs) as pool:
        (folder := (arguments.keep or Path(scratch)).absolute()).mkdir(exist_ok=True)
        lots = [seeds[start : start + LOT] for start in range(0, len(seeds), LOT)]
        for verdicts in pool.imap(functools.partial(judge, chip=arguments.chip, folder=folder), lots):
            for seed, (verdict, detail) in sorted(verdicts.items()):
                counts[verdict] += 1
                if verdict != "ready":
                    print(f"{seed} {verdict}: {detail[:200]}", flush=True)
    fit = counts.total() - counts["declined"] - counts["slow"]
    print(f"{dict(counts)}; {counts['ready']} of the {fit} that fit are ready: {counts['ready'] / max(fit, 1):.1%}")


if __name__ == "__main__":
    main()
