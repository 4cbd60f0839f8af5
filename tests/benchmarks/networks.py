"""Put random networks through `apply`, for each target in turn, and count the right, the declined and the wrong."""

import argparse
import functools
import multiprocessing
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import rkpatch
from graphs.trial import TARGETS, Outcome, trial

STATUSES = ("right", "declined", "wrong", "faulty")
shared_registry = functools.cache(rkpatch.Registry)  # the profiles are read once in each process


def judge(seed, targets):
    turn, place = divmod(seed, len(targets))
    try:
        with shared_registry().in_use():
            outcome = trial(seed, targets[place], repeat=turn % 10 == 0)
    except Exception as error:
        outcome = Outcome("faulty", repr(error))
    return seed, targets[place], outcome


def print_table(counts, targets):
    rows = {target: [counts[target, status] for status in STATUSES] for target in targets}
    for name, cells in {"": STATUSES, **rows, "all": map(sum, zip(*rows.values()))}.items():
        print(f"{name:10}", *(f"{cell:>9}" for cell in cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--jobs", type=int, default=1, help="how many processes share the work")
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    arguments = parser.parse_args()
    targets, counts = arguments.target or TARGETS, Counter()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    with multiprocessing.get_context("spawn").Pool(arguments.jobs) as pool:
        for seed, target, outcome in pool.imap(functools.partial(judge, targets=targets), seeds):
            counts[target, outcome.status] += 1
            if outcome.status != "right":
                print(f"{seed} {target} {outcome.status}: {outcome.cause[:300]}", flush=True)
    print_table(counts, targets)
    return any(status in ("wrong", "faulty") for _, status in counts)


if __name__ == "__main__":
    sys.exit(main())
