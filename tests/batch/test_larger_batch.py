import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model
from support import session

X = np.random.default_rng(0).normal(size=(4, 3, 2, 2)).astype("float32")


def model_of(body):
    return make_model(f"(float[1,3,2,2] x) => (float[1,12] y) {{ {body} }}", 17, flat=[1, -1], exact=[1, 12])


@pytest.mark.parametrize("first", ["Reshape(x, flat)", "Reshape(x, exact)", "Flatten<axis=0>(x)", "Flatten(x)"])
def test_samples_stay_apart(first):
    model = model_of(f"r = {first} y = Softmax(r)")
    patched = rkpatch.apply(model, target="rk3588", input_shape={"x": X.shape}).to_onnx()
    singles = [session(model).run(None, {"x": one[None]})[0] for one in X]
    np.testing.assert_allclose(session(patched).run(None, {"x": X})[0], np.concatenate(singles), rtol=1e-5)


def test_a_node_that_mixes_them_is_named():
    model = model_of("[whole] m = ReduceMean(x) c = Sub(x, m) y = Flatten(c)")
    with pytest.raises(rkpatch.Unfit) as failure:
        rkpatch.apply(model, target="rk3588", input_shape={"x": X.shape})
    assert [(item.node, "mixes the 4" in item.why) for item in failure.value.report.obstacles if item.blocks] == [
        ("whole", True)
    ]
    assert rkpatch.apply(model, target="rk3588", input_shape={"x": X.shape}, skip="batch").ok
