import numpy as np

import rkpatch


@rkpatch.rule("Squash", domain="com.example", reference=lambda x, gain: np.tanh(x * gain))
def squash(op, node):
    """tanh(gain * x)"""
    (x,) = node.inputs
    return op.Tanh(x * node.arg("gain"))


@rkpatch.rule("Mul(x, Sigmoid(x))", tolerance=0.2)
def silu_as_hard_swish(op, node, x):
    """x * clip(x / 6 + 1 / 2, 0, 1), which is near x * sigmoid(x)"""
    return op.HardSwish(x)


@rkpatch.hookimpl
def rkpatch_rules():
    return [squash, silu_as_hard_swish]
