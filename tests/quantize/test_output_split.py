import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model
from support import detector, ops_of, random_feeds, session


@pytest.mark.parametrize(
    ("body", "shape", "axis"),
    [
        ("y = Concat<axis=1>(pf, sf)", "1,12,1024", 1),
        ("j = Concat<axis=1>(pf, sf) t = Transpose<perm=[0,2,1]>(j) y = Concat<axis=1>(t, t)", "1,2048,12", 2),
        ("j = Concat<axis=1>(u, s) y = Mul(j, scale)", "1,12,32,32", 1),
    ],
)
def test_boxes_and_scores_never_meet_after_a_split(body, shape, axis):
    model = detector(body, shape)
    report = rkpatch.apply(model, target="rk3588", precision="int8", skip=["joined_convs_as_one"])
    feeds = random_feeds(model)
    boxes, scores = session(report.to_onnx()).run(None, feeds)
    np.testing.assert_allclose(np.concatenate([boxes, scores], axis), session(model).run(None, feeds)[0], rtol=1e-5)
    assert "y_0_4" in report.interface[0]
    assert "Slice" not in ops_of(report.to_onnx())
    assert scores.max() <= 1


@pytest.mark.parametrize(
    ("model", "precision"),
    [(detector(), "fp16"), (detector(), None), (detector("y = Concat<axis=1>(sf, sf)", "1,16,1024"), "int8")],
)
def test_outputs_stay_whole_otherwise(model, precision):
    assert not rkpatch.apply(model, target="rk3588", precision=precision).interface


def test_a_fence_between_boxes_and_scores_does_not_hide_them():
    fence = np.tile(np.reshape([0.0, 1, 0], [1, 3]), [12, 1, 1, 1])
    text = """(float[1,4,8,8] x, float[1,8,8,8] z) => (float[1,12,8,8] y) {
        t = Tanh(x) b = Mul(t, k) s = Sigmoid(z) j = Concat<axis=1>(b, s) y = Conv<group=12, pads=[0,1,0,1]>(j, fence) }"""
    report = rkpatch.apply(make_model(text, k=640.0, fence=fence), target="rv1106", precision="int8")
    assert not {"Concat", "Slice"} & set(ops_of(report.to_onnx()))
