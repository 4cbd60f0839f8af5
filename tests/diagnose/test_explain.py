import html
import io
import json
import shlex
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from rkpatch_build import Log, all_diagnoses
from rkpatch_diagnose.explain_log import _read

DIAGNOSES = all_diagnoses(rkpatch.Registry())
EXAMPLES = [(item.name, line) for item in DIAGNOSES for line in item.examples]
NOISE = "I rknn-toolkit2 version: 2.5.0\nI Loading : 100%|██████████| 5/5 [00:00<00:00]\rI OpFusing 0:  0%|  |\n"
MANGLINGS = {
    "colours": lambda line: f"\x1b[1;31m{line[:1]}\x1b[0m \x1b[1;31m{line[1:]}\x1b[0m\r\n".encode(),
    "colours without their escape": lambda line: f"←[1;31m{line[:1]}←[0m[1;31m{line[1:]}[0m".encode(),
    "PowerShell": lambda line: f"{NOISE}{line}\r\n".encode("utf-16"),
    "a Chinese console": lambda line: f"正在转换模型\r\n{line}\r\n".encode("gbk"),
    "a forum": lambda line: ("> " + html.escape(line).replace(" ", "&nbsp;").replace("_", "\\_") + "<br>").encode(),
    "a word processor": lambda line: line.replace("'", "\u2019").replace(":", "\uff1a").encode(),
    "JSON": lambda line: json.dumps(NOISE + line.replace('"', "'")).strip('"').encode(),
}


@pytest.mark.parametrize("mangling", MANGLINGS)
def test_each_vendor_line_is_known_however_it_was_pasted(mangling, cli, tmp_path):
    for name, line in EXAMPLES:
        if mangling != "JSON" or '"' not in line:
            (tmp_path / "log").write_bytes(MANGLINGS[mangling](line))
            assert [seen.diagnosis.name for seen in Log(_read(tmp_path / "log")).diagnose(DIAGNOSES)] == [name], line
    assert cli("explain", "log").status == 0


@given(st.integers(20, 120))
def test_a_console_may_wrap_an_error_anywhere(width):
    line = "No lowering found for: /model.22/Min_1, node type = Min, use CustomOperatorLower instead."
    (found,) = rkpatch.explain("\n".join(textwrap.wrap(NOISE + line, width)))
    assert (found.names, "kernel for Min," in found.cause) == (["/model.22/Min_1"], True)


def test_the_node_and_a_command_that_mends_it(cli, save, monkeypatch):
    text = "(float[1,8,2,2] x) => (float[1,32] y) { [Relu_4] r = Relu(x) [Reshape_5] y = Reshape(r, s) }"
    model = save(text, 11, name="my model.onnx", s=[1, 32])
    log = """E Catch exception when building RKNN model!
        E   File "rknn/base/RKNNlib/layer/reshapelayer.py", line 103
        E ValueError: Cannot reshape a tensor with 3200 elements to shape [1,32] (32 elements) for 'Reshape_Reshape_5_2/Reshape_Reshape_5_2' (op: 'Reshape')"""
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(log.encode())))
    (error,) = cli("explain", "--model", model, "--json").json["errors"]
    assert (error["nodes"], error["line"], "a batch of 100" in error["cause"]) == (["Reshape_5"], 3, True)
    command = shlex.split(error["command"])
    assert command[:5] == ["rkpatch", "apply", str(model), "--target", "rk3399pro"]
    assert cli(*command[1:]).status == 0


def test_the_real_error_wins_over_warnings_and_the_chip_is_taken_from_the_log():
    log = "W Your model ir_version 10 is higher than the checker's\nI rknn building ...\nE RKNN: [1] Unkown op target: 0\n"
    (found,) = rkpatch.explain(
        log + "cd rk3566_demo\nNo lowering found for: y, node type = Min, use\nAborted (core dumped)"
    )
    assert (found.name, "--target rk3566" in found.command) == ("no kernel", True)
    assert [item.severity for item in rkpatch.explain(log)] == ["harmless"]


def test_an_unknown_log_is_called_unknown(cli, tmp_path):
    (tmp_path / "log").write_text(
        "Traceback (most recent call last):\nZeroDivisionError: \x1b]0;title\x07 by zero\nbye"
    )
    outcome = cli("explain", "log")
    assert (outcome.status, "unknown" in outcome.out, "ZeroDivisionError: \\x1b" in outcome.out) == (1, True, True)


def test_names_from_a_log_stay_text_in_the_command():
    (found,) = rkpatch.explain("The input shape ['n'] of '$(reboot){x}' is not support!")
    assert shlex.split(found.command)[-1] == "$(reboot){x}:SIZES"


@pytest.mark.parametrize(
    ("content", "words"), [(None, "Cannot read"), (b" \n", "empty"), (b"x" * 50_000_001, "over 50 MB")], ids=range(3)
)
def test_a_log_that_cannot_be_used(content, words, cli, tmp_path):
    if content:
        (tmp_path / "log").write_bytes(content)
    outcome = cli("explain", "log")
    assert (outcome.status, words in outcome.err) == (2, True)


