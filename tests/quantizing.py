"""Small models that lose accuracy in known ways, and rkpatch's simulation of them."""

import numpy as np

import rkpatch
from rkpatch.testing import make_model
from rkpatch_quantize.accuracy.goal import Criterion, Goal
from rkpatch_quantize.accuracy.measures import Deviation
from rkpatch_quantize.simulation.arithmetic import Arithmetic
from rkpatch_quantize.simulation.quantized import Calibration, Quantized
from rkpatch_quantize.simulation.trial import Trial
from support import session

ROCKCHIP = Arithmetic(8, 8, scales_per_channel=True, fuses_activations=True)
ACUITY = Arithmetic(8, 8)


def uneven(activation="r = Relu(a)", loudness=300, depth=4, size=16):
    """One loud channel, which the next layer ignores, takes all the steps of `r`. Harmless layers follow."""
    rng = np.random.default_rng(0)
    first, second = rng.standard_normal((16, 3, 1, 1)), rng.standard_normal((64, 16, 1, 1)) / 4
    first[0], second[:, 0] = abs(first[0]) * loudness, 0
    tail = " ".join(
        f"[tail{i}] t{i + 1} = Conv<pads=[1,1,1,1]>(u{i}, k{i}) u{i + 1} = Relu(t{i + 1})" for i in range(depth)
    )
    text = f"""(float[1,3,{size},{size}] x) => (float[1,64,{size},{size}] y) {{
        [first] a = Conv(x, w, b) {activation} [second] u0 = Conv(r, v, c) {tail} y = Identity(u{depth}) }}"""
    return make_model(
        text, 17, w=first, b=(16,), v=second, c=np.zeros(64), **{f"k{i}": (64, 64, 3, 3) for i in range(depth)}
    )


def samples_for(model, count, seed=0):
    rng, inputs = np.random.default_rng(seed), session(model).get_inputs()
    return [{x.name: rng.uniform(-1, 1, x.shape).astype("float32") for x in inputs} for _ in range(count)]


def quantized(model, arithmetic=ROCKCHIP, samples=None):
    graph, samples = rkpatch.load(model), samples or samples_for(model, 12)
    for node in graph.nodes:
        rkpatch.infer(node)
    return Quantized.calibrate(graph, arithmetic, Calibration(samples[::2], samples[1::2]))


def trial_of(model, samples=None, allowed=0.1):
    """On other samples than `quantized` takes, against ONNX Runtime."""
    samples, runner = samples or samples_for(model, 6, seed=1), session(model)
    goal = Goal([Criterion(Deviation(allowed=allowed), [0], 0)])
    return Trial(goal, samples, [runner.run(None, sample) for sample in samples])


def exported(model, sites=()):
    return rkpatch.to_model(model.export(sites))
