"""What users wrote for 0.2.0 still loads, and each file still has all that 0.2.0 wrote into it."""

import json
import shlex
import shutil
import tomllib
from pathlib import Path

import onnx
import onnx.parser
import pytest

import rkpatch
from rkpatch_build import all_backends, find_toolchains

RELEASE = Path(__file__).parent / "0.2.0"
SENTENCES = {"verdict", "next_step", "why", "advice", "detail", "notes", "interface", "changes"}
# These depend on the machine, or on the bytes of a file.
MEASURED = {"files", "sha256", "bytes", "peak_memory_bytes"}
# The search may find a shorter chain of rules.
CHOSEN = {"mended_by", "rules"}
# What a manifest said of its picture against the vendor's manuals. The changelog has the upgrade steps.
CORRECTED = {
    "tiny.rknn.json": {"dtype": "uint8"},
    "model.rknn.json": {"dtype": "uint8", "layout": "NCHW", "shape": [1, 3, 32, 32]},
}


@pytest.fixture(autouse=True)
def inputs(tmp_path, pictures):
    shutil.copytree(RELEASE / "inputs", tmp_path, dirs_exist_ok=True)
    onnx.save(onnx.parser.parse_model((tmp_path / "rec.onnxtxt").read_text()), tmp_path / "rec.onnx")


def assert_keeps(old, new, path, compare_values=True, rounding=1e-5):
    """`new` may have more keys than `old`, and other words in its sentences."""
    assert type(new) is type(old), path
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), path
        assert all(
            set(new[key]) <= set(old[key]) and bool(new[key]) == bool(old[key]) for key in CHOSEN & old.keys()
        ), path
        for key in old.keys() - CHOSEN:
            is_fixed = compare_values and key not in SENTENCES | MEASURED
            assert_keeps(old[key], new[key], f"{path}.{key}", is_fixed, rounding)
    elif isinstance(old, list):
        assert len(new) == len(old), path
        for index, pair in enumerate(zip(old, new)):
            assert_keeps(*pair, f"{path}[{index}]", compare_values, rounding)
    elif not compare_values:
        assert bool(new) == bool(old), path
    else:
        assert new == (pytest.approx(old, abs=rounding) if isinstance(old, float) else old), path


def written(name):
    stored = json.loads((RELEASE / "written" / name).read_text())
    if name in CORRECTED:
        stored["inputs"][0] |= CORRECTED[name]
    return stored


@pytest.mark.parametrize(
    ("report", "command", "status", "files"),
    [
        ("check.json", "check tiny.onnxtxt --target rk3588", 1, []),
        ("check_unfit.json", "check nonzero.onnxtxt --target rk3588", 1, []),
        ("apply.json", "apply tiny.onnxtxt --target rk3588 -o patched.onnx", 0, []),
        ("apply_recipe.json", "apply --config recipe.toml", 0, []),
        ("apply_split.json", "apply nonzero.onnxtxt --target rk3588 --split -o part.onnx", 0, ["part.split.json"]),
        (
            "build_kit.json",
            "build tiny.onnxtxt --target rk3399pro --dataset pictures --channel-mean-value '128 128 128 128' -o model.rknn",
            0,
            ["model.rknn.kit/model.rknn.json"],
        ),
    ],
)
def test_a_command_writes_the_same(report, command, status, files, cli):
    outcome = cli(*shlex.split(command), "--toolkit-version", written(report)["toolkit_version"], "--json")
    assert outcome.status == status
    assert_keeps(written(report), outcome.json, report)
    for file in map(Path, files):
        assert_keeps(written(file.name), json.loads(file.read_text()), file.name)


@pytest.mark.vendor
def test_a_build_writes_the_same(cli):
    if "2.5.0" not in [item.version for item in find_toolchains(all_backends(rkpatch.Registry())["rknn2"])]:
        pytest.skip("run `rkpatch toolchain install rknn2 --version 2.5.0` for this test")
    command = "build tiny.onnxtxt --target rk3588 --dataset pictures --mean 0 --std 255 -o tiny.rknn"
    outcome = cli(*command.split(), "--toolkit-version", "2.5.0", "--json")
    assert_keeps(written("build.json"), outcome.json, "build.json", rounding=0.01)
    assert_keeps(written("tiny.rknn.json"), json.loads(Path("tiny.rknn.json").read_text()), "tiny.rknn.json")


def test_the_recipe_serves_build_too(cli):
    outcome = cli("build", "--config", "recipe.toml", "--target", "rk3399pro", "--json")
    assert outcome.json["output"] == "rec.rknn.kit"
    assert "optimization_level" in Path("rec.rknn.kit/convert.py").read_text()


def test_the_documented_profile(save, tmp_path):
    text = (
        "(float[1,2,16,16] x) => (float[1,2,6,6] y) { c = Conv<group=2, kernel_shape=[11,11]>(x, w) y = Softplus(c) }"
    )
    report = rkpatch.check(save(text, w=(2, 1, 11, 11)), target=str(tmp_path / "profile.toml"))
    reasons = {item.op: item.why for item in report.obstacles if item.blocks or item.mended_by}
    assert reasons.keys() == {"Conv", "Softplus"}
    assert "with groups and a kernel above 9" in reasons["Conv"]


def test_a_probed_profile_loads_whole(cli):
    path = RELEASE / "written" / "probed.toml"
    stored, target = tomllib.loads(path.read_text()), rkpatch.Registry().target(str(path))
    assert (target.name, target.toolkit_version) == (stored["name"], stored["toolkit_version"])
    assert {op: status for status, ops in stored["operators"].items() for op in ops}.items() <= target.operators.items()
    assert {(item["form"], item["status"]) for item in stored["limits"]} <= {
        (item.form, item.status) for item in target.limits
    }
    assert not list(target.typos())
    outcome = cli("apply", "tiny.onnxtxt", "--target", path, "-o", "patched.onnx", "--json")
    assert_keeps(written("apply.json"), outcome.json, "apply.json")
