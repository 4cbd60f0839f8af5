import hashlib
import json
import sys

import numpy as np
import pytest

from support import EXAMPLES

TINY = EXAMPLES / "tiny.onnxtxt"
THIRD_PARTY = """
import rkpatch, rkpatch_build

class Copier(rkpatch_build.Backend):
    name, suffix, package, licence, releases = "copier", ".bin", "numpy", "", ()

    def memory_needed(self, *sizes):
        return 0

    def compile(self, task):
        task.log.write_text("copied")
        return rkpatch_build.Compiled(file=task.model)

@rkpatch.hookimpl
def rkpatch_backends():
    return [Copier()]

@rkpatch.hookimpl
def rkpatch_targets():
    return [rkpatch.Target("mychip", toolchain="copier", unlisted="npu")]
"""


@pytest.fixture(autouse=True)
def no_toolchain(monkeypatch, tmp_path):
    monkeypatch.setenv("RKPATCH_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("RKPATCH_RKNN2_PYTHON", raising=False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "rkpatch toolchain install rknn2"),
        (["--toolkit-version", "2.3.2"], "install rknn2 --version 2.3.2"),
        (["--precision", "int8"], "--dataset"),
        (["--target", "rv1106"], "only quantized"),
        (["--target", "onnx"], "rkpatch apply"),
        (["--min-cosine", "99"], "at most 1"),
        (["--eval-dataset", "missing"], "Check the path"),
        (["--target", "vim3", "--dataset", ".", "--keep-float", "Conv"], "cannot keep single layers"),
        (["--algorithm", "msme"], "did you mean mmse"),
    ],
)
def test_build_names_the_next_step(arguments, words, cli):
    outcome = cli("build", TINY, "--target", "rk3588", "-o", "out.rknn", *arguments)
    assert (outcome.status, words in outcome.err) == (2, True)


def test_a_python_without_the_toolkit_is_explained(cli, monkeypatch):
    monkeypatch.setenv("RKPATCH_RKNN2_PYTHON", sys.executable)
    assert "not a Python that has rknn-toolkit2" in cli("build", TINY, "--target", "rk3588", "-o", "out.rknn").err
    assert cli("apply", TINY, "--target", "rk3588", "-o", "out.onnx").status == 0


def test_list_and_unknown_releases(cli):
    assert {row["status"] for row in cli("toolchain", "list", "--json").json} == {"not installed"}
    assert "2.5.0" in cli("toolchain", "install", "rknn2", "--version", "9").err


def test_a_third_party_adds_a_vendor(cli, monkeypatch, tmp_path):
    (tmp_path / "vendor.py").write_text(THIRD_PARTY)
    command = ["build", TINY, "--target", "mychip", "--plugin", "vendor.py", "-o", "out.bin", "--json"]
    assert "Set RKPATCH_COPIER_PYTHON" in cli(*command[:-1]).err
    monkeypatch.setenv("RKPATCH_COPIER_PYTHON", sys.executable)
    report = cli(*command).json
    assert (report["verdict"], report["toolkit_version"]) == ("Built for mychip.", np.__version__)
    assert {path.name for path in tmp_path.glob("out*")} == {"out.bin", "out.bin.json", "out.bin.log", "out.bin.source"}
    digest = hashlib.sha256((tmp_path / "out.bin").read_bytes()).hexdigest()
    assert json.loads((tmp_path / "out.bin.json").read_text())["sha256"] == digest
