"""Which inputs are pictures, and which numbers they may be normalised with."""

import numpy as np
import pytest

import rkpatch
from rkpatch.testing import make_model


def roles(inputs, **options):
    names = [part.split()[-1] for part in inputs.replace(", ", ";").split(";")]
    outputs, body = (
        ", ".join(f"float {name}_y" for name in names),
        " ".join(f"{name}_y = Relu({name})" for name in names),
    )
    return rkpatch.check(make_model(f"({inputs}) => ({outputs}) {{ {body} }}"), target="onnx", **options).taken_for


@pytest.mark.parametrize("other", ["1,5,4", "1,77,512", "1,3,3", "1,4,1,1", "1,3"])
def test_only_the_picture_is_normalised(other):
    found = roles(f"float[1,3,16,16] image, float[{other}] other", std=255)
    assert found == {
        "image": "a picture: RGB, channels first, mean 0 and std 255",
        "other": "data, which is passed as it is",
    }


def test_a_map_beside_a_picture_needs_a_name(pictures, tmp_path):
    inputs = "float[1,3,16,16] image, float[1,1,16,16] mask"
    with pytest.raises(rkpatch.UsageError, match=r"whether the input mask.*--std image:NUMBERS"):
        roles(inputs, std=255)
    assert "as it is" in roles(inputs, std={"image": [255]})["mask"]
    (tmp_path / "both.txt").write_text("pictures/0.png pictures/1.png")
    assert "std 255" in roles(inputs, std=255, dataset=tmp_path / "both.txt")["mask"]


def test_an_array_beside_a_picture_file_needs_a_name(pictures, tmp_path):
    inputs = "float[1,3,16,16] image, float[1,3,16,16] normals"
    assert "std 255" in roles(inputs, std=255)["normals"]
    np.save(tmp_path / "n.npy", np.full((3, 16, 16), 20.0))
    (tmp_path / "list.txt").write_text("pictures/0.png n.npy")
    with pytest.raises(rkpatch.UsageError, match="whether the input normals"):
        roles(inputs, std=255, dataset=tmp_path / "list.txt")


@pytest.mark.parametrize(
    ("shape", "body", "role"),
    [
        ("1,24,32,3", "t = Transpose<perm=[0,3,1,2]>(x) y = Conv(t, w)", "channels last"),
        ("1,3,32,3", "s = Relu(x) t = Transpose<perm=[0,3,1,2]>(s) y = Conv(t, w)", "channels last"),
        ("1,3,32,3", "y = Conv(x, w)", "channels first"),
        ("1,24,32,3", "y = MaxPool<kernel_shape=[1,1]>(x)", "data"),
    ],
)
def test_the_graph_says_where_the_channels_are(shape, body, role):
    model = make_model(f"(float[{shape}] x) => (float y) {{ {body} }}", w=(4, 3, 1, 1))
    assert role in rkpatch.check(model, target="onnx").taken_for["x"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (
            {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
            "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375",
        ),
        ({"mean": 0.5, "std": 0.5}, "--mean 127.5 --std 127.5"),
        ({"mean": 127.5, "std": 0.0078125}, "--mean 127.5 --std 128"),
        ({"std": 1 / 255}, "--mean 0 --std 255"),
        ({"mean": 0.5}, "--mean 127.5 --std 255"),
    ],
)
def test_numbers_for_pixels_up_to_one_are_refused(options, advice, pictures):
    for dataset in (pictures, None):
        with pytest.raises(rkpatch.UsageError, match=f"{advice}$"):
            roles("float[1,3,16,16] image", dataset=dataset, **options)


def test_such_numbers_suit_arrays_of_floats(tmp_path):
    np.save(tmp_path / "x.npy", np.full((3, 16, 16), 0.25))
    assert "std 0.5" in roles("float[1,3,16,16] image", dataset=tmp_path, mean=0.5, std=0.5)["image"]


def test_floats_beside_an_array_of_bytes_need_a_name(tmp_path):
    np.savez(tmp_path / "a.npz", image=np.ones((3, 16, 16), np.uint8), state=np.full((3, 16, 16), -20.0))
    with pytest.raises(rkpatch.UsageError, match="whether the input state"):
        roles("float[1,3,16,16] image, float[1,3,16,16] state", std=255, dataset=tmp_path)
