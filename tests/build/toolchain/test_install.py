"""Installs of a tiny wheel by the real uv, into environments of the tests' own."""

import importlib.metadata
import subprocess
import sys
import zipfile

import pytest

INSTALLER = """
import sys
from rkpatch_build import Release
from rkpatch_build.toolchain import environments

class Tiny:
    name, package, releases = "tiny", "tiny", [Release("1", sys.executable, (sys.argv[1],))]

def progress(text):
    print(text, flush=True)
    sys.stdin.read()

make = environments._make_environment

def make_and_pause(*arguments):
    draft = make(*arguments[:-1], lambda _: None)
    progress("drafted")
    return draft

environments._make_environment = make_and_pause
environments.install(Tiny(), None, progress)
"""


def wheel(folder, name="tiny", version="1"):
    info, path = f"{name}-{version}.dist-info", folder / f"{name}-{version}-py3-none-any.whl"
    files = {
        f"{name}.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in (files | {f"{info}/RECORD": "".join(f"{member},,\n" for member in files)}).items():
            archive.writestr(member, text)
    return path


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("RKPATCH_HOME", str(tmp_path))


def test_a_killed_install_is_swept_and_two_at_once_make_one_toolchain(tmp_path):
    home, command = tmp_path / "toolchains", [sys.executable, "-c", INSTALLER, wheel(tmp_path)]

    def start():
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    with start() as killed:
        assert killed.stdout.readline() == "drafted\n"
        killed.kill()
    (dead,) = home.glob(".draft-*")
    assert not (home / "tiny-1").exists()
    with start() as first:
        assert first.stdout.readline() == "drafted\n"
        with start() as second:
            said, drafts = second.stdout.readline(), list(home.glob(".draft-*/environment"))
            first.communicate()
            assert "drafted" not in second.communicate()[0]
    assert ("Waiting" in said, len(drafts), dead.exists()) == (True, 1, False)
    assert (first.returncode, second.returncode, list(home.glob(".draft-*"))) == (0, 0, [])
    subprocess.run([home / "tiny-1/bin/python", "-c", "import tiny"], check=True)


def test_a_package_that_is_no_plugin_does_not_stay(cli, monkeypatch, tmp_path):
    uv, python = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "env/bin/python"
    there = [wheel(tmp_path, "rkpatch", importlib.metadata.version("rkpatch")), wheel(tmp_path, "earlier")]
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, *there], check=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(sys, "path", [*sys.path, str(site)])
    for package in (wheel(tmp_path), there[1]):
        outcome = cli("plugins", "install", package)
        assert (outcome.status, "is no plugin" in outcome.err) == (2, True)
    assert ((site / "tiny.py").exists(), (site / "earlier.py").exists()) == (False, True)


def test_the_home_of_no_user(cli):
    assert "no package at" in cli("plugins", "install", "~no-such-user/p").err


def test_a_new_plugin_comes_with_the_way_to_get_pytest(cli):
    assert "pip install" in cli("plugins", "new", "my-ops").out
