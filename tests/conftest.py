import json
import os
import textwrap
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, settings
from PIL import Image

from rkpatch.testing import make_model
from rkpatch_cli.main import main
from support import write_installed

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=400)
settings.load_profile("quick")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main(list(map(str, arguments)))
        return Outcome(exit_.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def save(tmp_path):
    """Write a model, given as for `make_model` or as it is, and return its path."""

    def write(model, opset=19, name="model.onnx", **weights):
        onnx.save(make_model(model, opset, **weights) if isinstance(model, str) else model, tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def plugin(tmp_path):
    """Write a loose plugin that registers the rules in some source text."""

    def write(source, name="mine.py"):
        hook = "@rkpatch.hookimpl\ndef rkpatch_rules():\n    return rkpatch.rules_in(sys.modules[__name__])\n"
        (tmp_path / name).write_text(
            f"import sys\nimport numpy as np\nimport rkpatch\n{textwrap.dedent(source)}\n{hook}"
        )
        return tmp_path / name

    return write


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Put a plugin where Python finds installed packages."""
    monkeypatch.syspath_prepend(tmp_path)
    return lambda *arguments: write_installed(tmp_path, *arguments)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("vendor") and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a vendor test may not be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture
def pictures(tmp_path):
    """A folder of eight smooth, seeded pictures."""
    folder, rng = tmp_path / "pictures", np.random.default_rng(0)
    folder.mkdir()
    for index in range(8):
        Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((64, 48)).save(folder / f"{index}.png")
    return folder
