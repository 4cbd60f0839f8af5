import numpy as np
import pytest

import rkpatch
from rkpatch_build.accuracy import Tally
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
    report = rkpatch.apply(model, target="rk3588", precision="int8")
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


def accuracy(got, wanted):
    tally = Tally("y")
    tally.add(got, wanted)
    return tally.result()


def test_a_lost_slice_is_seen_behind_a_fine_cosine():
    wanted = np.random.default_rng(0).random((1, 12, 100)) * np.repeat([640, 1], [4, 8])[:, None]
    result = accuracy(np.round(wanted / 2.5) * 2.5, wanted)
    assert result.cosine > 0.999
    assert "small channels" in result.collapsed
    assert not accuracy(wanted * 1.01, wanted).collapsed


def test_a_detector_that_sees_nothing_has_not_collapsed():
    wanted = np.concatenate([np.full((1, 4, 100), 640.0), np.full((1, 8, 100), 1e-3)], 1)
    wanted[0, 4:, 0] = 0.005
    assert not accuracy(np.where(wanted > 2e-3, wanted, 0), wanted).collapsed
    assert accuracy(np.where(wanted > 1, wanted, 0), wanted).collapsed


def test_unlikely_classes_rounded_to_zero_are_no_collapse():
    wanted = np.full((1, 40, 500), 1e-5)
    wanted[..., 3] = 0.99
    assert not accuracy(np.round(wanted * 255) / 255, wanted).collapsed


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_whole_output_collapses(value):
    assert accuracy(np.full((1, 9), value), np.arange(9.0)[None]).collapsed
