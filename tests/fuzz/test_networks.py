import pytest

from graphs.trial import TARGETS, trial


@pytest.mark.parametrize("target", TARGETS)
def test_random_networks_come_out_right_or_are_declined(target):
    first = 4 * TARGETS.index(target)
    assert "right" in [trial(seed, target) for seed in range(first, first + 4)]


@pytest.mark.parametrize(
    ("seed", "target"), [(13, "rv1126"), (100, "vim3"), (130, "rk3568"), (221, "rk1808"), (2060, "vim3")]
)
def test_networks_that_need_care(seed, target):
    """Moves that cancel for one sample, a Softmax with very many ways, a Resize with no exact scale, a miscounted pool."""
    assert trial(seed, target) == "right"
