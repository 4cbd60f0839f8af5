"""Put a random network through `apply`, and check the result with ONNX Runtime alone."""

import numpy as np
import onnx

import rkpatch
from graphs.grown import as_exported, grow
from support import random_feeds, session

TARGETS = sorted({target.name for target in rkpatch.Registry().targets})
BATCHED = {"vim3", "rk3399pro", "rk1808", "rv1109", "rv1126"}


def trial(seed, target):
    """Assert that the patched network is right. Raises `Unfit` only if it has an unsupported operator."""
    model = grow(seed)
    given = as_exported(model, seed)
    try:
        report = rkpatch.apply(given, target=target)
    except rkpatch.Unfit as failure:
        assert not failure.report.dropped, failure.report.dropped
        assert any(obstacle.blocks for obstacle in failure.report.obstacles), failure.report.verdict
        assert failure.report.verification.status != "failed", failure.report.verification
        raise
    patched = report.to_onnx()
    onnx.checker.check_model(patched, full_check=True)
    assert [value.name for value in patched.graph.output] == [value.name for value in model.graph.output]
    samples = [{name: 2 * x for name, x in random_feeds(model, draw).items()} for draw in range(3)]
    tolerance = 2e-2 if any(rewrite.inexact for rewrite in report.rewrites) else 1e-3
    wanted = [run(model, sample) for sample in samples]
    for sample, outputs in zip(samples, wanted):
        for mine, theirs in zip(run(patched, sample), outputs):
            assert agree(mine, theirs, tolerance), "other values"
    if target in BATCHED:
        stacked = {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
        for mine, theirs in zip(run(_without_shapes(patched), stacked), zip(*wanted)):
            joined = [np.concatenate(theirs, axis) for axis in range(mine.ndim)]
            is_constant = all(agree(mine, single, tolerance) for single in theirs)  # no input reaches it
            assert is_constant or any(agree(mine, join, tolerance) for join in joined), "other values in a batch"
    assert not report.dropped, report.dropped
    assert rkpatch.apply(given, target=target).to_onnx() == patched, "other bytes on a second run"
    assert rkpatch.apply(patched, target=target).to_onnx() == patched, "applying twice changes more"


def run(model, sample):
    runner = session(model, optimize=False)
    return runner.run(None, {item.name: sample[item.name] for item in runner.get_inputs()})


def agree(mine, theirs, tolerance):
    return mine.shape == theirs.shape and np.allclose(mine, theirs, tolerance, tolerance * np.abs(theirs).max() + 1e-6)


def _without_shapes(model):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.ClearField("shape")
    return model
