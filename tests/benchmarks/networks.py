"""Put random networks through `apply`, for each target in turn: python tests/benchmarks/networks.py FIRST_SEED COUNT"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import rkpatch
from graphs.trial import TARGETS, trial

if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    outcomes = Counter()
    for seed in range(first, first + count):
        target = TARGETS[seed % len(TARGETS)]
        try:
            trial(seed, target)
            outcome = "right"
        except rkpatch.Unfit as failure:
            outcome = "declined: " + "; ".join(item.why for item in failure.report.obstacles if item.blocks)
        except Exception as error:
            outcome = f"fault: {error!r}"
        if outcome != "right":
            print(seed, target, outcome[:300], flush=True)
        outcomes[outcome.partition(":")[0]] += 1
    print(dict(outcomes))
    sys.exit("fault" in outcomes)
