import shutil
import subprocess
import sys

import pytest

from support import EXAMPLES, ROOT, ops_of

UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_when_installed_outside_the_checkout(source, tmp_path):
    project = tmp_path / "project"
    shutil.copytree(ROOT, project, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if source == "wheel":
        subprocess.run([*UV, "build", "--wheel", project, "--out-dir", tmp_path], check=True)
        (spec,) = tmp_path.glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "all"]):
            subprocess.run(["git", *step], cwd=project, check=True)
        spec = f"git+{project.as_uri()}"
    subprocess.run([*UV, "venv", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([*UV, "pip", "install", "--python", tmp_path / "env", spec], check=True)
    shutil.rmtree(project)
    command = [tmp_path / "env/bin/rkpatch", "apply", EXAMPLES / "tiny.onnxtxt", "--target", "rk3588", "-o", "out.onnx"]
    outcome = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert "Warnings" not in outcome.stdout
    assert "Softsign" not in ops_of(tmp_path / "out.onnx")
