"""A full disk, a kill and a rival run, in real processes."""

import subprocess
import sys

import pytest

from support import assert_same_values

LINEAR = "(float[1,256] x) => (float[1,256] y) { m = MatMul(x, w) y = Softsign(m) }"
# Past this size a write fails, as on a full disk. Unless it is ignored, the signal kills the process in mid-write.
CRAMPED = """import resource, signal, sys, rkpatch_cli.main
signal.signal(signal.SIGXFSZ, signal.{})
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
rkpatch_cli.main.main(sys.argv[1:])"""


@pytest.mark.parametrize("destination", [["-o", "out.onnx"], ["--in-place"]], ids=["earlier output", "in place"])
@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "kill"])
def test_a_write_that_stops_short_damages_nothing(handler, destination, save, tmp_path):
    model = save(LINEAR, w=(256, 256))
    (tmp_path / "out.onnx").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    command = [sys.executable, "-B", "-c", CRAMPED.format(handler), "apply", model, "-t", "rk3588", *destination]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert {path: path.read_bytes() for path in before} == before
    if handler == "SIG_IGN":
        assert (ended.returncode, "Make room" in ended.stderr, set(tmp_path.iterdir())) == (2, True, set(before))
    else:
        assert ended.returncode < 0


def test_two_runs_at_once_leave_one_whole_model(save, tmp_path):
    model = save(LINEAR, w=(256, 256))
    command = [sys.executable, "-m", "rkpatch", "apply", model, "-o", "out.onnx", "--target"]
    runs = [subprocess.Popen([*command, target], cwd=tmp_path) for target in ("rk3588", "rk3399pro")]
    assert [run.wait() for run in runs] == [0, 0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "out.onnx"]
    assert_same_values(model, tmp_path / "out.onnx")


def test_a_private_file_stays_private(cli, save):
    model = save(LINEAR, w=(256, 256))
    model.chmod(0o600)
    assert cli("apply", model, "--target", "rk3588", "--in-place").status == 0
    assert model.stat().st_mode & 0o777 == 0o600


def test_any_script_goes_through_a_console_that_lacks_it(save, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    model = save(LINEAR.replace(" y", ' "输出"'), name="模型 модель.onnx", w=(256, 256))
    ended = subprocess.run(
        [sys.executable, "-m", "rkpatch", "apply", model, "-t", "rk3588", "-o", tmp_path / "出.onnx"]
    )
    assert ended.returncode == 0
    assert_same_values(model, tmp_path / "出.onnx")
