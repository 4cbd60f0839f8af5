import numpy as np
import pytest
from PIL import Image

import rkpatch

FLOAT = np.dtype(np.float32)


def dataset(path, shapes=((1, 3, 4, 4),), **options):
    inputs = [rkpatch.Variable(name, FLOAT, shape) for name, shape in zip("ab", shapes)]
    found = rkpatch.Dataset(inputs, rkpatch.Options(target="onnx", dataset=path, **options))
    found.check(lambda _: None)
    return found


@pytest.fixture
def red(tmp_path):
    path = tmp_path / "我的 图片" / "a, b.PNG"
    path.parent.mkdir()
    Image.new("RGB", (8, 4), (250, 100, 0)).save(path)
    return path


@pytest.mark.parametrize(
    "line",
    [
        "我的 图片/a, b.PNG",
        "./我的 图片/a, b.PNG 17",
        "我的 图片/a, b.PNG\ttabby cat",
        "我的 图片/a, b.PNG,3",
        '"我的 图片/a, b.PNG" 1',
        "我的 图片\\a, b.PNG",
        "\ufeff# samples\r\n\r\n  我的 图片/a, b.PNG  \r\n",
        "{absolute} # was old.jpg",
    ],
)
def test_lists_as_people_save_them(line, red, tmp_path):
    (tmp_path / "list.txt").write_bytes(line.format(absolute=red).encode())
    assert dataset(tmp_path / "list.txt").entries == [(red,)]


def test_a_folder_is_searched_for_samples_only(red, tmp_path):
    for name in ("labels.txt", "._a.png"):
        (red.parent / name).write_text("not a picture")
    assert dataset(tmp_path).entries == [(red,)]


def test_a_picture_becomes_an_input(red):
    options = {"mean": [10, 20, 30], "std": 2}
    assert next(dataset(red, **options).samples(1))["a"][0, :, 0, 0].tolist() == [120, 40, -15]
    assert next(dataset(red, **options, channel_order="bgr").samples(1))["a"][0, :, 0, 0].tolist() == [-5, 40, 110]
    assert dataset(red, [(1, 5, 6, 3)]).raw(0)["a"][0, 0, 0].tolist() == [250, 100, 0]
    assert dataset(red, [(2, 1, 4, 4)], channel_order="bgr").raw(0)["a"].shape == (2, 1, 4, 4)
    assert dataset(red, resize="letterbox").raw(0)["a"][0, 0, :, 0].tolist() == [114, 250, 250, 114]


def test_a_photograph_is_turned_upright(tmp_path):
    picture, exif = Image.fromarray(np.uint8([[0, 200]])), Image.Exif()
    exif[0x0112] = 6
    picture.save(tmp_path / "turned.png", exif=exif)
    assert dataset(tmp_path, [(1, 1, 2, 1)]).raw(0)["a"].ravel().tolist() == [0, 200]


def test_several_inputs(red, tmp_path):
    np.save(tmp_path / "k.npy", [1, 2])
    np.savez(tmp_path / "both.npz", b=[[3, 4]], a=np.ones((3, 4, 4)))
    (tmp_path / "list.txt").write_text(f"{red} k.npy 7\nboth.npz\n")
    assert [s["b"].tolist() for s in dataset(tmp_path / "list.txt", [(1, 3, 4, 4), (1, 2)]).samples(2)] == [
        [[1, 2]],
        [[3, 4]],
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"gone.jpg", "Line 1 .* gone.jpg, which is not there"),
        (b"# nothing", "names no samples"),
        (b"nhwc.npy nhwc.npy", "names 2"),
        (b"broken.jpg", "broken.jpg"),
        (b"nhwc.npy", "model's own layout"),
        (b"nan.npy", "NaN"),
        (b"scaled.npy", "normalised already"),
        ("图.jpg".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_sample_is_named(content, words, tmp_path):
    (tmp_path / "broken.jpg").write_text("<html>")
    np.save(tmp_path / "nhwc.npy", np.ones((1, 4, 4, 3)))
    np.save(tmp_path / "nan.npy", np.full((1, 3, 4, 4), np.nan))
    np.save(tmp_path / "scaled.npy", np.full((1, 3, 4, 4), 0.5))
    (tmp_path / "list.txt").write_bytes(content)
    with pytest.raises(rkpatch.UsageError, match=words):
        dataset(tmp_path / "list.txt", std=255)


@pytest.mark.parametrize(
    "options", [{"channel_mean_value": "10 20 30 2"}, {"channel_mean_value": "10,20,30,2"}, {"mean": [10, 20, 30, 2]}]
)
def test_the_older_toolkits_spelling_of_mean_and_std(options, red):
    assert next(dataset(red, **options).samples(1))["a"][0, :, 0, 0].tolist() == [120, 40, -15]


def test_channel_mean_value_for_several_inputs_and_for_grey():
    feeds = dataset(None, [(1, 3, 4, 4), (1, 1, 4, 4)], channel_mean_value="1 2 3 4#128 128 128 64").feeds
    assert [(feed.mean, feed.std) for feed in feeds] == [((1, 2, 3), (4, 4, 4)), ((128,), (64,))]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 2 3", "and then the divisor"),
        ("a b c d", "Cannot read"),
        ("0 0 0 0.00390625", "write 256"),
        ("1 1 1 0", "above 0"),
    ],
)
def test_a_channel_mean_value_that_cannot_be_meant(text, words, red):
    with pytest.raises(rkpatch.UsageError, match=words):
        dataset(red, channel_mean_value=text)
