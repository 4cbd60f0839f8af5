import pytest

from graphs.formulas import declines, holds, noise
from rkpatch_ops.long_axes import classes as rules

CLASSES = 8210
WEIGHTS = {"W": noise(4, CLASSES), "V": noise(CLASSES, 4), "B": noise(CLASSES, seed=1)}
LAYERS = ["l = MatMul(x, W)", "m = MatMul(x, W) l = Add(B, m)", "l = Gemm<transB=1>(x, V, B)", "l = Gemm(x, W)"]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_last_layer(layer):
    body, x = f"{layer} y = Softmax(l)", noise(3, 4)
    assert holds(rules.classes_in_parts, body, x=x, **WEIGHTS).count("MatMul") == 2
    assert "Softmax" not in holds(rules.long_softmax_in_parts, body, x=x, **WEIGHTS)


def test_a_last_layer_declines():
    declines(rules.classes_in_parts, "l = MatMul(x, W) y = Tanh(l)", "other layers", x=noise(3, 4), **WEIGHTS)
    declines(rules.classes_in_parts, "Gemm<alpha=2.0>(x, W)", "no plain layer", x=noise(3, 4), **WEIGHTS)
    declines(rules.classes_in_parts, "MatMul(x, W)", x=noise(3, 4), W=noise(4, 100))


@pytest.mark.parametrize(
    ("shape", "axis", "opset"), [((2, CLASSES), 1, 19), ((1, CLASSES, 2), 1, 19), ((2, 100, 99), 1, 11)]
)
def test_a_long_softmax(shape, axis, opset):
    holds(rules.long_softmax_in_parts, f"Softmax<axis={axis}>(x)", opset=opset, x=noise(*shape) + 500)
    declines(rules.long_softmax_in_parts, "Softmax(x)", x=noise(CLASSES, 4))
