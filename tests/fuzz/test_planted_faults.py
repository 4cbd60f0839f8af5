import subprocess
import sys

import pytest

import rkpatch
from benchmarks.faults.planting import faulty_code
from benchmarks.faults.table import FAULTS, Fault
from support import ROOT

RULES = {rule.name: rule for rule in rkpatch.Registry().rules}
QUICK = ["leaky_relu", "hard_swish", "sign", "softplus", "one_cast"]  # one of most kinds


def test_each_of_the_fifty_faults_fits_its_rule():
    changes = [faulty_code(fault, RULES[fault.rule]) for faults in FAULTS.values() for fault in faults]
    assert len(changes) == 50


def test_a_fragment_that_no_longer_matches_is_an_error():
    with pytest.raises(LookupError, match="0 times"):
        faulty_code(Fault("relu", "op.Min", "op.Max"), RULES["relu"])


def test_apply_catches_a_few_faults():
    """In a process of its own, since the script runs pytest to record the rules' test models."""
    script = ROOT / "tests" / "benchmarks" / "planted_faults.py"
    run = subprocess.run([sys.executable, script, *QUICK], capture_output=True, text=True, check=False)
    assert run.stdout.endswith(f"{len(QUICK)} of {len(QUICK)} caught\n"), run.stdout + run.stderr
