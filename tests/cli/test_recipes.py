import re

import numpy as np
import onnx
import pytest

from support import EXAMPLES, ROOT

TINY = EXAMPLES / "tiny.onnxtxt"


def test_a_recipe_gives_the_bytes_that_its_flags_give(cli, save, pictures, tmp_path):
    model = save("(float[N,3,H,W] x, float[1] k) => (float[N,3,H,W] y) { m = Mul(x, k) y = Softsign(m) }")
    np.save(tmp_path / "k.npy", [2.0])
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/r.toml").write_text(
        '\ufeffformat = 1\r\nmodel = "../model.onnx"\ntarget = "rk3588"\ninput-shape = { x = [1, 3, 4, 6] }\ninput_value = "k:../k.npy"\n'
        'dataset = "../pictures"\nmean = [1, 2, 3]\nstd = 255\nopset = 13\nbatch-agnostic = true\nalgorithm = "mmse"\n'
        '[apply]\noutput = "a.onnx"\n[build]\noutput = "a.rknn"\n'
    )
    flags = ["--input-shape", "x:1,3,4,6", "--input-value", "k:2", "--opset", 13, "--batch-agnostic"]
    flags += ["--mean", "1,2,3", "--std", 255]
    assert (
        cli("apply", "--config", "sub/r.toml").status
        == cli("apply", model, "-t", "rk3588", "-o", "b.onnx", *flags).status
        == 0
    )
    assert (tmp_path / "sub/a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert cli("apply", "--config", "sub/r.toml", "--opset", 11, "-o", "c.onnx").status == 0
    assert onnx.load("c.onnx").opset_import[0].version == 11


def test_the_recipe_in_the_docs(cli, save, pictures, tmp_path):
    (recipe,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/patching.md").read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "r.toml").write_text(recipe.replace("rk3588", "rv1126"))
    save("(float[1,3,48,W] x) => (float[1,3,48,W] y) { y = Relu(x) }", name="rec.onnx")
    assert cli("build", "--config", "r.toml").status == 0
    assert "'optimization_level': 2," in (tmp_path / "rec.rknn.kit/convert.py").read_text().replace("}", ",")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('input-shap = "x:1"', "did you mean input-shape"),
        ('[apply]\nalgorithm = "mmse"', "algorithm in [apply] is unknown"),
        ("[biuld]\ntimeout = 3", "biuld is unknown"),
        ('split = "yes"', "must be true or false"),
        ("opset = [1, 2]", "takes one value"),
        ("target = rk3588", "line 1"),
        ("format = 2", "upgrade rkpatch"),
        ('config = "other.toml"', "unknown"),
        ('output = "r.toml"', "also an input"),
    ],
)
def test_a_faulty_recipe_is_explained(text, words, cli, tmp_path):
    (tmp_path / "r.toml").write_text(text)
    outcome = cli("apply", TINY, "-t", "rk3588", "--config", "r.toml", *["-o", "out.onnx"] * ("output" not in text))
    assert (outcome.status, words in outcome.err) == (2, True)
