"""Lines as people paste them: cut short, without their prefix, and among harmless ones."""

import re
from types import SimpleNamespace

import pytest

import rkpatch
from rkpatch_build import Diagnosis, Log, all_diagnoses
from rkpatch_build.logs.pattern_search import Opening, split_prefix
from rkpatch_build.toolchain.exit_status import Exit, problems_in
from rkpatch_rknn.diagnoses import CONVERSION, ON_THE_BOARD

DIAGNOSES = all_diagnoses(rkpatch.Registry())
EXAMPLES = [(item, line) for item in DIAGNOSES for line in item.examples]
HARMLESS = "\n".join(line for item, line in EXAMPLES if item.is_harmless)
ENOUGH = 20  # letters in the words of a line, apart from its names and numbers


def names(text):
    return [seen.diagnosis.name for seen in Log(text).diagnose_pasted(DIAGNOSES)]


def cuts(line):
    """Each start of the line that has enough of its words."""
    for end in range(len(line) + 1):
        words = re.sub(
            r"'[^']*'?|\"[^\"]*\"?|\[[^\]]*\]?|\S*[/_.\d]\S*|\w+Err?o?r?:?$", "", split_prefix(line[:end])[1]
        )
        if sum(map(str.isalpha, words)) >= ENOUGH or end == len(line):
            yield line[:end]


@pytest.mark.parametrize("item", DIAGNOSES, ids=lambda item: item.name)
def test_a_line_is_known_wherever_it_is_cut_and_without_its_prefix(item):
    others = [Opening.plain(line) for other, line in EXAMPLES if other is not item]
    for line in item.examples:
        for start in list(cuts(line))[::-3]:
            if not any(other.startswith(Opening.plain(start)) for other in others):
                bare = re.sub(r"^[DEIW] (?:(?!KeyError)\w+: )?(?:\[[\d:.]+\] )?", "", start)
                for text in (start, bare):
                    found = Log(text).diagnose_pasted(DIAGNOSES)
                    assert [seen.diagnosis.name for seen in found] == [item.name], text
                    assert found[0].cause


@pytest.mark.parametrize(
    ("line", "name", "words"),
    [
        ("No lowering found for: /head/Atan_3, node ty", "no kernel", "no kernel for an operator"),
        ("REGTASK: The bit width of field value exceeds the limit, target: f2, offs", "register", "does not fit"),
        ('Fatal: Meet unsupported operator: Abs(name="/Ab', "no kernel, old toolkit", "for Abs"),
        ("E RKNN: [01:02:03.456] failed to submit", "failed to submit", "did not finish"),
        ("W RKNN: RKNN Model version: 2.3.2 not match with rk...", "runtime of another release", "another release"),
        ("ValueError: The input shape ['N', 45, 80] of 'x' is no", "open input shape", "the input x"),
        ("Lut fuse dtype not support yet!, dtype: 5", "unsupported form", "Lut fuse"),
        ("E RKNN: Meet unsupported src layout for normalize: NCHW", "input layout", "the model is not at fault"),
    ],
)
def test_a_cut_line_may_have_other_names_and_numbers(line, name, words, save):
    (found,) = rkpatch.explain(line, model=save("(float[1] x) => (float[1] y) { y = Relu(x) }"))
    assert (found.name, words in found.cause) == (name, True)


@pytest.mark.parametrize(
    "line",
    [
        "W RKNN: [01:23:24.855] emitCHW_C1HWC2_regtasks: align_surf overflow!",
        "ModuleNotFoundError: No module named 'yaml'",
        "AttributeError: module 'torch' has no attribute 'mapping'",
        "TypeError: '<' not supported between instances of 'str' and 'int'",
        "E RKNN: [01:02:03.456] Meet unsupported",
        "E RKNN: [01:02:03.456] failed to",
        "The input shape is fine",
    ],
)
def test_a_line_that_only_starts_alike_is_unknown(line):
    assert names(line) == []


def test_harmless_lines_hide_no_known_error():
    for item, line in EXAMPLES:
        if not item.is_warning:
            assert names(f"{HARMLESS}\n{line}") == [item.name], line


@pytest.mark.parametrize("error", ["E RKNN: [01:02:03.456] something new", "my_demo: init failed", "KeyError: 7"])
@pytest.mark.parametrize("order", ["{error}\n{harmless}", "{harmless}\n{error}"])
def test_harmless_lines_hide_no_unknown_error(error, order, cli, tmp_path):
    (tmp_path / "log").write_text(order.format(error=error, harmless=HARMLESS))
    facts = cli("explain", "log", "--json").json
    assert (facts["verdict"], facts["last_error"], facts["errors"]) == ("unknown", error, [])


def test_harmless_lines_are_called_harmless(cli, tmp_path):
    (tmp_path / "log").write_text(HARMLESS)
    facts = cli("explain", "log", "--json").json
    assert facts["ok"]
    assert {(error["severity"], "harmless" in error["cause"]) for error in facts["errors"]} == {("harmless", True)}
    with pytest.raises(ValueError, match="spoils no file"):
        Diagnosis("mine", ["oops"], [], "bad", status="harmless", spoils=True)


def test_the_verdict_is_the_error_and_not_a_warning_before_it(cli, tmp_path):
    (tmp_path / "log").write_text("not match with rknn runtime version: 2.0.0\nUnsupport CPU op: CumSum in this")
    assert "CumSum" in cli("explain", "log", "--json").json["verdict"]


def problems(log, has_failed=False):
    task = SimpleNamespace(diagnoses=DIAGNOSES, graph=SimpleNamespace(nodes=[]), target=None)
    return problems_in(Exit(int(has_failed), log), task, has_failed)


def test_a_warning_fails_no_build_and_explains_no_failure():
    warnings = "\n".join(line for item, line in EXAMPLES if item.is_warning)
    assert problems(warnings) == []
    assert [item.cause for item in problems(f"{warnings}\nKeyError: 7", True)] == [
        "the compiler refused the model: KeyError: 7"
    ]


def test_whatever_the_compiler_does_not_support_spoils_a_build():
    lines = [line for _, line in EXAMPLES if re.match(r"(?i)E RKNN: \[.*(only|not) support", line)]
    assert len(lines) > 3
    assert [len(problems(line)) for line in lines] == [1] * len(lines)


def test_each_diagnosis_of_rockchip_has_a_source():
    assert [item.name for item in (*CONVERSION, *ON_THE_BOARD) if not item.source] == []
