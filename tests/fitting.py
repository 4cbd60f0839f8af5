"""Patch a few lines of ONNX text for a chip, and run the result on inputs that `apply` has not seen."""

import numpy as np

import rkpatch
from graphs.formulas import formula
from support import session


def patched(body, target="rk3399pro", **tensors):
    """What the patched model gives."""
    model, inputs = formula(body, 17, tensors)
    return session(rkpatch.apply(model, target=target).to_onnx()).run(None, inputs)[0]


def assert_fits(body, target="rk3399pro", **tensors):
    """The patched model gives the original's values, infinities too. Returns the report."""
    model, inputs = formula(body, 17, tensors)
    report = rkpatch.apply(model, target=target)
    (wanted,), (got,) = (session(each).run(None, inputs) for each in (model, report.to_onnx()))
    assert not report.dropped
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-6, equal_nan=False)
    return report
