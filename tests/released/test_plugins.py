"""The plugins and the tutorial in the docs of 0.2.0 run unchanged."""

import importlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import rkpatch
from rkpatch.testing import make_model
from support import ops_of

RELEASE = Path(__file__).parent / "0.2.0"


def test_the_tutorial(cli, tmp_path):
    shutil.copytree(RELEASE / "tutorial", tmp_path, dirs_exist_ok=True)
    results = []
    for line in Path("commands.txt").read_text().splitlines():
        status = re.search(r"# status (\d)", line)
        outcome = cli(*shlex.split(line, comments=True)[1:])
        assert outcome.status == (int(status[1]) if status else 0), line + outcome.out + outcome.err
        if line.startswith("rkpatch apply"):
            results.append(set(ops_of("patched.onnx")))
            Path("patched.onnx").unlink()
    assert ["Tanh" in ops for ops in results] == [True, True, True, False, False]
    assert ["HardSwish" in ops for ops in results] == [False, False, True, False, False]


@pytest.fixture
def page(installed):
    """Importing it also runs the page's `check_rule`."""
    installed("page", (RELEASE / "plugins" / "plugins_page.py").read_text())


@pytest.mark.usefixtures("page")
def test_the_rule_target_check_and_command_of_the_plugins_page(cli, save):
    model = save(
        "(float[1,1,1,5000] x) => (float[1,1,1,5000] y) { c = Conv(x, w) y = Softsign(c) }", 17, w=(1, 1, 1, 1)
    )
    assert cli("count", model).out.strip() == "2"
    report = cli("check", model, "--target", "mychip", "--json").json
    obstacles = {item["op"]: item for item in report["obstacles"]}
    assert obstacles["Softsign"]["mended_by"] == ["softsign_as_division"]
    assert obstacles["Conv"]["why"] == "Conv is wider than 4096"
    assert not report["warnings"]


def test_the_pattern_and_the_custom_operator_of_the_plugins_page(cli, plugin):
    file = plugin((RELEASE / "plugins" / "plugins_page.py").read_text())
    flags = ["--plugin", file, "--force", "silu_as_relu", "--allow-inexact", "silu_as_relu", "--json"]
    outcome = cli("apply", RELEASE / "tutorial" / "model.onnxtxt", "--target", "rk3588", "-o", "patched.onnx", *flags)
    assert outcome.json["verification"]["status"] == "inexact"
    assert ops_of("patched.onnx") == ["Mul", "Tanh", "Relu"]


@pytest.fixture
def mmcv(monkeypatch):
    """The old package has the name of today's example, so it must not stay imported."""
    names = ["rkpatch_mmcv", "rkpatch_mmcv.references"]
    for name in names:
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(RELEASE / "plugins")
    yield importlib.import_module("rkpatch_mmcv").__file__
    for name in names:
        del sys.modules[name]


def test_the_mmcv_example(mmcv):
    text = """(float[1,4,6,6] x, float[1,18,6,6] o, float[1,9,6,6] m, float[1,4,3,2] g) => (float[1,4,4,3] y) {
        d = mmcv.MMCVModulatedDeformConv2d<stride=[1,1], padding=[1,1], dilation=[1,1], groups=1, deform_groups=1>(x, o, m, w)
        y = mmcv.grid_sampler<interpolation_mode=0, padding_mode=0, align_corners=0>(d, g) }"""
    report = rkpatch.apply(make_model(text, w=(4, 4, 3, 3)), target="onnx", plugin=[mmcv])
    assert [item.rules[0] for item in report.rewrites] == ["mmcv_deform_conv", "mmcv_grid_sampler"]
    assert report.verification.status == "passed"
