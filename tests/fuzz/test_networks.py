"""To write declined_networks.json anew: PYTHONPATH=tests python tests/fuzz/test_networks.py"""

import json
from pathlib import Path

import pytest

from graphs.layers import LAYERS
from graphs.trial import TARGETS, Outcome, trial

# Each target gets four seeds of its own. One that is not named here comes last, so that the others keep theirs.
NAMED = "onnx rk1808 rk3399pro rk3562 rk3566 rk3568 rk3576 rk3588 rv1103 rv1106 rv1109 rv1126 rv1126b vim3"
ORDER = dict.fromkeys([*NAMED.split(), *TARGETS])
CASES = [(4 * index + offset, target) for index, target in enumerate(ORDER) for offset in range(4)]

# For each declined network, the operators that the chip lacks and that no rule can replace there.
DECLINED = Path(__file__).with_name("declined_networks.json")


@pytest.mark.parametrize(("seed", "target"), CASES)
def test_a_random_network_is_right_or_declined_for_its_unsupported_operators(seed, target):
    unsupported = json.loads(DECLINED.read_text()).get(f"{seed} {target}", "")
    outcome = trial(seed, target)
    assert outcome.status == ("declined" if unsupported else "right"), outcome.cause
    assert outcome.unsupported == unsupported


@pytest.mark.parametrize(
    ("seed", "target"), [(13, "rv1126"), (100, "vim3"), (130, "rk3568"), (221, "rk1808"), (2060, "vim3")]
)
def test_networks_that_need_care(seed, target):
    """They have layout operators that cancel only for one sample, a Softmax with very many possible rewrites,
    a Resize with no exact scale, and a pool whose output size is easy to miscount.
    """
    assert trial(seed, target, LAYERS) == Outcome("right")


@pytest.mark.parametrize(("seed", "target"), [(1685, "rk3568"), (1938, "rk3576")])
def test_an_input_that_a_network_is_not_meant_for_refutes_nothing(seed, target):
    """These are a mask of 0 and 1 with its sign turned, and an infinity that reaches a sum."""
    assert trial(seed, target) == Outcome("right")


if __name__ == "__main__":
    outcomes = {f"{seed} {target}": trial(seed, target, repeat=False) for seed, target in CASES}
    table = {case: outcome.unsupported for case, outcome in outcomes.items() if outcome.status == "declined"}
    DECLINED.write_text(json.dumps(table, indent=2) + "\n")
    for case, outcome in outcomes.items():
        if outcome.status in ("wrong", "faulty"):
            print(case, outcome.status, outcome.cause)
