"""The judge of the random networks must be strict, and fair."""

import numpy as np
import pytest

from graphs.edge_layers import ATTENTION
from graphs.grown import grow
from graphs.reference import Reference
from graphs.samples import samples
from graphs.trial import faults
from rkpatch.testing import make_model

NUMBERS = {"zero": 0.0, "k": 41.0, "inverse": 1 / 41, "tenth": 0.1, "below_ten": np.nextafter(np.float32(10), 0)}


def faults_of(original, patched):
    original, patched = (
        make_model(f"(float[1,8,8] x) => (float[1,8,8] y) {{ {body} }}", **NUMBERS) for body in (original, patched)
    )
    return {fault.partition(":")[0] for fault in faults(Reference(original), patched, samples(original, 0))}


def test_a_flipped_step_on_whole_numbers_is_wrong():
    assert faults_of("q = Div(x, k) y = Floor(q)", "q = Mul(x, inverse) y = Floor(q)") == {"large whole numbers"}


def test_a_step_that_rounding_decides_may_flip():
    assert not faults_of("q = Div(x, tenth) y = Floor(q)", "q = Mul(x, below_ten) y = Floor(q)")


def test_a_dropped_guard_is_wrong():
    assert "zeros" in faults_of("q = Div(x, x) c = Equal(x, zero) y = Where(c, zero, q)", "y = Div(x, x)")


@pytest.mark.parametrize(
    ("weights", "is_right"),
    [([[0.5, 0.5], [0.25, 0.75]], True), ([[0.5, 0.5], [np.nan, 0]], False), ([[0.6, 0.4], [0, 0]], False)],
)
def test_only_a_row_that_is_masked_whole_may_change_and_it_must_stay_finite(weights, is_right):
    text = "(float[2,2] x) => (float[2,2] y) { p = Softmax(x) n = IsNaN(p) y = Where(n, zero, p) }"
    model = make_model(text, zero=0.0)
    model.graph.node[0].doc_string = ATTENTION
    expectation = Reference(model).expect({"x": np.float32([[1, 1], [-np.inf, -np.inf]])})
    assert (expectation.fault(0, np.float32(weights)) is None) == is_right


def test_shaking_excuses_little():
    """Outputs that are off by 1% are found on nearly every sample."""
    found = []
    for seed in range(10):
        reference = Reference(model := grow(seed))
        for expectation in map(reference.expect, samples(model, seed).values()):
            if np.abs(output := expectation.outputs[0]).max() > 0.01:
                found.append(expectation.fault(0, output * np.float32(1.01)) is not None)
    assert np.mean(found) > 0.9
