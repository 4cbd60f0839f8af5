"""Pictures against OpenCV, with which the vendors' demos read and resize them."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rkpatch
from rkpatch_data.pictures import letterbox, stretch

RAMP = np.linspace(0, 1, 64).reshape(8, 8)
SIZES = st.tuples(st.integers(1, 90), st.integers(1, 90))


def read(path, channels=1, **options):
    inputs = [rkpatch.Variable("x", np.dtype(np.float32), (1, channels, 8, 8))]
    return rkpatch.Dataset(inputs, rkpatch.Options(target="onnx", dataset=path, **options)).raw(0)["x"][0, 0]


@given(SIZES, SIZES)
def test_a_picture_is_resized_as_opencv_does(before, after):
    picture = np.random.default_rng(0).integers(0, 256, (*before, 3), np.uint8)
    difference = stretch(picture, *after) - cv2.resize(picture, after[::-1]).astype(int)
    assert np.abs(difference).max() <= 1


def test_a_letterbox_is_centred():
    boxed = letterbox(np.zeros((427, 640, 3), np.uint8), 320, 320)
    assert np.flatnonzero(boxed[:, 0, 0] == 0)[[0, -1]].tolist() == [53, 266]


@pytest.mark.parametrize("name", ["a.pgm", "a.png", "a.tif"])
def test_sixteen_bits_become_bytes_or_stay(name, tmp_path):
    cv2.imwrite(str(tmp_path / name), stored := (RAMP * 65535).astype(np.uint16))
    np.testing.assert_allclose(read(tmp_path, std=255), RAMP * 255, atol=1)
    np.testing.assert_allclose(read(tmp_path), RAMP * 255, atol=1)
    np.testing.assert_array_equal(read(tmp_path, std=65535), stored)


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.png", np.uint16), ("a.pgm", np.uint16), ("a.tif", np.int32), ("a.tif", np.float32)]
)
def test_depths_keep_their_values_or_are_refused(name, dtype, tmp_path):
    Image.fromarray(stored := (RAMP * 4095).astype(dtype)).save(tmp_path / name)
    for std in (1, 10, 1000, 4095):
        np.testing.assert_array_equal(read(tmp_path, std=std), stored)
    with pytest.raises(rkpatch.UsageError, match=f"{name}: it has more than 8 bits, with values up to 4095"):
        read(tmp_path, std=255)


def test_a_float_picture_from_zero_to_one(tmp_path):
    Image.fromarray(RAMP.astype(np.float32)).save(tmp_path / "a.tif")
    np.testing.assert_allclose(read(tmp_path), RAMP, rtol=1e-6)
    with pytest.raises(rkpatch.UsageError, match="normalised already"):
        read(tmp_path, std=255)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_colour_in_sixteen_bits(name, tmp_path):
    cv2.imwrite(str(tmp_path / name), np.dstack([RAMP * 65535] * 3).astype(np.uint16))
    np.testing.assert_allclose(read(tmp_path, 3, std=255), RAMP * 255, atol=1)
    np.testing.assert_allclose(read(tmp_path, 3, std=65535), RAMP * 65535, atol=257)
    cv2.imwrite(str(tmp_path / name), np.dstack([RAMP * 4095] * 3).astype(np.uint16))
    for std in (255, 4095):
        with pytest.raises(rkpatch.UsageError, match=name):
            read(tmp_path, 3, std=std)


def test_linked_folders_are_searched_once(pictures, tmp_path):
    (root := tmp_path / "root").mkdir()
    for link, target in (("a", pictures), ("again", pictures), ("loop", root)):
        (root / link).symlink_to(target)
    inputs = [rkpatch.Variable("x", np.dtype(np.float32), (1, 3, 8, 8))]
    assert len(rkpatch.Dataset(inputs, rkpatch.Options(target="onnx", dataset=root))) == 8


def test_a_pgm_of_twelve_bits_keeps_its_values(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 8 8 4095 " + (stored := (RAMP * 4095).astype(">u2")).tobytes())
    np.testing.assert_array_equal(read(tmp_path, std=4095), stored)
