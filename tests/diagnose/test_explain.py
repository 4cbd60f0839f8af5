import html
import io
import json
import shlex
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from rkpatch_build import all_diagnoses

EXAMPLES = [(item.name, line) for item in all_diagnoses(rkpatch.Registry()) for line in item.examples]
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
            assert [error["name"] for error in cli("explain", "log", "--json").json["errors"]] == [name], line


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
    assert rkpatch.explain(log) == []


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


@given(
    st.lists(
        st.sampled_from([word for _, line in EXAMPLES for word in line.split()]) | st.text(max_size=4), max_size=60
    )
)
def test_no_text_is_too_strange(words):
    assert all(item.cause for item in rkpatch.explain(" ".join(words)))
