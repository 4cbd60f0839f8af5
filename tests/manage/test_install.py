"""rkpatch as users get it: from a wheel or from git, in a fresh environment that has no pip."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from support import EXAMPLES, ROOT, ops_of

UV = [sys.executable, "-m", "uv", "--quiet"]


def commit(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "all"]):
        subprocess.run(["git", *step], cwd=folder, check=True)


def install(source, folder):
    """Returns a function that runs a command line in that environment."""
    project = folder / "project"
    shutil.copytree(ROOT, project, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if source == "wheel":
        subprocess.run([*UV, "build", "--wheel", project, "--out-dir", folder], check=True)
        (spec,) = folder.glob("*.whl")
    else:
        commit(project)
        spec = f"git+{project.as_uri()}"
    subprocess.run([*UV, "venv", "--python", sys.executable, folder / "env"], check=True)
    subprocess.run([*UV, "pip", "install", "--python", folder / "env", spec, "pytest"], check=True)
    shutil.rmtree(project)
    variables = os.environ | {"PATH": f"{folder / 'env/bin'}{os.pathsep}{os.environ['PATH']}"}

    def shell(line, cwd, status=0):
        outcome = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line], cwd=cwd, env=variables, capture_output=True, text=True
        )
        assert outcome.returncode == status, f"{line}\n{outcome.stdout}{outcome.stderr}"
        return outcome.stdout + outcome.stderr

    return shell


def test_the_tutorial_from_a_wheel(tmp_path):
    shell, folder = install("wheel", tmp_path), tmp_path / "work"
    folder.mkdir()
    assert list(tmp_path.glob("env/lib/*/site-packages/rkpatch/py.typed"))
    shell("python -c 'import pip'", folder, status=1)
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    blocks = re.findall(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", page, re.DOTALL)
    assert len(blocks) > 10
    for name, language, text in blocks:
        if language != "sh":
            (folder / name).write_text(text)
        for line in text.splitlines() if language == "sh" else ():
            assert "Warnings" not in shell(line, folder, int(re.search(r"# status (\d)|$", line)[1] or 0))


def test_from_git_with_a_plugin_from_git(tmp_path):
    shell = install("git", tmp_path)
    shell(f"rkpatch apply {EXAMPLES / 'tiny.onnxtxt'} --target rk3588 -o out.onnx", tmp_path)
    assert "Softsign" not in ops_of(tmp_path / "out.onnx")

    shutil.copytree(EXAMPLES / "rkpatch-mmcv", tmp_path / "mmcv.git")
    commit(tmp_path / "mmcv.git")
    url = (tmp_path / "mmcv.git").as_uri()
    (tmp_path / "env/uv-receipt.toml").touch()
    said = shell(f"rkpatch plugins install {url}", tmp_path)
    assert "mmcv_deform_conv" in said
    assert re.search(rf"uv tool install git\+\S+/project --with git\+{url}", said)
    (row,) = (row for row in json.loads(shell("rkpatch plugins --json", tmp_path)) if row["name"] == "mmcv")
    assert (row["version"], row["origin"], len(row["rules"])) == ("0.1.0", "rkpatch-mmcv", 2)
    shell("pytest -q mmcv.git", tmp_path)
    assert "Removed rkpatch-mmcv" in shell(f"rkpatch plugins uninstall {url}", tmp_path)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["new", "my ops!"], "cannot name a package"),
        (["new", "ops"], "has a plugin called ops"),
        (["new", "taken"], "already there"),
        (["install", "./nowhere"], "no package at"),
        (["install", "loose.py"], "--plugin"),
        (["uninstall", "numpy"], "No plugin numpy"),
        (["uninstall", "ops"], "a part of rkpatch"),
        (["uninstall", "rkpatch"], "a part of rkpatch"),
    ],
)
def test_what_is_refused(arguments, words, cli, tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/mine").touch()
    outcome = cli("plugins", *arguments)
    assert (outcome.status, words in outcome.err) == (2, True)
