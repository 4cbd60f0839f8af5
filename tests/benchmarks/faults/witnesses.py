"""Inputs on which a fault makes a wrong model. rkpatch only builds the models here: ONNX Runtime judges them."""

from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import rkpatch
from graphs.samples import SAMPLES, noise
from rkpatch import testing
from rkpatch.verify.replacement import Verdict, Verifier
from support import session

TOLERANCE = 1e-3  # of an output's largest value, beyond the error of the healthy rule
FLOATS = {kind: data for kind, (data, _) in SAMPLES.items() if kind == "noise" or data is not noise} | {
    "very loud": lambda rng, shape: noise(rng, shape) * 1e6,
    "masked": lambda rng, shape: np.where(rng.random(shape) < 0.6, -np.inf, noise(rng, shape)),
}


class Witness(NamedTuple):
    kind: str
    sample: dict[str, Any]
    wanted: list[np.ndarray]
    allowed: float

    def refutes(self, run):
        return error(run(self.sample), self.wanted) > self.allowed


def unverified(rule, case):
    """What the rule makes of the model if nothing checks it, or None if it does not fire."""
    with mock.patch.object(Verifier, "verify", return_value=Verdict(0.0)):
        graph, engine, _ = testing._force(rule, case.model, case.opset, case.inputs)
    return rkpatch.to_model(graph) if any(rule.name in rewrite.rules for rewrite in engine.rewrites) else None


def possible_witnesses(case, healthy):
    """The inputs that the original takes, and on which the healthy rule's model, if it makes one, is right."""
    original, rewritten = runner(case.model), runner(healthy or case.model)
    for kind, sample in _samples(case):
        if (wanted := original(sample)) is not None and (own := error(rewritten(sample), wanted)) < 0.05:
            yield Witness(kind, sample, wanted, TOLERANCE + 4 * own)


def runner(model):
    """A function from a sample to the outputs, or to None if the model refuses the sample."""
    names = {item.name for item in model.graph.input}
    try:
        evaluate = session(model, optimize=False).run
    except Exception:  # an operator that ONNX Runtime lacks

        def evaluate(*arguments):
            return ReferenceEvaluator(model).run(*arguments)

    def run(sample):
        try:
            return evaluate(None, {name: array for name, array in sample.items() if name in names})
        except Exception:
            return None

    return run


def error(outputs, wanted):
    return np.inf if outputs is None else max(map(_error, outputs, wanted))


def _error(got, wanted):
    """As a share of the largest value. Integers must be equal, and so must infinities; the original's NaNs are free."""
    if got.shape != wanted.shape or wanted.dtype.kind != "f":
        return 0 if np.array_equal(got, wanted) else np.inf
    got, wanted, is_finite = got.astype(float), wanted.astype(float), np.isfinite(wanted)
    gaps = np.where((got == wanted) | np.isnan(wanted), 0, np.abs(got - wanted))
    return np.where(np.isnan(gaps), np.inf, gaps).max(initial=0) / (np.abs(wanted[is_finite]).max(initial=0) + 1e-3)


def _samples(case):
    """The test's own inputs, then others for the floats, then large numbers for the integers that it left open."""
    rng, weights = np.random.default_rng(0), {item.name for item in case.model.graph.initializer}
    own = {}
    for item in (item for item in case.model.graph.input if item.name not in weights):
        tensor = item.type.tensor_type
        shape, dtype = (
            [dim.dim_value for dim in tensor.shape.dim],
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type),
        )
        made_up = noise(rng, shape) if dtype.kind == "f" else rng.integers(0, 2 if dtype.kind == "b" else 4, shape)
        own[item.name] = np.asarray(case.inputs.get(item.name, made_up)).astype(dtype)
    yield "the test's input", own
    floats = {name: array for name, array in own.items() if array.dtype.kind == "f"}
    for kind, data in FLOATS.items() if floats else ():
        yield (
            kind,
            own
            | {name: np.asarray(data(rng, x.shape or (1,)), x.dtype).reshape(x.shape) for name, x in floats.items()},
        )
    open_integers = {name: x for name, x in own.items() if x.dtype == np.int64 and name not in case.inputs}
    if open_integers:
        yield "large integers", own | {name: x + 2**30 for name, x in open_integers.items()}
