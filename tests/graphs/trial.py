"""Put a random network through `apply`, and check the result with ONNX Runtime alone."""

from typing import NamedTuple

import numpy as np
import onnx

import rkpatch
from graphs.grown import ALL_LAYERS, as_exported, grow
from graphs.reference import Reference
from graphs.samples import samples
from support import session

TARGETS = sorted({target.name for target in rkpatch.Registry().targets})
BATCHED = {"vim3", "rk3399pro", "rk1808", "rv1109", "rv1126"}
INEXACT = {"tolerance": 2e-2, "shake": 2**-10}  # where the report owns to an error of float16's size


class Outcome(NamedTuple):
    """`declined` is status 1 for unsupported operators; `wrong` is a bad model with status 0; `faulty` is the rest."""

    status: str
    cause: str = ""
    unsupported: str = ""  # the operators


def trial(seed, target, layers=ALL_LAYERS, repeat=True):
    """With `repeat`, also check that a second run gives the same bytes, and that applying twice changes nothing."""
    model = grow(seed, layers)
    given = as_exported(model, seed)
    options = {"target": target, "input_shape": _ambiguous_shapes(model, given)}
    try:
        report = rkpatch.apply(given, **options)
    except rkpatch.Unfit as failure:
        return _refusal(failure.report)
    patched = report.to_onnx()
    reference = Reference(model, **INEXACT if any(rewrite.inexact for rewrite in report.rewrites) else {})
    if fault := next(faults(reference, patched, samples(model, seed), target in BATCHED), None):
        return Outcome("wrong", fault)
    if report.dropped:
        return Outcome("faulty", str(report.dropped))
    if repeat and rkpatch.apply(given, **options).to_onnx() != patched:
        return Outcome("faulty", "other bytes on a second run")
    if repeat and rkpatch.apply(patched, target=target).to_onnx() != patched:
        return Outcome("faulty", "applying twice changes more")
    return Outcome("right")


def _ambiguous_shapes(model, given):
    """In [?, 1, C] the open axis may be a length, so rkpatch asks."""
    shapes = ([dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in model.graph.input)
    return {x.name: shape for x, shape in zip(given.graph.input, shapes) if len(shape) == 3 and shape[:2] == [1, 1]}


def _refusal(report):
    blockers = [obstacle for obstacle in report.obstacles if obstacle.blocks]
    if report.dropped or report.verification.status == "failed" or not blockers:
        return Outcome("faulty", f"{report.verdict} {report.dropped or report.verification.detail}")
    cause = "; ".join(dict.fromkeys(obstacle.why for obstacle in blockers))
    return Outcome("declined", cause, " ".join(sorted({obstacle.op for obstacle in blockers})))


def faults(reference, patched, named_samples, is_batched=False):
    """Each way in which `patched` is not the reference's network."""
    onnx.checker.check_model(patched, full_check=True)
    names = [value.name for value in patched.graph.output]
    inputs = {value.name for value in reference.model.graph.input}
    declared = [value.name for value in reference.model.graph.output]
    if names not in (declared, [f"{name}_out" if name in inputs else name for name in declared]):  # as documented
        yield f"its outputs are {names}"
        return
    runner = session(patched, optimize=False)
    expectations = {kind: reference.expect(sample) for kind, sample in named_samples.items()}
    for kind, expectation in expectations.items():
        for index, got in enumerate(_run(runner, expectation.sample)):
            if fault := expectation.fault(index, got):
                yield f"{kind}: {names[index]} has {fault}"
    if is_batched:
        batch = list(expectations.values())[:3]
        stacked = {name: np.concatenate([each.sample[name] for each in batch]) for name in batch[0].sample}
        for index, got in enumerate(_run(session(_without_shapes(patched), optimize=False), stacked)):
            splits = [np.split(got, len(batch), axis) for axis, size in enumerate(got.shape) if size % len(batch) == 0]
            constant = [got] * len(batch)  # if no input reaches it
            if all(any(each.fault(index, part) for each, part in zip(batch, parts)) for parts in [*splits, constant]):
                yield f"a batch: {names[index]} has other values"


def _run(runner, sample):
    return runner.run(None, {item.name: sample[item.name] for item in runner.get_inputs()})


def _without_shapes(model):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.ClearField("shape")
    return model
