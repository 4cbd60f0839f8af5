import shlex

import pytest

from rkpatch import Obstacle, Report, Severity
from rkpatch.rewrite.records import Rewrite
from rkpatch_cli import report_view


@pytest.fixture
def shown(capsys):
    def show(**facts):
        report_view.show(Report("apply", "model.onnx", "rk3588", **facts))
        return capsys.readouterr().out

    return show


def test_a_long_cut_is_left_out_whole_and_the_json_has_one_that_works(cli, save):
    names = [f"a_rather_long_tensor_name_{index}" for index in range(60)]
    nodes = " ".join(f"{name} = Add(x, w{index})" for index, name in enumerate(names))
    text = f"(float[1,4] x) => (float[1,4] y) {{ {nodes} y = com.example.Join({', '.join(names)}) }}"
    command = ("check", save(text, **{f"w{index}": (4,) for index in range(60)}), "--target", "rk3588")
    last_line = cli(*command).out.splitlines()[-1]
    assert last_line.endswith("--outputs ... (too long to show here; --json prints all of it)")
    (cut,) = shlex.split(cli(*command, "--json").json["next_step"].partition("--outputs")[2])
    assert cut.split(",") == names
    outcome = cli(*command, "--outputs", cut)
    assert outcome.status == 0
    assert max(map(len, outcome.out.splitlines())) < 700


def test_a_blocker_is_shown_before_the_list_is_cut(shown):
    slow = [Obstacle(f"n{index}", "Add", Severity.CPU, f"reason {index}") for index in range(50)]
    out = shown(obstacles=[*slow, Obstacle("last", "Det", Severity.BLOCKER, "Det is unsupported")])
    assert "Det is unsupported" in out
    assert "and 31 more; --json lists them all" in out
    assert out.count("reason") == 19


def test_an_unverified_rewrite_is_shown_before_the_list_is_cut(shown):
    exact = [Rewrite("n", "Add", f"reason {index}", ["rule"], [], [], 0.0, [], None) for index in range(50)]
    out = shown(rewrites=[*exact, Rewrite("n", "Odd", "custom", ["mine"], [], [], None, [], "nothing runs it")])
    assert "UNVERIFIED: nothing runs it" in out
    assert "and 31 more" in out


def test_warnings_are_cut_short(shown):
    out = shown(warnings=["long " * 999, *(f"warning {index}" for index in range(99))])
    assert "and 80 more" in out
    assert len(out) < 1200
