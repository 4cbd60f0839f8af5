import json

import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model
from sequence_models import VOCODER, assert_agrees, noise, patched

ACROSS_ROWS = make_model(
    """(float[16,4] x) => (float[K,4] y) { s = ReduceMax<axes=[1], keepdims=0>(x) c = Greater(s, least)
    k = Compress<axis=0>(x, c) h = MatMul(k, w) r = Relu(h) m = MatMul(r, w) y = Softmax<axis=0>(m) }""",
    17, least=0.9, w=(4, 4),
)  # fmt: skip


def rows_above(count):
    x = noise(16, 4) / 2
    x[:count, 0] = 1
    return {"x": x}


def lengths_in(tmp_path):
    return json.loads((tmp_path / "out.split.json").read_text())["lengths"]


def test_a_local_part_runs_in_pieces(tmp_path):
    session, report = patched(VOCODER, tmp_path, "rk3588", split=True, max_length=32)
    assert any("end to end" in note for note in report.notes)
    assert (lengths_in(tmp_path)["method"], 4 <= lengths_in(tmp_path)["overlap"] <= 8) == ("pieces", True)
    for length in (1, 20, 32, 33, 50, 51, 200):
        assert_agrees(session, VOCODER, {"marks": np.abs(noise(1, length))})


def test_any_other_part_is_masked(tmp_path):
    session, _ = patched(ACROSS_ROWS, tmp_path, "rk3588", split=True, max_length=12)
    assert lengths_in(tmp_path) == {"limits": {"length": [0, 12]}, "method": "mask"}
    for count in (0, 1, 5, 12):
        assert_agrees(session, ACROSS_ROWS, rows_above(count))
    with pytest.raises(rkpatch.UsageError, match="made for 0 to 12"):
        session.run(rows_above(13))


def test_without_a_limit_no_padding_is_advised(tmp_path):
    np.savez(tmp_path / "a.npz", **rows_above(5))
    session, report = patched(ACROSS_ROWS, tmp_path, "rk3588", split=True, dataset=tmp_path / "a.npz")
    assert ["--max-length" in warning and "pad" not in warning for warning in report.warnings] == [True]
    assert_agrees(session, ACROSS_ROWS, rows_above(5))
    with pytest.raises(rkpatch.UsageError, match=r"the NPU's part takes \[5, 4\]"):
        session.run(rows_above(4))


def test_the_host_gets_what_cannot_be_padded(tmp_path):
    text = "(float[1,4,T] x) => (float[1,4,1] y) { c = Conv<pads=[1,1]>(x, w) y, i = TopK<axis=2>(c, one) }"
    model = make_model(text, 17, w=(4, 4, 3), one=[1])
    session, report = patched(model, tmp_path, "rk3588", split=True, max_length=10)
    assert str(tmp_path / "out.after.onnx") in report.companions
    for length in (1, 10, 25):
        assert_agrees(session, model, {"x": noise(1, 4, length)})


def test_a_dataset_is_handed_over_in_pieces(tmp_path):
    np.save(tmp_path / "long.npy", np.abs(noise(1, 70)))
    report = patched(VOCODER, tmp_path, "rk3588", split=True, max_length=32, dataset=tmp_path / "long.npy")[1]
    assert report.verification.detail.startswith(("on 3 of", "on 4 of"))


def test_a_model_that_takes_no_short_input(tmp_path):
    model = make_model("(float[1,4,T] x) => (int64[3,K] y) { c = Conv(x, w) r = Relu(c) y = NonZero(r) }", w=(4, 4, 25))
    session, _ = patched(model, tmp_path, "rk3588", split=True, max_length=64)
    assert_agrees(session, model, {"x": noise(1, 4, 100)})
