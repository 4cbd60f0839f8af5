import numpy as np
import pytest
from PIL import Image

from rkpatch.testing import make_model
from run_models import MIXED_TYPES, mixed_types_feeds, original_outputs
from support import EXAMPLES, detector


@pytest.fixture
def patched(cli, save):
    options = ["-t", "rk3588", "--precision", "int8", "--std", "255", "--channel-order", "bgr"]
    assert cli("apply", save(detector()), *options, "-o", "out.onnx").status == 0
    return "out.onnx"


def test_pictures_are_read_as_the_model_was_patched_for(cli, patched, tmp_path):
    rgb = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    Image.fromarray(rgb).save("a.png")
    outcome = cli("run", patched, "a.png", "-o", "saved", "--compare", "model.onnx")
    assert (outcome.status, "y: float32[1,12,1024]" in outcome.out, "cosine 1.0000" in outcome.out) == (0, True, True)
    wanted = original_outputs(detector(), {"x": rgb[..., ::-1].transpose(2, 0, 1)[None] / np.float32(255)})
    np.testing.assert_allclose(np.load("saved/a.npz")["y"], wanted["y"], rtol=1e-4)


def test_another_model_fails_the_comparison(cli, patched, save, pictures):
    other = save(detector("j = Concat<axis=1>(pf, sf) y = Neg(j)"), name="other.onnx")
    outcome = cli("run", patched, pictures, "--compare", other, "--json")
    assert (outcome.status, len(outcome.json["samples"]), outcome.json["ok"]) == (1, 8, False)
    assert "has no tensor x" in cli("run", patched, pictures, "--compare", EXAMPLES / "tiny.onnxtxt").err


def test_a_file_for_each_input_or_one_archive(cli, save):
    feeds = mixed_types_feeds()
    cli("apply", save(MIXED_TYPES), "-t", "rk3588", "-o", "out.onnx")
    np.savez("both.npz", **feeds)
    for name, array in feeds.items():
        np.save(name, array)
    for files in (["image.npy", "ids.npy"], ["both.npz"]):
        outcome = cli("run", "out.onnx", *files, "--compare", "model.onnx", "--json")
        assert (outcome.status, outcome.json["samples"][0]["outputs"]["mask"]["dtype"]) == (0, "uint8")
    assert "would replace the sample" in cli("run", "out.onnx", "both.npz", "-o", ".").err


def test_a_frozen_input_is_given_to_the_original(cli, save):
    model = save(make_model("(float[1,4] x, float[1,4] gain) => (float[1,4] y) { y = Mul(x, gain) }"))
    cli("apply", model, "-t", "rk3588", "--input-value", "gain:3", "-o", "out.onnx")
    np.save("x.npy", np.float32([1, 5, 2, 3]))
    outcome = cli("run", "out.onnx", "x.npy", "--compare", model)
    assert (outcome.status, "largest at 1, 3, 2" in outcome.out) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "gone.rknn", "x.npy"], "gone.rknn"),
        (["run", "out.onnx", "gone.png"], "Cannot find the sample"),
        (["run", "out.onnx", "x.npy"], "takes [1,3,32,32]"),
        (["run", "out.onnx", "x.npy", "--min-cosine", "0.9"], "--compare"),
        (["bundle", "out.onnx", "-o", "board"], "not a compiled model"),
        (["apply", "model.onnx", "-t", "rk3588", "-o", "x.rknn"], "rkpatch build"),
    ],
)
def test_a_wrong_command_is_named(arguments, words, cli, patched):
    np.save("x.npy", np.zeros(3))
    outcome = cli(*arguments)
    assert (outcome.status, words in outcome.err) == (2, True)
