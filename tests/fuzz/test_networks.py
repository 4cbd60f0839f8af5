import pytest

import rkpatch
from graphs.trial import TARGETS, trial

# Each target gets four seeds of its own. One that is not named here comes last, so that the others keep theirs.
NAMED = "onnx rk1808 rk3399pro rk3562 rk3566 rk3568 rk3576 rk3588 rv1103 rv1106 rv1109 rv1126 rv1126b vim3"
ORDER = dict.fromkeys([*NAMED.split(), *TARGETS])
CASES = [(4 * index + offset, target) for index, target in enumerate(ORDER) for offset in range(4)]

# The operators that the chip lacks, and that no rule can replace in that network.
UNSUPPORTED = {
    (7, "rk1808"): {"Equal"},
    (8, "rk3399pro"): {"Greater", "Where"},
    (32, "rv1103"): {"And", "Floor", "Less"},
    (33, "rv1103"): {"Cast", "Floor", "GreaterOrEqual", "LogSoftmax"},
    (37, "rv1106"): {"Cos", "Pow"},
    (38, "rv1106"): {"LogSoftmax"},
    (44, "rv1126"): {"Where"},
    (47, "rv1126"): {"Where"},
}


@pytest.mark.parametrize(("seed", "target"), [case for case in CASES if case not in UNSUPPORTED])
def test_a_random_network_comes_out_right(seed, target):
    trial(seed, target)


@pytest.mark.parametrize(("seed", "target"), UNSUPPORTED)
def test_a_random_network_is_declined_only_for_its_unsupported_operators(seed, target):
    with pytest.raises(rkpatch.Unfit) as failure:
        trial(seed, target)
    assert {item.op for item in failure.value.report.obstacles if item.blocks} == UNSUPPORTED[seed, target]


@pytest.mark.parametrize(
    ("seed", "target"), [(13, "rv1126"), (100, "vim3"), (130, "rk3568"), (221, "rk1808"), (2060, "vim3")]
)
def test_networks_that_need_care(seed, target):
    """They have layout operators that cancel only for one sample, a Softmax with very many possible rewrites,
    a Resize with no exact scale, and a pool whose output size is easy to miscount.
    """
    trial(seed, target)