LINES = dict(reversed(EXAMPLES))


@pytest.mark.parametrize("warning", ["CPU layer", "float16 range"])
@pytest.mark.parametrize("end", ["ZeroDivisionError: by zero", "E   KeyError: 7", "vendor.Oops"])
def test_a_warning_does_not_hide_how_the_log_ends(warning, end, cli, tmp_path):
    (tmp_path / "log").write_text(f"{LINES[warning]}\nTraceback (most recent call last):\n  File 'a.py'\n{end}\n")
    shown, facts = cli("explain", "log"), cli("explain", "log", "--json").json
    assert (shown.status, "unknown" in shown.out, "there is no error" in shown.out) == (1, True, False)
    assert (facts["verdict"], facts["last_error"].split()[-1]) == ("unknown", end.split()[-1])
    assert rkpatch.explain(f"{LINES[warning]}\nSegmentation fault")[-1].name == "abort"


def test_an_unknown_error_after_a_known_one_is_shown_and_a_repeat_is_not(cli, tmp_path):
    for end, unknown in (("KeyError: 7", "KeyError: 7"), (f"ValueError: {LINES['new opset']}", "")):
        (tmp_path / "log").write_text(f"{LINES['new opset']}\n{end}")
        facts = cli("explain", "log", "--json").json
        assert (facts["ok"], facts["last_error"]) == (True, unknown)


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("I fusing /model/Killed_head/Conv /model/Aborted_head/Conv /Killed", []),
        ("./run.sh: line 3:  4242 Killed      python convert.py", ["out of memory"]),
        ("[1]+  Killed   python convert.py", ["out of memory"]),
        ("I Quantizating:  12%| 3/25 [00:10<01:00]Killed\n$ ls", ["out of memory"]),
        ("&#" + "9" * 5000, []),
    ],
    ids=range(5),
)
def test_a_word_counts_only_where_a_shell_prints_it(line, names):
    assert [item.name for item in rkpatch.explain(line)] == names


@pytest.mark.parametrize("gap", ["\n", " "])
def test_a_number_ends_at_white_space(gap):
    (found,) = rkpatch.explain(LINES["register"].replace(" offset", "\noffset") + gap + "done")
    assert ("a size of 50 " in found.cause, found.line) == (True, 2)


def test_a_name_keeps_its_spaces():
    (found,) = rkpatch.explain("The input shape ['n'] of 'my  first in\nput' is not support!")
    assert shlex.split(found.command)[-1] == "my  first input:SIZES"


def test_no_command_guesses_the_normalisation():
    commands = [item.command for _, line in EXAMPLES for item in rkpatch.explain(line)]
    fed = [command for command in commands if " build " in command or "--dataset" in command]
    assert fed
    assert all(command.endswith("--mean MEAN --std STD") for command in fed)
    assert "-o model.nb " in rkpatch.explain("acuity\nKilled")[0].command


def diagnosing(arguments):
    return f"import rkpatch, rkpatch_build\n@rkpatch.hookimpl\ndef rkpatch_diagnoses():\n    return [rkpatch_build.Diagnosis('mine', {arguments})]\n"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("['oops('], [], 'bad'", 2, "mine.py fails"),
        ("'oops', [], 'bad'", 2, "a list of"),
        ("['oops'], [], 'bad', advice=''", 2, "cause and advice"),
        ("['oops'], [], 'bad {what}'", 2, "field 'what'"),
        ("['oops'], [], 'bad', 'run {what}'", 2, "field 'what'"),
        ("['oops'], [], 'bad', targets={'x': 'rk3588'}", 2, "targets needs"),
        ("['oops'], [], lambda facts: facts['what']", 2, "diagnosis mine fails"),
        ("['oops(?P<what>!)?'], [], 'bad {what}', 'run {what}'", 0, "Bad ?"),
    ],
)
def test_a_faulty_diagnosis_is_named(arguments, status, words, cli, tmp_path):
    (tmp_path / "mine.py").write_text(diagnosing(arguments))
    (tmp_path / "log").write_text("oops")
    outcome = cli("explain", "log", "--plugin", "mine.py")
    assert (outcome.status, words in outcome.out + outcome.err) == (status, True)


def test_an_installed_plugin_with_a_faulty_diagnosis_is_named_and_left_out(cli, monkeypatch, tmp_path):
    (tmp_path / "faulty_signs.py").write_text(diagnosing("['oops('], [], 'bad'"))
    (info := tmp_path / "faulty-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[rkpatch]\nfaulty = faulty_signs\n")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "log").write_text("Killed")
    for outcome in (cli("plugins"), cli("explain", "log")):
        assert (outcome.status, "The plugin faulty (faulty) fails in rkpatch_diagnoses" in outcome.err) == (0, True)
