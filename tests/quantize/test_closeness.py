import numpy as np
import pytest

from rkpatch_quantize.accuracy.closeness import AccuracyMeter


def accuracy(got, wanted):
    meter = AccuracyMeter("y")
    meter.add(got, wanted)
    return meter.result()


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
