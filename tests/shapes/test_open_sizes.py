"""Only a batch defaults to 1. Inputs with default values are reported."""

import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model
from support import session

LSTM = "s = Tanh(x) y = LSTM<hidden_size=2>(s, w, r)"


def pinned(shape, body="y = Tanh(x)", **options):
    model = make_model(f"(float[{shape}] x) => (float y) {{ {body} }}", w=(1, 8, 4), r=(1, 8, 2), k=(2, 1, 3))
    return list(rkpatch.apply(model, target="onnx", **options).graph.inputs[0].shape)


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        *(
            (shape, "y = Tanh(x)")
            for shape in ("1,N", "1,3,N", "N", "L,1,4", "S,4", "points,3", "N,1,4", "?,1,4", "seq,N,4")
        ),
        ("?,2,4", LSTM),
        ("N,4", "y = Softmax<axis=0>(x)"),
    ],
)
def test_a_length_is_asked_for(shape, body):
    with pytest.raises(rkpatch.UsageError, match=r"--input-shape .*SIZE"):
        pinned(shape, body)


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        *((shape, "y = Tanh(x)") for shape in ("N,4", "?,4", "unk__12,5,4", "s77,4", "2,batch,4", "images,3,8,8")),
        ("?,1,16", "y = Conv(x, k)"),
        ("N,4", "y = Softmax<axis=1>(x)"),
    ],
)
def test_a_batch_defaults_to_one(shape, body):
    assert pinned(shape, body) == [int(size) if size.isdigit() else 1 for size in shape.split(",")]


@pytest.mark.parametrize(
    ("shape", "stored", "wanted"),
    [("1,N", (800,), [1, 800]), ("batch,3,T", (3, 50), [1, 3, 50]), ("N,3", (50, 3), [50, 3])],
)
def test_sizes_come_from_the_dataset(shape, stored, wanted, tmp_path):
    np.save(tmp_path / "a.npy", np.ones(stored))
    assert pinned(shape, dataset=tmp_path) == wanted


def test_a_dataset_of_several_sizes_decides_nothing(tmp_path):
    for length in (5, 7):
        np.save(tmp_path / f"{length}.npy", np.ones((1, length)))
    with pytest.raises(rkpatch.UsageError, match=r"several shapes, from \[1,5\] to \[1,7\]"):
        pinned("1,N", dataset=tmp_path)


def test_an_input_with_a_default_is_reported_or_kept():
    model = make_model(
        "(float[1,4] x, float[1,4] h0) => (float[1,4] y) { y = Add(x, h0) }", h0=np.ones((1, 4), "float32")
    )
    assert (
        "constants: h0; to keep one, pass its shape, as in --input-shape h0:1,4"
        in rkpatch.apply(model, target="rk3588").interface[0]
    )
    kept = rkpatch.apply(model, target="rk3588", input_shape={"h0": [1, 4]}).to_onnx()
    assert session(kept).run(None, dict.fromkeys(("x", "h0"), np.full((1, 4), 3, "float32")))[0].tolist() == [[6] * 4]
